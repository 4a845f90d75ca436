"""Whether a run holds enough for the noise test to clear a mode."""

from collections.abc import Collection
from statistics import median

from receipt.auditors.findings import Reason, Rule
from receipt.auditors.judge.distances import Distance, Distances, replies_of
from receipt.auditors.judge.judgement import Judgement
from receipt.auditors.judge.noise import Scale, by_prompt, moved, similar, wildness
from receipt.auditors.judge.noise_limits import LEAST_CANARIES, LEAST_CAUGHT_SHARE, LEAST_POSITIONS, LEAST_PROMPTS
from receipt.auditors.judge.read_back import read_back_tokens
from receipt.auditors.run.generation import named
from receipt.auditors.run.run import Run, grouped
from receipt.schemas.wording import counted, listed

WILD_CONTROLS = Rule("controls-wild", "inconclusive", "The controls moved too far to be arithmetic.")
FEW_CONTROLS = Rule("controls-lacking", "inconclusive", "Logprobs moved, and too few controls are like those replies.")
STILL_CONTROLS = Rule("controls-still", "inconclusive", "Hits moved, but only as far as the baseline's controls did.")
FEW_HITS = Rule("too-few-hits", "inconclusive", "Logprobs moved, and the hits are too few or too short to judge.")
FEW_CANARIES = Rule("canaries-lacking", "inconclusive", "No canaries show that this run would have caught a fault.")

HOW_TO_SEND = "`receipt qualify`, `receipt probe --controls` and `receipt replay --controls` send them."


class Evidence:
    """What a run holds for the hits of one mode."""

    def __init__(self, hits: list[Distance], judgement: Judgement, run: Run) -> None:
        self._hits, self._run = hits, run
        self._distances, self._noise, self._tail = judgement.distances, judgement.noise, judgement.tail
        self._scale = self._noise.scale_of_most(hits)

    def shortfall(self, in_question: list[Distance], unreached: list[Distance]) -> Reason | None:
        """Why these replies can't be cleared, if they can't. The first reason that applies is the one to act on."""
        if wild := wildness(self._distances.controls):
            advice = "Either the engine's decoding disagrees with its prefill, or these are not true controls."
            cause = f"The controls are too wild to be noise: {wild}."
            return WILD_CONTROLS.found(cause, advice, replies_of(in_question))
        return (
            self._noise_of_baseline(unreached)
            or self._no_like_control(in_question, unreached)
            or self._few_hits(in_question)
            or self._few_controls(in_question)
            or self._few_canaries(in_question)
        )

    def _noise_of_baseline(self, unreached: list[Distance]) -> Reason | None:
        alike = [pair for pair in unreached if (scale := self._noise.scale(pair)) and scale.is_noise_of_baseline(pair)]
        if not alike:
            return None
        cause = (
            f"The logprobs of {named(replies_of(alike))} moved while the candidate's controls stood still, but no"
            " further than the baseline's controls did. So it may be a fault, or only another order of summing."
        )
        advice = "Give each request a cache of its own, as llama.cpp does with -np N, and run it again."
        return STILL_CONTROLS.found(cause, advice, replies_of(alike))

    def _no_like_control(self, in_question: list[Distance], unreached: list[Distance]) -> Reason | None:
        lacking = list(unreached)
        for pair in in_question:
            scale = self._noise.scale(pair)
            if not (scale and scale.stands_for(pair)):
                lacking.append(pair)
        if not lacking:
            return None
        cause = f"The logprobs of {named(replies_of(lacking))} moved, and no control could have moved as they did."
        advice = (
            f"Send controls for {LEAST_PROMPTS} prompts from the same build and model, some with exactly as many tokens"
            f" ({listed(sorted({pair.length for pair in lacking}))}), and beside other requests if these ran so."
        )
        return FEW_CONTROLS.found(cause, f"{advice} {HOW_TO_SEND}", replies_of(lacking))

    def _few_hits(self, in_question: list[Distance]) -> Reason | None:
        """A fault shows where the model has a real choice, and where it copies from its prompt."""
        telling = {}
        for prompt, alike in grouped(self._hits, lambda hit: hit.reference.asked.prompt_digest).items():
            telling[prompt] = len({position for hit in alike for position in hit.open_positions})
        if _too_little(telling.values()):
            for hit, tokens in read_back_tokens(self._run, [(h.reference, h.generation) for h in self._hits]).items():
                telling[hit.asked.prompt_digest] = max(telling.get(hit.asked.prompt_digest, 0), tokens)
        if not (too_little := _too_little(telling.values())):
            return None
        cause = f"There is too little to tell noise from a fault: the hits chose freely or copied at {too_little}."
        advice = f"Send more prompts, with replies of 8 tokens or more. {HOW_TO_SEND}"
        return FEW_HITS.found(cause, advice, replies_of(in_question))

    def _few_controls(self, in_question: list[Distance]) -> Reason | None:
        setups, covered = {pair.setup for pair in in_question}, dict[bytes, set[int]]()
        for control in self._distances.controls:
            if control.setup in setups:  # Controls that cover the same positions of a prompt add nothing to each other.
                positions = range(control.moved_tokens, control.moved_tokens + control.positions)
                covered.setdefault(control.reference.asked.prompt_digest, set()).update(positions)
        if not (too_little := _too_little(list(map(len, covered.values())))):
            return None
        cause = f"There is too little to tell noise from a fault: the controls cover {too_little}."
        return FEW_CONTROLS.found(cause, f"Send more controls. {HOW_TO_SEND}", replies_of(in_question))

    def _few_canaries(self, in_question: list[Distance]) -> Reason | None:
        longest = max(self._hits, key=lambda hit: hit.length)
        canaries, long_ones = canaries_for(self._hits, self._distances), canaries_for([longest], self._distances)
        if len(by_prompt(canaries)) < LEAST_CANARIES or not long_ones or not self._scale:
            cause = (
                f"Nothing shows that this run would have caught a fault. That takes canaries for {LEAST_CANARIES}"
                f" prompts, one of them about as long as the longest ({longest.length:,} tokens), and the run has"
                f" {len(by_prompt(canaries))}."
            )
            advice = f"Send a reference's request again, cold, with a few tokens of its prompt replaced. {HOW_TO_SEND}"
            return FEW_CANARIES.found(cause, advice, [longest.generation])
        for sample in (canaries, long_ones):  # Short canaries can't make up for long ones that stood still.
            if len(sample) >= LEAST_CANARIES and not self._would_fail(sample, self._scale):
                cause = (
                    f"This run would not have caught a fault like its canaries of {min(c.length for c in sample):,}"
                    f" tokens or more, which moved {median(by_prompt(sample)) / self._scale.nats:.2f} times as far as"
                    " the controls."
                )
                advice = "Send more prompts, and ones whose replies copy from them."
                return FEW_CANARIES.found(cause, advice, replies_of(in_question))
        return None

    def _would_fail(self, canaries: list[Distance], scale: Scale) -> bool:
        """Whether the run would have been refused, had its hits moved as these canaries did."""
        if sum(map(scale.stands_out, canaries)) >= LEAST_CAUGHT_SHARE * len(canaries):
            return True
        excesses = scale.excesses(canaries, self._tail, count=len(by_prompt(self._hits)))
        return 2 * sum(map(moved, canaries)) > len(canaries) and any(excess.fails for excess in excesses)


def canaries_for(hits: list[Distance], distances: Distances) -> list[Distance]:
    """A block matters more in a shorter prompt, so a much shorter canary would flatter the run."""
    setups, shortest = {hit.setup for hit in hits}, min(hit.length for hit in hits)
    canaries = [canary for canary in distances.canaries if canary.setup in setups]
    return [canary for canary in canaries if canary.length >= shortest or similar(canary.length, shortest)]


def _too_little(positions_by_prompt: Collection[int]) -> str | None:
    positions, prompts = sum(positions_by_prompt), sum(map(bool, positions_by_prompt))
    if positions >= LEAST_POSITIONS and prompts >= LEAST_PROMPTS:
        return None
    found = f"{counted(positions, 'position')} in {counted(prompts, 'prompt')}"
    return f"{found}, and the test needs {LEAST_POSITIONS} in {LEAST_PROMPTS}"
