"""What `receipt diff` says. It asks whether two runs gave the same set of replies, and excuses no difference."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from receipt.auditors import EXIT_CODES, Case, Generation, Grade
from receipt.auditors.for_reports import Speeds, closest_prefixes, compare, describe_difference, locate
from receipt.report.content.section import Entry
from receipt.report.content.speed import in_words
from receipt.report.content.words import verb
from receipt.schemas import BUSY
from receipt.schemas.wording import counted

MOST_REPLIES = 10
HOW_TO_GATE = "The exit code ignores speed. To fail on it, run receipt audit B --baseline A."
SHARED_OPENING = 0.25  # of a prompt: more than a chat template and a short system prompt would explain


@dataclass
class Replies:
    """How many requests both runs sent, and a sentence for each one whose replies differ."""

    shared: int = 0
    differences: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        if self.differences:
            return EXIT_CODES["fail"]
        return EXIT_CODES["pass" if self.shared else "inconclusive"]


def summary(a: Case, b: Case, replies: Replies, speeds: Speeds) -> list[Entry]:
    speed = [f"B against A: {in_words(speeds)}"] if speeds.shared else ["No workload was timed in both runs."]
    if any(found.change == "slower" for found in speeds.shared):
        speed.append(HOW_TO_GATE)
    return [
        Entry("Replies", [_in_all(replies), *replies.differences[:MOST_REPLIES]]),
        Entry("Speed", speed),
        Entry("Prompts", list(_prompts(a, b))),
    ]


def _in_all(replies: Replies) -> str:
    shared = counted(replies.shared, "shared request")
    if not replies.shared:
        return "The runs share no answered request, so their replies can't be compared."
    if not replies.differences:
        return f"The runs gave the same replies to {shared}."
    said = f"The runs gave different replies to {len(replies.differences):,} of {shared}."
    return f"{said} These are the first {MOST_REPLIES}." if len(replies.differences) > MOST_REPLIES else said


def compare_replies(a: Case, b: Case) -> Replies:
    replies, in_b = Replies(), _by_request(b)
    for key, left in _by_request(a).items():
        right = in_b.get(key, [])
        if not right or not any(generation.complete for generation in (*left, *right)):
            continue
        replies.shared += 1
        odd_left, odd_right = _unmatched(left, right), _unmatched(right, left)
        if odd_left or odd_right:
            replies.differences.append(_describe(a, odd_left or _best(left), odd_right or _best(right)))
    return replies


def _by_request(case: Case) -> dict[str, list[Generation]]:
    """The generations that say something about the engine's output. A refused or dropped request doesn't."""
    found = defaultdict(list)
    baseline_modes = (generation for generation in case.run.generations if generation.labels.role == "baseline")
    for generation in (*case.run.judged, *baseline_modes):
        if not generation.cancelled and generation.ended_by != "refused" and generation.status not in BUSY:
            found[generation.asked.key].append(generation)
    return found


def _best(generations: list[Generation]) -> Generation:
    return max(generations, key=lambda generation: generation.complete)


def _distinct_replies(generations: list[Generation]) -> list[Generation]:
    complete = (generation for generation in generations if generation.complete)
    return list({(g.answer.fingerprint, g.answer.ids_sha256, g.answer.logprobs_sha256): g for g in complete}.values())


def _unmatched(ours: list[Generation], theirs: list[Generation]) -> Generation | None:
    """One of our generations whose failure or whose reply the other run never had."""
    their_outcomes = {generation.answer.outcome for generation in theirs}
    for generation in ours:
        if not generation.complete and generation.answer.outcome not in their_outcomes:
            return generation
    their_replies = _distinct_replies(theirs)
    for generation in _distinct_replies(ours):
        if all(compare(other, generation).grade is Grade.DIVERGED for other in their_replies):
            return generation
    return None


def _describe(a: Case, left: Generation, right: Generation) -> str:
    sentences = [f"A's exchange {left.id} and B's exchange {right.id} differ."]
    if left.answer.outcome != right.answer.outcome:
        sentences.append(f"The outcome in A is {left.answer.outcome}, and in B is {right.answer.outcome}.")
    else:
        sentences.append(describe_difference(compare(left, right), locate([(left, right)])[0], ("A", "B")))
    group = a.pairs.group_of.get(left.id)
    if group and not group.comparable:
        sentences.append("The request is sampled, so it may differ by chance.")
    return " ".join(sentences)


def _prompts(a: Case, b: Case) -> Iterator[str]:
    """Whether B's prompts are new. A seed that only moves a needle leaves the haystack, and so the cache, as it was."""
    in_a, in_b = _prompts_of(a), _prompts_of(b)
    new = [generation for digest, generation in in_b.items() if digest not in in_a]
    same = len(in_b) - len(new)
    yield (
        f"Of B's {counted(len(in_b), 'prompt')}, {same:,} {verb(same, 'is', 'are')} the same as in A and"
        f" {len(new):,} {verb(len(new), 'is', 'are')} different."
    )
    openings = sorted(generation.asked.prefix_checksums for generation in in_a.values())
    shares = (_shared_share(generation, openings) for generation in new)
    if alike := [share for share in shares if share >= SHARED_OPENING]:
        yield (
            f"But of the different ones, {len(alike):,} {verb(len(alike), 'shares its', 'share their')} opening with a"
            f" prompt of A ({statistics.median(alike):.0%} of the prompt at the median)."
        )


def _prompts_of(case: Case) -> dict[bytes, Generation]:
    return {g.asked.prompt_digest: g for g in case.run.generations if g.asked.prompt_bytes}


def _shared_share(generation: Generation, openings: list[bytes]) -> float:
    lengths = (length for length, _ in closest_prefixes(generation.asked.prefix_checksums, openings))
    return max(lengths, default=0) / generation.asked.prompt_bytes
