"""What is peculiar to each engine, read from one TOML file per engine in this folder."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Signs:
    """Patterns, any one of which identifies the engine."""

    server_header: str | None = None
    reply: str | None = None  # in a reply's body, /v1/models included. Write \n for the start of a line.
    command: str | None = None  # in the server's command line


@dataclass(frozen=True)
class Flush:
    path: str
    other_paths: list[str] = field(default_factory=list)  # that a suite may flush by
    methods: list[str] = field(default_factory=lambda: ["POST"])
    body: dict[str, Any] = field(default_factory=dict)  # sent as JSON, beside the model's name
    mark: str = ""  # where the route has other uses, a pattern in the reply that tells a flush from them
    settle_s: float = 0  # how long after its answer it may still be at work
    whole: bool = True  # False where success leaves part of the cache, so that it promises no cold start
    every_tier: str = ""  # a query that makes it clear the tiers outside the engine's own memory too
    other_tier_path: str | None = None  # or the route that clears those
    default_tag: str = ""  # an ending of a model's name that may be left out

    @staticmethod
    def succeeded(status: int | None, body: str) -> bool:
        return status in (200, 204) and not re.search(r'"success":\s*false|"error":\s*["{]', body)


@dataclass(frozen=True)
class Counters:
    """Names of Prometheus counters, in tokens."""

    prompt: str | None = None
    computed: str | None = None  # the prompt less its cached part
    cached: str | None = None
    cached_elsewhere: str | None = None  # hits in another tier, which `cached` leaves out
    queried: str | None = None
    completion: str | None = None
    absent_is_zero: bool = False  # `cached` appears at the first hit


@dataclass(frozen=True)
class Engine:
    name: str
    signs: Signs = field(default_factory=Signs)
    counters: Counters = field(default_factory=Counters)
    flush: Flush | None = None
    simulated: bool = False

    # GET routes that neither run the model nor drain a queue.
    metrics_route: str | None = None
    info_routes: list[str] = field(default_factory=list)
    slow_info_routes: list[str] = field(default_factory=list)  # read once, at a moment when the suite is waiting
    ready_route: str | None = None  # answers 503 until the engine has warmed up, though other routes already answer
    calls_itself: bool = False  # it warms up by sending requests to its own port

    settings_routes: list[str] = field(default_factory=list)  # endings of routes that a suite may read settings from
    report_advice: str = "Have the engine report usage.prompt_tokens_details.cached_tokens."
    cache_advice: str = "Start the server with its prompt cache on."
    flush_advice: str = ""  # how to make the flush available
    omits_zero: bool = False  # a miss may be reported by leaving the count out
    may_count_only_computed: bool = False  # in a whole reply with no cached count, prompt_tokens may omit cached ones
    false_count_routes: list[str] = field(default_factory=list)  # their cached count was never measured
    false_zero_keys: list[str] = field(default_factory=list)  # beside one of these, a 0 was never measured
    zero_seed_is_random: bool = False
    cache_off: list[str] = field(default_factory=list)  # patterns in the command line, an info reply or the metrics
    cache_on: list[str] = field(default_factory=list)  # patterns there that may undo `cache_off`
    cache_on_fields: list[str] = field(default_factory=list)  # a request that sets one overrides `cache_off`
    other_tier: list[str] = field(default_factory=list)  # patterns there that show a cache which `cache_off` leaves on
    greedy: list[str] = field(default_factory=list)  # patterns in the command line that override sampling
    cached_lines: list[str] = field(default_factory=list)  # log patterns: `cached`, and `prompt` or `computed`
    fault_lines: list[str] = field(default_factory=list)
    out_of_room: list[str] = field(default_factory=list)  # in the error for requests that don't fit in memory together
    incidental_fields: list[str] = field(default_factory=list)  # of its replies; they differ between equal outputs
    salt_fields: list[str] = field(default_factory=list)  # request fields whose values must never share a cache
    load_routes: dict[str, str] = field(default_factory=dict)  # that load an adapter, with the field that names it
    fingerprint_key: str | None = None  # the reply's object that holds `token_sha`

    cold_request: dict[str, Any] = field(default_factory=dict)  # fields that keep one request from the cache
    cold_request_ignored_on: list[str] = field(default_factory=list)
    displaced_by: int = 0  # this many short prompts push every other out of the cache
    cold_only_bare: bool = False  # those leave the start of the chat template there, so a chat is never cold
    adapters_route: str | None = None  # lists the adapters, which a request chooses with `lora`
    salt_field: str | None = None  # a fresh value here forces a miss
    evidence_request: dict[str, Any] = field(default_factory=dict)  # fields that ask a chat for IDs or logprobs
    evidence_in_streams: bool = True
    continue_request: dict[str, Any] = field(default_factory=dict)  # fields that continue a last assistant message
    default_model: str | None = None  # a name for whichever model the server was started with
    tokenize_route: str | None = None
    template_route: str | None = None  # renders messages, where the tokenizer takes only text


UNKNOWN = Engine("unknown")
# These two stand for whatever made a generation that the suite reported.
IN_PROCESS = Engine("unknown", report_advice="Give cached_tokens and prompt_tokens in each reported line.")
IN_A_STEP = Engine(
    "unknown",
    report_advice="Give the policy a [[log]] pattern that finds the count in the step's log (docs/recording.md).",
)


@cache
def engines() -> dict[str, Engine]:
    tables: dict[str, Callable[..., Any]] = {"signs": Signs, "counters": Counters, "flush": Flush}
    found = {}
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        facts = tomllib.loads(path.read_text(encoding="utf-8"))
        facts |= {key: table(**facts[key]) for key, table in tables.items() if key in facts}
        found[facts["name"]] = Engine(**facts)
    return found


def recognise(*, server_header: str = "", reply: str = "", command: str = "") -> Engine:
    """The engine that these signs point to. What a server says counts for more than how it was started."""
    reply = f"\n{reply}"  # so that no pattern needs `^`, which makes a search many times slower
    for sign, seen in (("server_header", server_header), ("reply", reply), ("command", command)):
        for engine in engines().values():
            pattern = getattr(engine.signs, sign)
            if pattern and re.search(pattern, seen):
                return engine
    return UNKNOWN
