"""The prompt cache, in three designs."""

from argparse import Namespace
from bisect import bisect_left

from faults import Fault
from kv import Sequence

TOKENS_PER_MIB = 16
LONG_TOKENS = 4096


def log(line: str) -> None:
    print(f"[simulator] {line}\n", end="", flush=True)


def shared(first: list[str], second: list[str]) -> int:
    return bisect_left(range(min(len(first), len(second))), True, key=lambda at: first[: at + 1] != second[: at + 1])


class NoCache:
    def __init__(self, settings: Namespace) -> None:
        self.settings = settings
        self.entries: list[Sequence] = []  # the least recently used first

    def resume(self, prompt: list[str]) -> Sequence | None:
        """A sequence that holds an opening of the prompt. The last token is always computed again."""
        return None

    def prefilled(self, sequence: Sequence, cached: int) -> None: ...

    def finished(self, sequence: Sequence) -> None: ...

    def flush(self) -> None:
        if Fault.FLUSH_IGNORED not in self.settings.fault:
            self.entries.clear()


class PrefixCache(NoCache):
    """Resumes from any shared opening, as a radix tree does."""

    def usable(self, entry: Sequence, prompt: list[str]) -> int:
        length = shared(entry.tokens, prompt[:-1])
        return length if length >= self.settings.min_tokens else 0

    def lengths_to_keep(self, sequence: Sequence, cached: int) -> list[int]:
        return [len(sequence.tokens)] * (cached < len(sequence.tokens) - 1)

    def resume(self, prompt: list[str]) -> Sequence | None:
        length, index = max(((self.usable(entry, prompt), at) for at, entry in enumerate(self.entries)), default=(0, 0))
        if not length:
            return None
        self.entries.append(self.entries.pop(index))
        return self.entries[-1].copy(length)

    def prefilled(self, sequence: Sequence, cached: int) -> None:
        admissible = len(sequence.tokens) >= self.settings.min_tokens
        kept = [length for length in self.lengths_to_keep(sequence, cached) if admissible and self._make_room(length)]
        copies = [sequence.copy(length) for length in kept]
        failed = sum(copy.keys != sequence.keys[: len(copy.keys)] for copy in copies)
        self.entries += copies
        held, cap = -(-self._held(self.entries) // TOKENS_PER_MIB), self.settings.cache_mib
        spare = min(cap - held, cap // 16)
        counts = f"{len(sequence.tokens)} tokens, resumed at {cached}, kept {sum(kept)}"
        memory = f"{held} MiB and {spare} MiB spare of {cap} MiB"
        log(f"prompt cache: {counts}; {len(self.entries)} states, {memory} (failed {failed})")

    @staticmethod
    def _held(entries: list[Sequence]) -> int:
        return sum(len(entry.tokens) for entry in entries)

    def _make_room(self, length: int) -> bool:
        settings, left = self.settings, list(self.entries)
        if Fault.CATALOGUE_FULL in settings.fault and len(left) >= settings.entries:
            return False
        protects = length < LONG_TOKENS - 1 and Fault.SHORT_EVICTS_LONG not in settings.fault
        victims = [entry for entry in left if not protects or len(entry.tokens) < LONG_TOKENS - 1]
        while len(left) >= settings.entries or self._held(left) + length > settings.cache_mib * TOKENS_PER_MIB:
            if not victims:
                return False
            left.remove(victims.pop(0))
        self.entries = left
        return True


class SnapshotCache(PrefixCache):
    """Resumes only from a whole snapshot: of a long system prompt, or else of the prompt less its last token."""

    def usable(self, entry: Sequence, prompt: list[str]) -> int:
        return len(entry.tokens) if prompt[:-1][: len(entry.tokens)] == entry.tokens else 0

    def lengths_to_keep(self, sequence: Sequence, cached: int) -> list[int]:
        tokens = sequence.tokens
        system = tokens.index("<|user|>") if "<|user|>" in tokens else 0
        return [] if cached > len(tokens) / 2 else [system if system > len(tokens) / 2 else len(tokens) - 1]


class LiveCache(NoCache):
    """Keeps only the last sequence, reply and all, and rewinds it in place."""

    def resume(self, prompt: list[str]) -> Sequence | None:
        if not self.entries:
            return None
        live = self.entries.pop()
        before, length = len(live.tokens), shared(live.tokens, prompt[:-1])
        if length >= self.settings.min_tokens and live.rewind(length):
            log(f"rewound live prefix from {before} to {length}")
            return live
        log(f"live cache miss: live={before} prompt={len(prompt)} common={length}")
        return None

    def finished(self, sequence: Sequence) -> None:
        self.entries = [sequence]


CACHES = {"prefix": PrefixCache, "snapshots": SnapshotCache, "live": LiveCache, "off": NoCache}
