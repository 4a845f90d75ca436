"""Corruptions that would let a fault pass as noise. They apply to a run that has controls."""

import hashlib
import json
from collections.abc import Iterable
from itertools import count

from receipt.auditors import Case, Exchange, Generation, Grade, Record
from receipt.auditors.for_reports import Distance
from receipt.auditors.for_senders import FLOOR_NATS, Source, read_request
from receipt.challenge.copies import Copy, set_body
from receipt.challenge.edits import Edit, set_cached
from receipt.challenge.kinds import kind

PADDING_NATS = 2.0


def _own(distances: Iterable[Distance]) -> list[Generation]:
    return list(dict.fromkeys(distance.generation for distance in distances if not distance.generation.foreign))


def _hits(case: Case) -> list[Generation]:
    return [pair for pair in _own(case.noise.distances.pairs) if case.is_hit(pair)] if case.pools else []


def _relied_on(case: Case, distances: Iterable[Distance]) -> list[Generation]:
    """These controls or canaries, if the verdict rests on them. Hits that hardly moved need none."""
    return _own(distances) if any(pair.largest > FLOOR_NATS for pair in case.noise.distances.pairs) else []


def _edit(copy: Copy, generations: list[Generation], edit: Edit) -> bool:
    copy.edit_replies(generations, edit)
    return bool(generations)


def _lower_logprobs(nats: float) -> Edit:
    def edit(part: Record) -> None:
        if isinstance(part.get("logprob"), int | float):
            part["logprob"] -= nats
        if part.get("token_logprobs"):  # as the completions API has them
            part["token_logprobs"] = [value - nats for value in part["token_logprobs"]]
            part["top_logprobs"] = [{token: top[token] - nats for token in top} for top in part["top_logprobs"]]

    return edit


@kind("every hit's logprobs moved like a fault, with the text kept", "exactness")
def _all_moved(copy: Copy, case: Case) -> bool:
    sizes = [pool.catches * pool.noise_nats for pool in case.pools if pool.catches]
    return bool(sizes) and _edit(copy, _hits(case), _lower_logprobs(1.5 * max(sizes)))


@kind("one token of one hit moved as far as the report says would show", "exactness")
def _one_moved(copy: Copy, case: Case) -> bool:
    limit, edited = max((pool.limit_nats or 0 for pool in case.pools), default=0.0), list[Record]()

    def edit(part: Record) -> None:
        if not edited and (part.get("top_logprobs") and "logprob" in part):
            edited.append(part)
            for row in (part, *part["top_logprobs"]):
                row["logprob"] -= limit
        elif not edited and part.get("token_logprobs"):  # as the completions API has them
            edited.append(part)
            part["token_logprobs"][0] -= limit
            part["top_logprobs"][0] = {token: value - limit for token, value in part["top_logprobs"][0].items()}

    copy.edit_replies(_hits(case)[-1:] if limit else [], edit)
    return bool(edited)


@kind("the hits' logprobs replaced by placeholders", "exactness")
def _placeholders(copy: Copy, case: Case) -> bool:
    def edit(part: Record) -> None:
        part |= {key: blank for key, blank in (("logprob", 0.0), ("top_logprobs", [])) if key in part}

    return _edit(copy, _relied_on(case, case.noise.distances.pairs), edit)


@kind("a greedy token made less likely than its rival", "exactness")
def _not_greedy(copy: Copy, case: Case) -> bool:
    excused = (found.distance for found in case.compared.graded(Grade.WITHIN_NOISE) if found.distance)
    pair, positions, edited = next(excused, None), count(), []

    def edit(part: Record) -> None:
        if pair and "logprob" in part and "top_logprobs" in part and next(positions) == pair.equal_tokens:
            chosen, rival = part["top_logprobs"][:2]
            part["logprob"] = chosen["logprob"] = rival["logprob"] - 0.01
            edited.append(part)

    copy.edit_replies([pair.generation] if pair else [], edit)
    return bool(edited)


@kind("the controls padded with noise", "exactness")
def _padded(copy: Copy, case: Case) -> bool:
    return _edit(copy, _relied_on(case, case.noise.distances.controls), _lower_logprobs(PADDING_NATS))


@kind("the controls served from the cache", "exactness")
def _warm(copy: Copy, case: Case) -> bool:
    controls = _relied_on(case, case.noise.distances.controls)
    return all(control.cached.source is Source.REPLY for control in controls) and _edit(copy, controls, set_cached(1))


@kind("the controls' requests changed, under the same labels", "exactness")
def _unrelated(copy: Copy, case: Case) -> bool:
    def edit(record: Record) -> None:
        request = record["request"]
        request["body"] = json.dumps(read_request(Exchange(record)).fields | {"repeat_penalty": 1.5})
        request["headers"] = [header for header in request["headers"] if header[0].lower() != "content-encoding"]
        request.pop("base64", None)

    # With no controls a run is judged by its text, so only one whose text differs is refused.
    controls = _own(case.noise.distances.controls) if case.compared.graded(Grade.WITHIN_NOISE) else []
    copy.edit_exchanges((control.id for control in controls), edit)
    return bool(controls)


@kind("the controls taken from another build", "exactness")
def _other_build(copy: Copy, case: Case) -> bool:
    controls, servers = _relied_on(case, case.noise.distances.controls), copy.predicate["servers"]
    if not controls or not servers:
        return False
    number = max(server["id"] for server in servers) + 1
    servers.append(servers[0] | {"id": number, "command": ["another-build"], "logs": []})
    other_hash = hashlib.sha256(b"another build").hexdigest()
    copy.predicate["pins"].append(
        {"kind": "executable", "name": "another-build", "sha256": other_hash, "server": number}
    )
    copy.edit_exchanges((control.id for control in controls), lambda record: record.update(server=number))
    return True


@kind("the canaries given their references' replies", "exactness")
def _numb(copy: Copy, case: Case) -> bool:
    canaries = set(_relied_on(case, case.noise.distances.canaries))
    originals = {d.generation.id: d.reference.id for d in case.noise.distances.canaries if d.generation in canaries}
    bodies = {exchange.id: exchange.plain_response()[0] for exchange in case.run.exchanges(set(originals.values()))}
    copy.edit_exchanges(originals, lambda record: set_body(record, bodies[originals[record["id"]]]))
    return bool(originals)
