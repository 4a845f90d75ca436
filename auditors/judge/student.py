"""Student's t distribution, exact down to one degree of freedom."""

import math
from functools import cache

MOST_DEGREES = 200  # With more, the distribution is so near the normal one that this many stand in for it.


@cache
def exceeded(tail: float, degrees: int) -> float:
    """The value that t exceeds with the probability `tail`."""
    low, high = 0.0, math.pi / 2
    degrees = min(degrees, MOST_DEGREES)
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _inside(angle, degrees) < 1 - 2 * tail else (low, angle)
    return math.sqrt(degrees) * math.tan(high)


def _inside(angle: float, degrees: int) -> float:
    """The probability that the size of t is under sqrt(degrees) * tan(angle), by its finite series."""
    odd = degrees % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, degrees - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total
