"""One sequence's KV cache: a global layer that keeps every position, and a window layer that keeps a ring."""

import zlib
from collections.abc import Collection

from faults import Fault

SINKS, WINDOW, CAPACITY = 4, 256, 300
TILE = 128
NAN = -1  # no hash is negative


class Sequence:
    def __init__(self, faults: Collection[Fault]) -> None:
        self._faults = faults
        self.tokens: list[str] = []
        self.keys: list[int] = []
        self.ring = [(-1, 0)] * CAPACITY  # a position and its key, in the row position % CAPACITY
        self.residue: list[str] = []  # another request's entries, which a right engine never leaves visible

    def append(self, token: str) -> None:
        position, previous = len(self.keys), self.keys[-1] if self.keys else 0
        key = NAN if previous == NAN else zlib.crc32(token.encode(errors="replace"), previous)
        self.tokens.append(token)
        self.keys.append(key)
        self.ring[position % CAPACITY] = position, key

    def copy(self, length: int) -> "Sequence":
        """The first `length` positions. Keys move a tile at a time, and the ring is built again from them."""
        other = Sequence(self._faults)
        moved = length // TILE * TILE if Fault.RAGGED_TILE in self._faults else length
        other.tokens, other.keys = self.tokens[:length], self.keys[:moved] + [0] * (length - moved)
        for position in range(max(0, length - WINDOW), length):
            other.ring[position % CAPACITY] = position, other.keys[position]
        return other

    def rewind(self, length: int) -> bool:
        """Drop the positions from `length` on, unless they have overwritten rows that the window will need."""
        if len(self.keys) - length > CAPACITY - WINDOW and Fault.UNGUARDED_REWIND not in self._faults:
            return False
        del self.tokens[length:], self.keys[length:]
        return True

    def window(self) -> list[tuple[int, int]]:
        """The rows that the last position attends to."""
        current = len(self.keys) - 1
        rows = [self.ring[position % CAPACITY] for position in range(max(0, current - WINDOW + 1), current + 1)]
        if Fault.SINKS_EVICTED not in self._faults:
            rows += list(enumerate(self.keys[: min(SINKS, max(0, current - WINDOW + 1))]))
        if Fault.FUTURE_ADMITTED in self._faults:
            rows += [row for row in self.ring if row[0] > current]
        return rows
