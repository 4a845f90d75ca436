"""Gives each value that is taken out a placeholder of its own, so that what differed still differs.

Placeholders are plain words, so that they break no JSON, XML, TOML or pattern that they land in.
"""

from collections import defaultdict

REMOVED = "REDACTED"
# The first value of these kinds needs no number.
UNNUMBERED = {"secret": REMOVED, "home": f"/{REMOVED}_HOME"}


class Placeholders:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[bytes, int]] = defaultdict(dict)

    def of(self, kind: str, value: bytes) -> bytes:
        numbers = self._numbers[kind]
        number = numbers.setdefault(value, len(numbers) + 1)
        stem = UNNUMBERED.get(kind, f"{REMOVED}_{kind.upper()}")
        return (stem if number == 1 and kind in UNNUMBERED else f"{stem}_{number}").encode()
