"""One sequence's KV cache: a global layer that keeps every position, and a window layer that keeps a ring."""

import hashlib
import zlib
from argparse import Namespace

from faults import Fault

SINKS, WINDOW, CAPACITY = 4, 256, 300
TILE, BLOCK = 128, 16
NAN = -1  # no key is negative

# With --noise a key is a vector of one-byte numbers. They are packed into one integer, 32 bits apart, so that adding
# the integers adds the vectors.
LANES = 24
EACH_LANE = sum(1 << 32 * lane for lane in range(LANES))
SCRAMBLE = int.from_bytes(hashlib.shake_128().digest(4 * LANES + 4))
BYTE_OF_EACH_LANE, HIGH_BITS = 0xFF * EACH_LANE, 0xC0 * EACH_LANE


def vector(number: int) -> int:
    return (number * SCRAMBLE >> 32) & BYTE_OF_EACH_LANE


class Sequence:
    def __init__(self, settings: Namespace, scope: str = "", weights: int = 0) -> None:
        self.settings = settings
        self.scope = scope  # the cache serves it only to requests of the same scope
        self.weights = weights  # 0 for the base model, or a number that stands for an adapter
        self.tokens: list[str] = []
        self.keys: list[int] = []
        self.ring = [(-1, 0)] * CAPACITY  # a position and its key, in the row position % CAPACITY
        self.residue: list[str] = []  # another request's entries, which a right engine never leaves visible
        self.is_off = False  # a fault is pushing the next token's logits about
        self.arithmetic = settings.noise_seed % 2**32  # a digest of the kernels that have worked on it

    def append(self, token: str) -> None:
        position, previous = len(self.keys), self.keys[-1] if self.keys else self.weights
        if previous == NAN:
            key = NAN
        elif self.settings.noise:
            key = self._sound_key(token, position)
        else:
            key = zlib.crc32(token.encode(errors="replace"), previous)
        self.tokens.append(token)
        self.keys.append(key)
        self.ring[position % CAPACITY] = position, key

    def _sound_key(self, token: str, position: int) -> int:
        return vector(zlib.crc32(token.encode(errors="replace"), position + self.weights))

    def can_read(self, position: int) -> bool:
        """Whether a copying head still finds this token. Without --noise, a bad key shows in every score anyway."""
        if not self.settings.noise:
            return True
        return not (self.keys[position] ^ self._sound_key(self.tokens[position], position)) & HIGH_BITS

    def computed_in(self, chunk: int, batch: int) -> None:
        """Note that the last `chunk` positions were computed together, in a batch of that many requests."""
        self.arithmetic = zlib.crc32(b"%d %d %d" % (len(self.keys), chunk, batch), self.arithmetic)

    def copy(self, length: int) -> "Sequence":
        """The first `length` positions. Keys move a tile at a time, and the ring is built again from them."""
        other = Sequence(self.settings, self.scope, self.weights)
        moved = length // TILE * TILE if Fault.RAGGED_TILE in self.settings.fault else length
        other.tokens, other.keys = self.tokens[:length], self.keys[:moved] + [0] * (length - moved)
        other.arithmetic = self.arithmetic
        for position in range(max(0, length - WINDOW), length):
            other.ring[position % CAPACITY] = position, other.keys[position]
        return other

    def spoil(self, start: int, count: int) -> None:
        """Fill these positions of the global layer with what some other request left in that memory."""
        for position in range(max(0, start), min(start + count, len(self.keys))):
            leftover = zlib.crc32(b"%d" % self.keys[position], position)
            self.keys[position] = vector(leftover) if self.settings.noise else leftover

    def round_keys(self) -> None:
        """Keep only the high bits of every key, as a cache of fewer bits does."""
        high_bits = HIGH_BITS if self.settings.noise else 0xFFFFFF00
        self.keys = [key & high_bits for key in self.keys]

    def rewind(self, length: int) -> bool:
        """Drop the positions from `length` on, unless they have overwritten rows that the window will need."""
        if len(self.keys) - length > CAPACITY - WINDOW and Fault.UNGUARDED_REWIND not in self.settings.fault:
            return False
        del self.tokens[length:], self.keys[length:]
        return True

    def window(self) -> list[tuple[int, int]]:
        """The rows that the last position attends to."""
        current = len(self.keys) - 1
        size = min(WINDOW, current + 1)
        first = (current + 1 - size) % CAPACITY
        rows = self.ring[first : first + size] + self.ring[: max(0, first + size - CAPACITY)]
        if Fault.SINKS_EVICTED not in self.settings.fault:
            rows += list(enumerate(self.keys[: min(SINKS, max(0, current - WINDOW + 1))]))
        if Fault.FUTURE_ADMITTED in self.settings.fault:
            rows += [row for row in self.ring if row[0] > current]
        return rows
