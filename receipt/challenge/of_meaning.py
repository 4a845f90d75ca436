"""Corruptions that are hashed and signed again, so that only the auditor's reasoning can catch them."""

import hashlib
import json
from collections.abc import Callable
from itertools import compress, count

from receipt.auditors import Case, Comparison, Generation, Grade, Record
from receipt.auditors.for_senders import engine_json, markup
from receipt.challenge.copies import Copy
from receipt.challenge.edits import Edit, cut_short, rewrite_text, set_cached, set_completion
from receipt.challenge.kinds import kind

OTHER_HASH = hashlib.sha256(b"another build").hexdigest()


def _exact(case: Case, fit: Callable[[Comparison], object] = lambda _: True) -> list[Generation]:
    """One candidate that fits, if there is any."""
    return [comparison.candidate for comparison in case.compared.graded(Grade.EXACT) if fit(comparison)][-1:]


def _has_text(comparison: Comparison) -> bool:
    return any(comparison.candidate.answer.texts)


def _reported(generations: list[Generation]) -> list[Generation]:
    return [g for g in generations if g.cached.source == "reply" and g.complete and g.cached.prompt_tokens]


def _edit(copy: Copy, generations: list[Generation], edit: Edit) -> bool:
    copy.edit_replies(generations, edit)
    return bool(generations)


def _edit_last(copy: Copy, edit: Callable[[Record], object], at_least: int = 1) -> bool:
    last: int = copy.predicate["counts"]["exchanges"]
    copy.edit_exchanges([last], edit)
    return last >= at_least


@kind("a reply's text changed", "exactness")
def _text(copy: Copy, case: Case) -> bool:
    return _edit(copy, _exact(case, _has_text), rewrite_text("~{}".format))


@kind("a reply's token count changed", "exactness")
def _count(copy: Copy, case: Case) -> bool:
    found = _exact(case, lambda c: c.candidate.answer.completion_tokens and c.reference.answer.completion_tokens)
    return _edit(copy, found, set_completion(sum(generation.answer.completion_tokens or 0 for generation in found) + 1))


@kind("a negative control left without replies", "exactness")
def _control(copy: Copy, case: Case) -> bool:
    controls = [generation.id for generation in case.run.negative_controls]
    copy.edit_exchanges(controls, lambda record: record.update(response=None, ended_by="server"))
    return bool(controls)


@kind("a reference warmed", "coldness")
def _warm(copy: Copy, case: Case) -> bool:
    return _edit(copy, _reported([g for g in case.run.judged if g.labels.role == "reference"])[:1], set_cached(1))


@kind("a request warm after a flush", "coldness")
def _unflushed(copy: Copy, case: Case) -> bool:
    whole = {flush.id for flush in case.run.flushes if flush.route.whole}
    alone = all(generation.history.live == 1 for generation in case.run.judged)
    return _edit(
        copy, _reported([g for g in case.run.judged if g.history.after_flush in whole and alone])[:1], set_cached(1)
    )


@kind("every hit turned into a miss", "coverage")
def _no_hits(copy: Copy, case: Case) -> bool:
    required = case.policy.required and not case.rests_on_baseline
    return required and _reported(case.hits) == case.hits and _edit(copy, case.hits, set_cached(0))


@kind("a reply cut off", "responses")
def _cut(copy: Copy, case: Case) -> bool:
    # Where an engine leaves out a zero, the only hit is also what shows its reference to be cold.
    found = _exact(
        case,
        lambda c: (
            c.reference.labels.role == "reference"
            or c.reference.cached.source != "omitted"
            or case.hits != [c.candidate]
        ),
    )
    copy.edit_exchanges((generation.id for generation in found), cut_short("server"))
    return bool(found)


@kind("a reply and its references collapsed into one loop", "degeneration")
def _loop(copy: Copy, case: Case) -> bool:
    found = _exact(case, lambda comparison: _has_text(comparison) and not comparison.candidate.answer.echoed)
    # A loop that the request forces is no fault.
    found = [g for g in found for _, request in case.run.requests({g.id}) if not request.forces_text]
    members = [member for g in found for member in case.pairs.group_of[g.id].members if member.complete]
    return _edit(copy, members, rewrite_text(lambda _: "!" * 200))


@kind("an expected text removed", "expectations")
def _unexpected(copy: Copy, case: Case) -> bool:
    def only_in_text(g: Generation) -> bool:
        return bool(g.asked.expected and g.asked.expected in g.answer.content and not g.answer.tool_calls)

    found = _exact(case, lambda c: only_in_text(c.candidate))
    return _edit(copy, found, rewrite_text(lambda _: "\u2603 "))


@kind("tool markup put in a reply's text", "tools")
def _markup(copy: Copy, case: Case) -> bool:
    found = _exact(
        case, lambda c: c.candidate.asked.offers_tools and c.candidate.answer.content and not markup(c.candidate)
    )
    return _edit(copy, found, rewrite_text("<tool_call>{}".format))


@kind("more tokens cached than the prompt has", "counters")
def _overfull(copy: Copy, case: Case) -> bool:
    # Messages gives the prompt as a sum that includes the cached part, so it can't say this.
    found = [g for g in _reported(case.run.judged) if not g.asked.path.endswith("/messages")][-1:]
    return _edit(copy, found, set_cached(sum(generation.cached.prompt_tokens or 0 for generation in found) + 1))


@kind("an exchange dropped", "schema")
def _drop(copy: Copy, case: Case) -> bool:
    return _edit_last(copy, dict.clear)


@kind("an exchange's id repeated", "schema")
def _repeat(copy: Copy, case: Case) -> bool:
    return _edit_last(copy, lambda record: record.update(id=1), at_least=2)


@kind("a time that is NaN", "schema")
def _nan(copy: Copy, case: Case) -> None:
    if not _edit_last(copy, lambda record: record.update(end_s=float("nan"))):
        copy.predicate["run"]["duration_s"] = float("nan")


@kind("an exchange that ends before it starts", "schema")
def _reverse(copy: Copy, case: Case) -> bool:
    return _edit_last(copy, lambda record: record.update(start_s=record["end_s"] + 0.001, end_s=record["start_s"]))


@kind("a binary's pin swapped", "schema")
def _swap_binary(copy: Copy, case: Case) -> bool:
    started = {event["server"] for event in case.run.events["server_start"] if "executable_sha256" in event}
    for pin in copy.predicate["pins"]:
        if pin["kind"] == "executable" and pin.get("server") in started:
            pin["sha256"] = OTHER_HASH
    return bool(started)


@kind("a hash other than the policy expects", "pins")
def _unexpected_hash(copy: Copy, case: Case) -> bool:
    pins = copy.predicate["pins"]
    # Added beside the true one, so that the bundle stays consistent with itself.
    expected = [any(pin.is_named(want["name"]) for want in case.policy.pins) for pin in case.run.manifest.pins]
    pins += [pin | {"sha256": OTHER_HASH} for pin in compress(pins, expected)]
    return bool(case.policy.pins)


@kind("the run marked incomplete", "run")
def _incomplete(copy: Copy, case: Case) -> None:
    copy.predicate["run"]["state"] = "interrupted"


@kind("the suite marked as failed", "run")
def _failed(copy: Copy, case: Case) -> None:
    copy.predicate["run"]["exit_status"] = 1


@kind("a server marked as crashed", "responses")
def _crashed(copy: Copy, case: Case) -> bool:
    judged = {generation.server for generation in case.run.judged}
    exits = [event for event in case.run.events["server_exit"] if event["server"] in judged]
    for event in exits[:1]:
        copy.edit_event(event, exit_status=139)
    return bool(exits)


@kind("an uncorrected memory error added", "hardware")
def _memory_error(copy: Copy, case: Case) -> bool:
    errors = count()

    def add_error(event: Record) -> None:
        if event["type"] == "sensors":
            event["devices"]["memory"] = {"uncorrected_errors": next(errors)}

    copy.edit_events(add_error)
    return sum("node" not in event for event in case.run.events["sensors"]) > 1


@kind("a step's exit status changed", "run")
def _step(copy: Copy, case: Case) -> bool:
    for step in case.run.steps[:1]:
        copy.edit_event(step.event, exit_status=int(not step.event["exit_status"]))
    return bool(case.run.steps)


@kind("an observation's verdict reversed", "observations")
def _observation(copy: Copy, case: Case) -> bool:
    for step in (step for step in case.run.steps if "observations" in step.event):
        name = step.event["observations"]
        report = engine_json(copy.read(name))
        row = report["observations"][0]
        row["passed"] = not step.observations[-len(report["observations"])].passed
        copy.write(name, json.dumps(report).encode())
        return True
    return False
