"""Finds the secrets that a text gives away by its wording: `api_key=X`, `"token": "X"`, `https://X@host`.

One quick pattern finds each name that might matter, and only then is its value read and judged. Command lines are
searched with the standard library alone, so that nodes can run this.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterator
from typing import Any, NamedTuple

from receipt.redact import syntax
from receipt.redact.names import Hint, hint, last_word
from receipt.redact.patterns import fast_pattern
from receipt.redact.values import (
    FIELD_NAME,
    MIN_SECRET_LENGTH,
    NEVER_SECRET,
    Look,
    is_given_secret,
    is_secret,
    is_stand_in,
    look,
)

NAME_CHARACTERS = (string.ascii_letters + string.digits + "_.-").encode()
ANOTHER_NAME = re.compile(r"[a-zA-Z_][a-zA-Z_.-]*=(?!=).*|[A-Z_]+:.*")
# Source code, as a traceback prints it: a call, a subscript, an attribute, or a variable that is passed on.
CODE = re.compile(r"[\w.]*[(\[{].*|[A-Za-z_]{1,20}(?:\.[A-Za-z_]+)+|(?:[a-z]+_)?(?:api_key|token|key|password)")
# The shortest value that goes even under a name such as `password`.
MIN_NAMED_LENGTH = 4


class Found(NamedTuple):
    start: int
    end: int
    value: str
    clue: str  # what gave it away, in words that are safe to print


def find(data: bytes, command_line: bool = False) -> Iterator[Found]:
    """Every secret that the wording shows. Colour codes must have been taken out."""
    compiled: Any = re.compile if command_line else fast_pattern
    candidates = compiled(syntax.CANDIDATE_IN_A_COMMAND if command_line else syntax.CANDIDATE_IN_A_LOG)
    position = 0
    while candidate := candidates.search(data, position):
        position = candidate.start() + 1
        if pair := _pair_around(data, candidate.start()):
            position = max(position, pair.end())
            yield from _Pair(data, pair, command_line).secrets()
    for match in compiled(syntax.NAMELESS).finditer(data):
        yield from _nameless(data, match[0], match.start())


def _pair_around(data: bytes, at: int) -> re.Match[bytes] | None:
    """The whole name and the separator of the candidate that starts at `at`."""
    if lead_in := syntax.LEAD_IN.match(data, at):
        at = lead_in.end()
    before = data[max(0, at - 100) : at]
    start = at - len(before) + len(before.rstrip(NAME_CHARACTERS))
    if data.endswith(b"\\", 0, start) and (escape := syntax.ESCAPE_BEFORE_NAME.match(data, start, at)):
        start = escape.end()
    return syntax.NAME_AND_SEPARATOR.match(data, start, at + 200)


class _Pair:
    """A name, the separator after it, and the value or the list of values that follows."""

    def __init__(self, data: bytes, match: re.Match[bytes], command_line: bool) -> None:
        self._data, self._value_at, self._command_line = data, match.end(), command_line
        self._name, self._separator = match[1].decode(), match[2].lstrip(b"\\'\"]")
        self._before = data[max(0, match.start() - 20) : match.start()]
        self._is_flag = self._name.startswith("-")
        self._in_query = self._separator == b"=" and self._before.endswith(syntax.BEFORE_A_PARAMETER)
        in_a_tuple = self._before.rstrip(b"\\'\"b").endswith((b"(", b"["))
        self._in_a_row = self._separator.strip() in (b",", b";") and not (self._is_flag or in_a_tuple)
        self._hint = self._hint_of_name()

    def _hint_of_name(self) -> Hint:
        if "REDACTED" in self._name:  # a placeholder of ours, as in `mysql -pREDACTED_SECRET_1 db`
            return Hint.NONE
        alone = hint(self._name)
        if self._in_query and (alone or last_word(self._name) in syntax.URL_SIGNATURES):
            return Hint.CERTAIN
        if self._in_query and self._name == "code":  # it may also be a status or an error's name
            return Hint.POSSIBLE
        if self._name == "PASS" and self._separator != b"=":  # a test's verdict, followed by the test's name
            return Hint.NONE
        if self._separator == b";" and not self._in_a_row:  # the end of a shell command
            return Hint.NONE
        if self._in_a_row:  # the next cell may be the value, or just another name or measurement
            return {Hint.CERTAIN: Hint.POSSIBLE, Hint.LIKELY: Hint.FAINT}.get(alone, Hint.NONE)
        # A label such as "API key" or "EOS token" is two words. Any other word before a name is just the sentence's.
        if self._name.isalpha() and (previous := re.search(rb"([A-Za-z]+) $", self._before)):
            together = hint(f"{previous[1].decode()} {self._name}")
            return together if together in (Hint.NONE, Hint.CERTAIN) else alone
        return alone

    def secrets(self) -> Iterator[Found]:
        for start, end, quoted in self._values() if self._hint else ():
            value = self._data[start:end].decode(errors="replace")
            if self._is_secret(value, quoted, end):
                yield Found(start, end, value, f"the value of {self._name}")

    def _values(self) -> Iterator[tuple[int, int, bool]]:
        """Where each value starts and ends, and whether it is in quotes."""
        data = self._data
        opening = syntax.OPENING.match(data, self._value_at)
        quoted = syntax.QUOTED.match(data, opening.end() if opening else self._value_at)
        if not quoted and (bare := syntax.BARE.match(data, self._after_scheme(self._value_at, len(data)))):
            ending = self._end_of_bare_value().search(data, *bare.span(1))
            yield bare.start(1), ending.start() if ending else bare.end(), False
        while quoted:
            start, end = quoted.span(quoted.lastindex or 0)
            yield self._after_scheme(start, end), end, True
            comma = opening and syntax.NEXT_ITEM.match(data, quoted.end())
            quoted = syntax.QUOTED.match(data, comma.end()) if comma else None

    def _end_of_bare_value(self) -> re.Pattern[bytes]:
        if self._in_query:
            return syntax.END_OF_PARAMETER
        return syntax.END_OF_CELL if self._in_a_row else syntax.END_OF_BARE

    def _after_scheme(self, start: int, end: int) -> int:
        """`Authorization: Bearer X` keeps its first word."""
        scheme = syntax.SCHEME.match(self._data, start, end)
        return scheme.end() if scheme else start

    def _is_secret(self, value: str, quoted: bool, end: int) -> bool:
        loosely_attached = not quoted and self._separator[-1:].isspace()
        next_flag = self._is_flag and self._separator != b"=" and value.startswith("-")
        if next_flag or (loosely_attached and ANOTHER_NAME.fullmatch(value)):  # the name had no value
            return False
        if self._command_line and self._in_query:
            return is_secret(self._name, value, self._hint)
        if self._command_line and (self._is_flag or self._separator == b"="):
            return is_given_secret(self._name, value)
        if is_stand_in(value) or (not quoted and self._is_code_or_count(value)):
            return False
        if " " in value and not last_word(self._name).startswith("pass"):  # only a passphrase has spaces
            return False
        strength = self._hint
        if self._in_a_row:
            return is_secret(self._name, value, strength)
        if self._name == "token" and b"prob" in self._data[end : end + 60]:  # a model's token, with its logprob
            strength = Hint.POSSIBLE
        elif self._is_in_a_sentence():
            strength = {Hint.CERTAIN: Hint.LIKELY, Hint.LIKELY: Hint.POSSIBLE}.get(strength, Hint.FAINT)
        elif loosely_attached and look(value) == Look.WORD and not syntax.END_OF_STATEMENT.match(self._data, end):
            return False  # "password: authentication failed"
        shortest = MIN_NAMED_LENGTH if strength == Hint.CERTAIN else MIN_SECRET_LENGTH
        return len(value) >= shortest and is_secret(self._name, value, strength)

    def _is_code_or_count(self, value: str) -> bool:
        if value.isdigit():
            return not self._is_flag and self._separator != b"="  # "secrets: 1024"
        assigned_in_code = self._separator == b" = " and self._hint < Hint.CERTAIN and FIELD_NAME.fullmatch(value)
        return bool(assigned_in_code or CODE.fullmatch(value))

    def _is_in_a_sentence(self) -> bool:
        """Then no sign ties the value to the name."""
        return not self._is_flag and bool(re.fullmatch(rb" [a-z ]*|,\s*| for \S+: ", self._separator))


def _nameless(data: bytes, text: bytes, offset: int) -> Iterator[Found]:
    """The secrets in `text`, which is a URL's user info, a login or a cookie header at `offset` in `data`."""
    if re.fullmatch(syntax.USER_INFO, text):
        on_the_web = data[max(0, offset - 5) : offset].lower().endswith((b"http", b"https"))
        clue, spans = "the user info of a URL", _user_info(text, on_the_web)
    elif re.fullmatch(syntax.COOKIES, text):
        cookies = [match.span(1) for match in re.finditer(rb"=([^;\s]{8,})", text)]
        clue, spans = "a cookie", cookies[:1] if text.lower().startswith(b"set-") else cookies
    elif re.fullmatch(syntax.LOGIN_PAIR, text):
        clue, spans = "the password of a login", [(max(text.rfind(b"'"), text.rfind(b'"')) + 1, len(text))]
    elif re.fullmatch(syntax.LOGIN_ARGUMENT, text):
        start = text.rindex(b" ") + 1
        clue, spans = "the key of a login", [(start, len(text))] if look(text[start:].decode()) >= Look.HASH else []
    else:
        option = re.search(rb"""(?:(?:-u|user)[ =][^\s:]*:|^(?:sshpass| login).* -p[ =]['"]?)(\S+)$""", text)
        option = re.fullmatch(syntax.PASSWORD_BY_PLACE, text) or option
        clue, spans = "the password of a login", [option.span(option.lastindex or 0)] if option else []
        for inner in re.finditer(b"|".join([syntax.USER_INFO, syntax.COOKIES]), text):
            yield from _nameless(data, inner[0], offset + inner.start())
    for start, end in spans:
        value = text[start:end].decode(errors="replace")
        if not NEVER_SECRET.fullmatch(value) and not is_stand_in(value):
            yield Found(offset + start, offset + end, value, clue)


def _user_info(text: bytes, on_the_web: bool) -> list[tuple[int, int]]:
    """The password, and the user too where it is a token, as in `https://TOKEN@host`. `ssh://git@host` has neither."""
    start = text.rindex(b"/") + 1
    user, colon, _ = text[start:-1].partition(b":")
    spans = [(start + len(user) + 1, len(text) - 1)] if colon else []
    if (on_the_web and not colon and len(user) >= MIN_SECRET_LENGTH) or look(user.decode("latin-1")) >= Look.HASH:
        spans.append((start, start + len(user)))
    return spans
