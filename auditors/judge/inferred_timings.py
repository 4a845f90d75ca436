"""Times the modes that were inferred for an unlabelled suite."""

from dataclasses import replace

from receipt.auditors.judge.pairing import Pairs
from receipt.auditors.judge.timings import Trial, find_trials
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.run import Run

SHORTEST_BAND = 256  # tokens; all shorter prompts are timed together


def inferred_trials(run: Run, pairs: Pairs) -> list[Trial]:
    """The trials of each inferred mode.

    A setting often matters only for prompts of some lengths, which the median of all requests would hide. So if the
    suite named no workloads, each band of prompt lengths is timed as one too.
    """
    generations = [generation for generation in run.judged if run.mode_of(generation)]
    in_bands = not any(g.labels.workload for g in generations) and len(set(map(_band, generations)) - {None}) > 1

    def labelled(generation: Generation) -> Generation:
        trace = generation.labels.trace or (_band(generation) if in_bands else None)
        return replace(generation, labels=generation.labels._replace(mode=run.mode_of(generation), trace=trace))

    return find_trials(replace(run, generations=list(map(labelled, generations))), pairs)


def _band(generation: Generation) -> str | None:
    if not (tokens := generation.cached.prompt_tokens):
        return None
    if tokens < SHORTEST_BAND:
        return f"(under {SHORTEST_BAND} tokens)"
    least = 1 << (tokens.bit_length() - 1)
    return f"({least:,} to {2 * least - 1:,} tokens)"


def timed_against(run: Run, named: str | None) -> str:
    """The mode that the others are timed against, unless the policy has `named` one of them.

    A suite that tries several settings with the cache on wants to know how those compare, so the first of them is
    taken. Otherwise the question is what the cache gains, so the reference is.
    """
    modes = list(dict.fromkeys(run.inferred.values()))
    if named and named in (mode.name for mode in modes):
        return named
    candidates = [mode for mode in modes if not mode.is_reference]
    references = [mode for mode in modes if mode.is_reference]
    return (candidates if len(candidates) > 1 else references)[0].name
