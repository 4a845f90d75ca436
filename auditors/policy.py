"""The policy: how strict the audit is, and the claims. Every mistake is reported with its place."""

import difflib
import math
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from receipt.auditors.logs import compile_pattern, group_names
from receipt.auditors.text import decode_user_file
from receipt.schemas import limits
from receipt.schemas.errors import ReceiptError
from receipt.schemas.validation import load_schema, violation

EVIDENCE = ("text", "tokens", "logprobs")
BOUNDS = ("at_least", "at_most", "equals")
Place = tuple[str | int, ...]


class PolicyError(ReceiptError):
    """A mistake in a policy."""


@dataclass(frozen=True)
class Claim:
    name: str
    value: str
    at_least: float | None = None
    at_most: float | None = None
    equals: float | str | None = None

    @property
    def bound(self) -> str:
        stated = ((name, getattr(self, name)) for name in BOUNDS)
        return " and ".join(f"{name.replace('_', ' ')} {value!r}" for name, value in stated if value is not None)


@dataclass(frozen=True)
class LogTable:
    table: str
    pattern: str
    files: str = "*"


@dataclass(frozen=True)
class Policy:
    name: str = "the defaults"
    text: str = ""
    title: str = ""
    not_run: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)
    required: bool = True
    deterministic: bool = False
    evidence: str = "text"
    tolerance: float | None = None
    hit_share: float = 0.5
    compared_share: float = 0.5
    baseline: str | None = None
    pins: list[dict[str, Any]] = field(default_factory=list)
    logs: list[LogTable] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)

    def mistake(self, place: Place, problem: str, advice: str = "docs/policy.md describes every field.") -> PolicyError:
        words = [f"{part + 1}" if isinstance(part, int) else part for part in place]
        line = _line_of(self.text, place)
        return PolicyError(f"{self.name}{f', line {line}' if line else ''}: {' '.join(words)}: {problem}.", advice)

    def loosened(self, other: "Policy") -> Iterator[str]:
        """How this policy asks less than another."""
        if other.required and not self.required:
            yield "exactness is not required"
        if self.deterministic and not other.deterministic:
            yield "sampled requests are compared as if deterministic"
        if EVIDENCE.index(self.evidence) < EVIDENCE.index(other.evidence):
            yield f"{self.evidence} is evidence enough, not {other.evidence}"
        if self.tolerance is not None and (other.tolerance is None or self.tolerance > other.tolerance):
            yield f"replies may diverge at margins up to {self.tolerance:g} nats"
        if self.hit_share != other.hit_share:  # a higher share hides uncompared hits, a lower one counts more
            yield f"a hit is {self.hit_share:.0%} of the prompt, not {other.hit_share:.0%}"
        if self.compared_share < other.compared_share:
            yield f"{self.compared_share:.0%} of hits must be compared, not {other.compared_share:.0%}"
        yield from (
            f"the claim {claim.name!r} is dropped or changed" for claim in other.claims if claim not in self.claims
        )
        yield from (f"the pin {pin['name']!r} is dropped or changed" for pin in other.pins if pin not in self.pins)


def parse_policy(data: bytes, name: str) -> Policy:
    if len(data) > limits.POLICY_BYTES:
        raise PolicyError(f"{name} is past the limit POLICY_BYTES of {limits.POLICY_BYTES:,}.", "Is it the right file?")
    blank = Policy(name, decode_user_file(data, name))
    if re.search(rf"(?m)^[^=#\n.]*+(?:\.[^=#\n.]*+){{{limits.NESTING}}}", blank.text):  # tomllib is quadratic in these
        raise PolicyError(f"{name} has a key nested past the limit NESTING of {limits.NESTING}.")
    try:
        tables = tomllib.loads(blank.text)
    except (ValueError, RecursionError) as error:
        advice = "Write patterns and SQL in straight single quotes, which leave backslashes alone."
        raise PolicyError(f"{name} is not valid TOML: {error}.", advice) from None
    _check_shape(blank, "policy", tables, ())
    _check_shape(blank, "record", tables.get("record", {}), ("record",))
    policy = Policy(
        name,
        blank.text,
        **{key: tables[key] for key in ("title", "not_run", "notes", "record") if key in tables},
        **tables.get("exactness", {}),
        **tables.get("coverage", {}),
        **tables.get("timings", {}),
        pins=tables.get("pin", []),
        logs=[LogTable(**log) for log in tables.get("log", [])],
        claims=[Claim(**claim) for claim in tables.get("claim", [])],
    )
    _check_meaning(policy)
    return policy


def _check_shape(policy: Policy, schema: str, tables: dict[str, Any], place: Place) -> None:
    if problem := violation(schema, tables):
        if unknown := re.search(r"Additional properties are not allowed \('([^']*)'", problem.message):
            known = set(re.findall(r"'(\w+)':", repr(load_schema("policy")) + repr(load_schema("record"))))
            close = difflib.get_close_matches(unknown[1][:100], known, n=1)
            hint = (
                "It belongs in another table; top-level keys go before the first table."
                if unknown[1] in known
                else f"Did you mean {close[0]}?"
                if close
                else "Remove it."
            )
            raise policy.mistake((*place, *problem.path, unknown[1]), "there is no such field here", hint)
        raise policy.mistake((*place, *problem.path), problem.message)


def _check_meaning(policy: Policy) -> None:
    for index, claim in enumerate(policy.claims):
        bounds = [getattr(claim, name) for name in BOUNDS if getattr(claim, name) is not None]
        if not bounds:
            raise policy.mistake(("claim", index), "it has no bound", "Give it at_least, at_most or equals.")
        if any(isinstance(bound, float) and not math.isfinite(bound) for bound in bounds):
            raise policy.mistake(("claim", index), "a bound must be a finite number")
    for index, log in enumerate(policy.logs):
        try:
            names = group_names(compile_pattern(log.pattern))
        except ValueError as error:
            advice = "Patterns are RE2: as Python's, without look-around or back-references."
            raise policy.mistake(("log", index, "pattern"), str(error), advice) from None
        if len({name.lower() for name in names}) < len(names):
            raise policy.mistake(("log", index, "pattern"), "two groups have one name, which SQL can't tell apart")


def _line_of(text: str, place: Place) -> int | None:
    """TOML parsers keep no positions, so follow the place through the text as far as it can be found."""
    position = None
    for key, following in zip(place, [*place[1:], None], strict=False):
        if isinstance(key, str):
            pattern = re.compile(rf"""(?m)^[ \t]*+(?:\[\[?[\w. ]*?|["']?){re.escape(key)}["' \t]*+[\]=]""")
            found = [match.start() for match in pattern.finditer(text, position or 0)]
            index = (
                following
                if isinstance(following, int) and following < len(found) and "[[" in text[found[0] :][:40]
                else 0
            )
            position = found[index] if found else position
    return None if position is None else text.count("\n", 0, position) + 1
