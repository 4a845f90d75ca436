"""A token with its logprob, and the alternatives that the engine listed beside it."""

import json
import marshal
import math
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from receipt.auditors.bundle.text import engine_json

IMPOSSIBLE_LOGPROB = -9999  # what some engines write where they have none
LARGEST_LOGPROB = 1e-6  # rounding may take a logprob just past 0
# Noise can put another token first only where it comes close. A reply that parts at a further one is read again.
CLOSE_NATS, MOST_CLOSE = 0.5, 4
SURE_LOGPROB = -math.log1p(math.exp(-CLOSE_NATS))  # A likelier token leaves too little for any other to come close.
ROW_LOGPROB, TOKEN_LOGPROB = itemgetter("logprob"), itemgetter(2)

Rival = tuple[Any, Any, float]  # an alternative's ID, text and logprob
Row = dict[str, Any]  # one alternative: its `logprob`, and its `token` or `id` or both


class Token(NamedTuple):
    """One token with its logprob."""

    text: Any
    id: Any
    logprob: Any
    # Its alternatives, as JSON. As objects they would take seven times the memory, and few of them are ever needed.
    packed: bytes = b""
    spelling: Any = None  # its bytes, where the engine sends those too
    close_rivals: tuple[Rival, ...] = ()  # empty unless it is the likeliest, and is listed first
    numbers: bytes = b""  # the logprobs of its alternatives, where it was read briefly and so has no `packed`

    @property
    def alternatives(self) -> Any:
        """As the engine sent them: a list of rows, or logprobs by text. None if it sent none."""
        return engine_json(self.packed) if self.packed else None

    def rows(self) -> list[Any]:
        """Its alternatives, one row for each."""
        sent = self.alternatives or []
        return [{"token": text, "logprob": value} for text, value in sent.items()] if isinstance(sent, dict) else sent

    def rivals(self) -> list[Row]:
        """The listed alternatives that have a real logprob. The token itself may be among them."""
        return [row for row in self.rows() if isinstance(row, dict) and is_logprob(row.get("logprob"))]

    def is_placeholder(self) -> bool:
        """Whether its logprob is the bare 0 with which some engines mark a drafted token."""
        return bool(self.logprob == 0 and len(self.rivals()) < 2)


def read_token(text: Any, id: Any, logprob: Any, alternatives: Any, spelling: Any = None, brief: bool = False) -> Token:
    """A token from the parts that an engine sent. Raises TypeError if they have the wrong types.

    A `brief` token keeps only the numbers of its alternatives, which is much quicker.
    """
    if not (text is None or type(text) is str):
        raise TypeError
    if alternatives is None:
        return Token(text, id, logprob, b"", spelling)
    # Only its alternatives can tell a logprob of 0 from a placeholder.
    numbers = _numbers(alternatives) if brief and logprob else b""
    packed = b"" if numbers else _packed(alternatives)
    rivals = _close_rivals(logprob, alternatives) if type(logprob) is float and logprob < SURE_LOGPROB else ()
    return tuple.__new__(Token, (text, id, logprob, packed, spelling, rivals, numbers))  # quicker than Token(...)


def _numbers(alternatives: Any) -> bytes:
    try:
        return marshal.dumps([*map(ROW_LOGPROB, alternatives)], 2)  # In version 2, equal values give equal bytes.
    except (KeyError, TypeError):  # They are not a list of rows.
        return b""


def _packed(alternatives: Any) -> bytes:
    if not isinstance(alternatives, (list, dict)):
        raise TypeError
    try:
        return msgspec.json.encode(alternatives)
    except ValueError:  # half a character
        return json.dumps(alternatives).encode()


def _close_rivals(logprob: float, alternatives: Any) -> tuple[Rival, ...]:
    """Engines list the likeliest first, so the search ends at the first that isn't close."""
    if isinstance(alternatives, dict):
        alternatives = [{"token": text, "logprob": value} for text, value in alternatives.items()]
    rivals: tuple[Rival, ...] = ()
    try:
        for row in alternatives[1 : MOST_CLOSE + 1] if alternatives[0]["logprob"] == logprob else ():
            if not logprob - CLOSE_NATS < row["logprob"] <= logprob:
                break
            rivals += ((row.get("id"), row.get("token"), row["logprob"]),)
        return rivals if rivals and max(map(ROW_LOGPROB, alternatives)) == logprob else ()
    except (LookupError, TypeError):  # There is no alternative, or a row is malformed.
        return ()


def is_logprob(value: object) -> bool:
    """Whether the value could be the logarithm of a probability."""
    return isinstance(value, (int, float)) and IMPOSSIBLE_LOGPROB < value <= LARGEST_LOGPROB  # false for NaN


def logprobs_of(tokens: list[Token]) -> list[float]:
    """The logprob of each token, with -inf for anything impossible."""
    values = list(map(TOKEN_LOGPROB, tokens))
    all_numbers = set(map(type, values)) == {float} and math.isfinite(sum(values))
    if all_numbers and min(values) > IMPOSSIBLE_LOGPROB and max(values) < 0:  # the usual case, with no loop in Python
        return values
    return [value + 0.0 if is_logprob(value) else -math.inf for value in values]
