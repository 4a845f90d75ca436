"""Compiles regular expressions that a stranger wrote.

They are in RE2's syntax, which is what stored policies hold. RE2 itself has no wheels for musl, so each pattern is
spelled out for `real`, another engine whose time grows only with the text's length, whatever the pattern.
"""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import real

from receipt.schemas import limits

PERL_CLASSES = {"d": string.digits, "s": "\t\n\f\r ", "w": string.ascii_letters + string.digits + "_"}
POSIX_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "ascii": bytes(range(128)).decode(),
    "blank": "\t ",
    "cntrl": bytes([*range(32), 127]).decode(),
    "digit": string.digits,
    "graph": bytes(range(33, 127)).decode(),
    "lower": string.ascii_lowercase,
    "print": bytes(range(32, 127)).decode(),
    "punct": string.punctuation,
    "space": string.whitespace,
    "upper": string.ascii_uppercase,
    "word": PERL_CLASSES["w"],
    "xdigit": string.hexdigits,
}
CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
ASSERTIONS = {"A": r"(?:\A)", "z": r"(?:\Z)", "b": r"(?a:\b)", "B": r"(?a:\B)"}
REPETITION = r"(?:[*+?]|\{(0|[1-9][0-9]{0,7})(?:,(0|[1-9][0-9]{0,7})?)?\})(\?)?"
ANY_CHARACTER = r"\x00-\U0010ffff"
BEYOND_ASCII = r"\x80-\U0010ffff"
BEYOND_ASCII_LETTERS = r"\x80-\u017e\u0180-\u2129\u212b-\U0010ffff"  # without the two that fold to `s` and `k`
INSTRUCTIONS_FOR_A_STEP = 8  # the engine's own size counts branches and each byte of a character too
TOO_LARGE = f"it is past the limit PATTERN_STEPS of {limits.PATTERN_STEPS:,}"


@dataclass(frozen=True)
class Pattern:
    """A compiled pattern. Only its named groups capture, and `names` lists them from left to right."""

    regex: real.Pattern
    names: list[str]
    steps: int  # what one character of text can cost

    def finditer(self, text: str) -> Iterator[Any]:
        """Each match. As in RE2, and unlike in Python, the search moves on by a character after an empty one."""
        start, empty_at = 0, -1
        while True:
            for match in self.regex.finditer(text, start):
                if match.start() == empty_at:
                    start = empty_at + 1
                    break
                if not match[0]:
                    empty_at = match.end()
                yield match
            else:
                return


@lru_cache(maxsize=64)
def compile_pattern(pattern: str, lines: bool = True) -> Pattern:
    """With `lines`, no match holds a line break. Raises ValueError."""
    translation = _Translation(pattern, lines)
    size = real.Limits(program_size=INSTRUCTIONS_FOR_A_STEP * limits.PATTERN_STEPS)
    try:
        spelled, steps = translation.whole()
        if steps > limits.PATTERN_STEPS:
            raise ValueError(TOO_LARGE)
        return Pattern(real.compile(spelled, fallback=False, limits=size), translation.names, steps)
    except real.error as error:
        raise ValueError(error.msg) from None
    except RecursionError:
        raise ValueError("its groups are nested too deeply") from None


class _Translation:
    """Reads a pattern from left to right. Flags are applied to each part, because RE2's may change anywhere."""

    def __init__(self, pattern: str, lines: bool) -> None:
        quoted = re.compile(r"(?s)\\Q(.*?)(?:\\E|\Z)|\\.")
        self._pattern = quoted.sub(lambda match: match[0] if match[1] is None else _literal(match[1]), pattern)
        self._at, self._lines, self._flags = 0, lines, {"m"}
        self.names: list[str] = []

    def whole(self) -> tuple[str, int]:
        spelled, steps = self._alternatives()
        if self._at < len(self._pattern):
            raise ValueError("unexpected )")
        return spelled, steps

    def _take(self, syntax: str) -> re.Match[str] | None:
        match = re.compile(syntax, re.DOTALL).match(self._pattern, self._at)
        if match:
            self._at = match.end()
        return match

    def _alternatives(self) -> tuple[str, int]:
        """Everything up to the end of the current group, and its size."""
        parts: list[tuple[str, int]] = []
        while self._at < len(self._pattern) and self._pattern[self._at] != ")":
            if flags := self._take(r"\(\?([imsU]*)(?:-([imsU]+))?\)"):
                self._set_flags(flags)
            elif self._take(r"\|"):
                parts.append(("|", int(not parts or parts[-1][0] == "|")))  # an empty branch costs a step too
            elif repeat := self._take(REPETITION):
                if not parts or parts[-1][0] == "|":
                    raise ValueError(f"nothing comes before the repetition {repeat[0]}")
                if another := self._take(REPETITION):
                    raise ValueError(f"the repetition {another[0]} follows another")
                parts.append(self._repeated(*parts.pop(), repeat))
            elif self._take(r"\("):
                parts.append(self._group())
            else:
                parts.append((self._atom(), 1))
            if len(parts) > 2 * limits.PATTERN_STEPS:
                raise ValueError(TOO_LARGE)
        return "".join(spelled for spelled, _ in parts), sum(steps for _, steps in parts)

    def _set_flags(self, match: re.Match[str]) -> None:
        self._flags = (self._flags | set(match[1])) - set(match[2] or "")

    def _repeated(self, spelled: str, steps: int, repeat: re.Match[str]) -> tuple[str, int]:
        lazy = bool(repeat[3]) != ("U" in self._flags)
        count = repeat[0].removesuffix(repeat[3] or "")
        if spelled[-1] in "*+?}":  # as in `a+(?i)?`
            spelled = f"(?:{spelled})"
        return spelled + count + "?" * lazy, max(1, steps) * max(1, int(repeat[2] or repeat[1] or 1))

    def _group(self) -> tuple[str, int]:
        outer_flags, opening = self._flags, "(?:"
        if named := self._take(r"\?P?<(\w+)>"):
            if named[1] not in self.names:  # of two groups with one name, the first counts
                self.names.append(named[1])
                opening = "("
        elif flags := self._take(r"\?([imsU]*)(?:-([imsU]+))?:"):
            self._set_flags(flags)
        elif unknown := self._take(r"\?.{0,2}"):
            raise ValueError(f"no group begins with ({unknown[0]}")
        spelled, steps = self._alternatives()
        if not self._take(r"\)"):
            raise ValueError("missing )")
        self._flags = outer_flags
        return f"{opening}{spelled})", steps + (opening == "(")

    def _atom(self) -> str:
        if self._take(r"\^"):
            return "(?m:^)" if "m" in self._flags else ASSERTIONS["A"]
        if self._take(r"\$"):
            return "(?m:$)" if "m" in self._flags else ASSERTIONS["z"]
        if assertion := self._take(r"\\([AzbB])"):
            return ASSERTIONS[assertion[1]]
        if anything := self._take(r"\.|\\C"):
            return self._class(ANY_CHARACTER) if "s" in self._flags or anything[0] != "." else r"[^\n]"
        if bracket := self._take(r"\[(\^?)"):
            return self._class(self._members(), negated=bool(bracket[1]))
        if members := self._named_class():
            return self._class(members)
        character = self._character()
        if "i" in self._flags or character == "\n":
            return self._class(_literal(character))
        return _literal(character)

    def _class(self, members: str, negated: bool = False) -> str:
        spelled = f"[{members}]"
        if negated:
            spelled = rf"[^{members}\n]" if self._lines else f"[^{members}]"
        elif self._lines and real.match(spelled, "\n"):
            spelled = rf"(?:(?!\n){spelled})"
        return f"(?i:{spelled})" if "i" in self._flags else spelled

    def _members(self) -> str:
        """The inside of brackets. A closing bracket that comes first is a member."""
        members: list[str] = []
        while not (members and self._take(r"\]")):
            if posix := self._take(r"\[:(\^?)([a-z]*):\]"):
                if posix[2] not in POSIX_CLASSES:
                    raise ValueError(f"there is no class {posix[0]}")
                members.append(self._ascii_class(POSIX_CLASSES[posix[2]], negated=bool(posix[1])))
            elif named := self._named_class():
                members.append(named)
            else:
                members.append(_literal(self._character()))
                if self._take(r"-(?=[^\]])"):
                    members[-1] += "-" + _literal(self._character())
        return "".join(dict.fromkeys(members))

    def _named_class(self) -> str | None:
        if perl := self._take(r"\\([dswDSW])"):
            return self._ascii_class(PERL_CLASSES[perl[1].lower()], negated=perl[1].isupper())
        if unicode := self._take(r"\\([pP])(?:\{(\^?)(\w+)\}|(\w))"):
            negated = (unicode[1] == "P") != bool(unicode[2])
            return rf"\{'P' if negated else 'p'}{{{unicode[3] or unicode[4]}}}"
        return None

    def _ascii_class(self, characters: str, negated: bool) -> str:
        chosen, beyond = set(characters), ""
        if "i" in self._flags:
            chosen |= set(characters.swapcase())
        if negated:
            beyond = BEYOND_ASCII_LETTERS if "i" in self._flags and "k" in chosen else BEYOND_ASCII
            chosen = set(POSIX_CLASSES["ascii"]) - chosen
        if self._lines:
            chosen.discard("\n")
        return _literal("".join(sorted(chosen))) + beyond or r"\P{Any}"

    def _character(self) -> str:
        if plain := self._take(r"[^\\]"):
            return plain[0]
        if hexadecimal := self._take(r"\\x(?:([0-9A-Fa-f]{2})|\{0*([0-9A-Fa-f]{1,6})\})"):
            return chr(int(hexadecimal[1] or hexadecimal[2], 16))
        if octal := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return chr(int(octal[1], 8))
        if escaped := self._take(r"\\([afnrtv]|[^0-9A-Za-z\x80-\U0010ffff])"):
            return CONTROLS.get(escaped[1], escaped[1])
        rest = self._pattern[self._at : self._at + 2]
        raise ValueError(f"there is no escape {rest}" if rest else "missing ]")


def _literal(text: str) -> str:
    """A spelling that means these characters to both engines, inside brackets or out."""
    spelled = []
    for character in text:
        spelled.append(rf"\x{ord(character):02x}" if character.isascii() else character)
    return "".join(spelled)
