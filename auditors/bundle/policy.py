"""The policy: how strict the audit is, and the claims. Every mistake is reported with its place."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from receipt.auditors.bundle.text import decode_user_file
from receipt.schemas import limits
from receipt.schemas.errors import ReceiptError
from receipt.schemas.patterns import compile_pattern
from receipt.schemas.validation import field_names, violation

USUAL_SLOWDOWN = 1.1  # the limit on one machine, where the policy sets no max_slowdown
EVIDENCE = ("text", "tokens", "logprobs")
BOUNDS = ("at_least", "at_most", "equals")
Place = tuple[str | int, ...]


class PolicyError(ReceiptError):
    """A mistake in a policy."""


@dataclass(frozen=True)
class Claim:
    """A query, and the bound that the first column of each of its rows must meet."""

    name: str
    value: str
    at_least: float | None = None
    at_most: float | None = None
    equals: float | str | None = None

    @property
    def bound(self) -> str:
        """The bound in words, as in `at least 4096`."""
        stated = ((name, getattr(self, name)) for name in BOUNDS)
        return " and ".join(f"{name.replace('_', ' ')} {value!r}" for name, value in stated if value is not None)


@dataclass(frozen=True)
class LogTable:
    """A pattern whose matches in the logs become the rows of a table."""

    table: str
    pattern: str
    files: str = "*"


@dataclass(frozen=True)
class Policy:
    """The settings and claims under which a run is judged. docs/policy.md describes each field."""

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
    noise: bool = True
    hit_share: float = 0.5
    compared_share: float = 0.5
    baseline: str | None = None
    max_slowdown: float | None = None
    modes: dict[str, str] | None = None  # new names for inferred modes
    pins: list[dict[str, Any]] = field(default_factory=list)
    logs: list[LogTable] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)

    @property
    def bit_exact(self) -> bool:
        """Whether any difference in a logprob or a score counts."""
        return self.evidence == "logprobs"

    @property
    def allows_noise(self) -> bool:
        """Whether the run's controls may excuse a difference. Bit-equal logprobs leave no room for that."""
        return self.noise and not self.bit_exact

    def mistake(self, place: Place, problem: str, advice: str = "docs/policy.md describes every field.") -> PolicyError:
        """An error that names the file, the line and the field."""
        words = [f"{part + 1}" if isinstance(part, int) else part for part in place]
        line = _line_of(self.text, place)
        return PolicyError(f"{self.name}{f', line {line}' if line else ''}: {' '.join(words)}: {problem}.", advice)

    def loosened(self, other: "Policy") -> Iterator[str]:
        """Each way in which this policy asks less than another."""
        if other.required and not self.required:
            yield "exactness is not required"
        if self.deterministic and not other.deterministic:
            yield "sampled requests are compared as if deterministic"
        if EVIDENCE.index(self.evidence) < EVIDENCE.index(other.evidence):
            yield f"the least evidence is {self.evidence}, not {other.evidence}"
        if self.noise and not other.noise:
            yield "replies may differ within the noise that the controls show"
        if self.tolerance is not None and (other.tolerance is None or self.tolerance > other.tolerance):
            yield f"replies may diverge at margins up to {self.tolerance:g} nats"
        if self.hit_share != other.hit_share:  # a higher share hides uncompared hits, a lower one counts more
            yield f"a hit is {self.hit_share:.0%} of the prompt, not {other.hit_share:.0%}"
        if self.compared_share < other.compared_share:
            yield f"{self.compared_share:.0%} of hits must be compared, not {other.compared_share:.0%}"
        if other.max_slowdown is not None and self.max_slowdown is None:
            yield "speed need not be proven"
        elif self.max_slowdown and self.max_slowdown > (limit := other.max_slowdown or USUAL_SLOWDOWN):
            yield f"a workload may take {self.max_slowdown:g} times as long, not {limit:g}"
        yield from (f"the claim {c.name!r} is dropped or changed" for c in other.claims if c not in self.claims)
        yield from (f"the pin {pin['name']!r} is dropped or changed" for pin in other.pins if pin not in self.pins)


def parse_policy(data: bytes, name: str) -> Policy:
    """Read and check a policy's text. Raises PolicyError."""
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
        **{key: tables[key] for key in ("title", "not_run", "notes", "record", "modes") if key in tables},
        **tables.get("exactness", {}),
        **tables.get("coverage", {}),
        **tables.get("timings", {}),
        **tables.get("baseline", {}),
        pins=tables.get("pin", []),
        logs=[LogTable(**log) for log in tables.get("log", [])],
        claims=[Claim(**claim) for claim in tables.get("claim", [])],
    )
    _check_meaning(policy)
    return policy


def _check_shape(policy: Policy, schema: str, tables: dict[str, Any], place: Place) -> None:
    if problem := violation(schema, tables):
        advice = "docs/policy.md describes every field."
        if problem.unknown_field:
            name, known = str(problem.path[-1]), field_names("policy") | field_names("record")
            close = difflib.get_close_matches(name[:100], known, n=1)
            advice = f"Did you mean {close[0]}?" if close else "Remove it."
            if name in known:
                advice = "It belongs in another table. Top-level keys go before the first table."
        raise policy.mistake((*place, *problem.path), problem.message, advice)


def _check_meaning(policy: Policy) -> None:
    for index, claim in enumerate(policy.claims):
        if not claim.bound:
            raise policy.mistake(("claim", index), "it has no bound", "Give it at_least, at_most or equals.")
    for index, log in enumerate(policy.logs):
        try:
            names = compile_pattern(log.pattern).names
        except ValueError as error:
            advice = "Patterns use RE2, which is like Python's `re` without look-around or back-references."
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
            if found:
                is_array = isinstance(following, int) and following < len(found) and "[[" in text[found[0] :][:40]
                position = found[int(following or 0) if is_array else 0]
    return None if position is None else text.count("\n", 0, position) + 1
