"""The tables that claims and `show --sql` read. docs/policy.md describes each column."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from receipt.auditors.case import Case
from receipt.auditors.facts.load import LOAD_COLUMNS, load_rows
from receipt.auditors.facts.timings import Timing, cached_share
from receipt.auditors.judge.comparison import Comparison
from receipt.auditors.judge.question import Grade
from receipt.auditors.run.counters import series
from receipt.auditors.run.generation import Generation
from receipt.auditors.run.labels import Block
from receipt.auditors.run.run import grouped
from receipt.auditors.run.sensors import Reading, readings

Row = dict[str, Any]


class Table(NamedTuple):
    """A table's columns, and the function that makes its rows."""

    columns: list[str]
    rows: Callable[[Case], Iterable[Row]]


TABLES: dict[str, Table] = {}


def table(columns: str) -> Callable[[Callable[[Case], Iterable[Row]]], Callable[[Case], Iterable[Row]]]:
    """Decorate a function that makes rows, to list it in TABLES under its own name."""

    def register(rows: Callable[[Case], Iterable[Row]]) -> Callable[[Case], Iterable[Row]]:
        TABLES[rows.__name__] = Table(columns.split(), rows)
        return rows

    return register


def place(block: Block | None) -> Row:
    """The columns that say in which block and mode something happened."""
    return {"block": block.id, "mode": block.mode} if block else {}


GENERATION_COLUMNS = (
    "id path status outcome mode block workload trial start_s content reasoning tool_calls finish_reason prompt_tokens"
    " cached_tokens completion_tokens fingerprint ttft_s wall_s end_s trace role server model stream live ended_by"
    " cached_source cached_share after_flush prefix_from shared_share expected engine_fingerprint prefill_tps"
    " decode_tps request_key engine expectation_met comparison reference_id strength inferred_mode"
)


def generation_row(case: Case, generation: Generation) -> Row:
    """One generation as a row of the table, which is also what `receipt show --json` prints."""
    g, comparison = generation, case.compared.get(generation) or case.negative_controls.get(generation)
    expected = g.asked.expected
    row = g.asked._asdict() | g.answer._asdict() | g.labels._asdict() | g.history._asdict()
    row |= {
        "inferred_mode": g.labels.mode if case.run.inferred else None,
        "tool_calls": list(g.answer.tool_calls),
        "prompt_tokens": g.cached.prompt_tokens,
        "cached_tokens": g.cached.tokens,
        "cached_source": g.cached.source and g.cached.source.value,
        "cached_share": g.cached.share,
        "request_key": g.asked.key,
        "engine": case.run.engine_of(g).name,
        "expectation_met": g.answer.holds(expected) if expected else None,
        "comparison": _grade_word(comparison) if comparison else "reference" if g in case.pairs.references else None,
        "reference_id": comparison.reference.id if comparison else None,
        "strength": comparison.strength.label if comparison and comparison.grade is Grade.EXACT else None,
    }
    return {name: row[name] if name in row else getattr(g, name) for name in GENERATION_COLUMNS.split()}


def _grade_word(comparison: Comparison) -> str:
    """A difference from the reference that nothing has excused is `diverged`, even if noise might yet explain it."""
    return (Grade.DIVERGED if comparison.grade is Grade.UNSETTLED else comparison.grade).value


@table(GENERATION_COLUMNS)
def generations(case: Case) -> Iterator[Row]:
    """One row for each generation, negative controls included."""
    return (generation_row(case, g) for g in case.run.generations)


@table(
    "id block mode role server engine binary log start_s end_s generations cancelled most_live cached_share"
    " inferred_mode"
)
def blocks(case: Case) -> Iterator[Row]:
    """One row for each block. A run with marks but no generation has none, because marks alone are no evidence."""
    run = case.run
    in_block = grouped(run.generations, lambda generation: generation.labels.block)
    for block in run.blocks if run.generations else ():
        server, members = run.servers.get(block.server or 0), in_block[block.id]
        yield block._asdict() | {
            "block": block.id,
            "role": run.modes.role(block.mode),
            "inferred_mode": block.mode if run.inferred else None,
            "engine": server and server.engine.name,
            "binary": server and server.binary,
            "log": server and next(iter(server.process.logs), None),
            "end_s": max((generation.end_s for generation in members), default=None),
            "generations": len(members),
            "cancelled": sum(generation.cancelled for generation in members) if members else None,
            "most_live": max((generation.history.live for generation in members), default=None),
            "cached_share": cached_share(members),
        }


@table("workload mode block trial start_s wall_s generations cached_share")
def trials(case: Case) -> Iterator[Row]:
    """One row for each pass of a workload."""
    for trial in case.trials:
        yield {name: getattr(trial, name) for name in ("workload", "mode", "block", "trial", "start_s")} | {
            "wall_s": trial.wall_s if trial.timed else None,
            "generations": len(trial.generations),
            "cached_share": cached_share(trial.generations),
        }


@table(" ".join(name for name in Timing._fields if name != "speed"))
def timings(case: Case) -> Iterator[Row]:
    """One row for each workload in each mode."""
    return map(Timing.row, case.timings)


@table(" ".join(LOAD_COLUMNS))
def load(case: Case) -> Iterator[Row]:
    """One row for each workload in each mode. A percentile that too few requests support is NULL."""
    return load_rows(sorted([*case.run.judged, *case.run.baseline_side], key=lambda generation: generation.id))


@table("server block mode time_s name labels value")
def counters(case: Case) -> Iterator[Row]:
    """One row for each counter in each scrape, histogram buckets aside."""
    for server in case.run.servers.values():
        for scrape in server.metrics:
            where = {"server": server.id, "time_s": scrape.end_s, **place(case.run.block_at(scrape.end_s, server.id))}
            for name, labels, value in series(scrape.body):
                if not name.endswith("_bucket"):
                    yield where | {"name": name, "labels": json.dumps(dict(labels)), "value": value}


@table("name command exit_status expect_exit as_expected start_s wall_s log passed failed skipped")
def steps(case: Case) -> Iterator[Row]:
    """One row for each `receipt step`."""
    for step in case.run.steps:
        yield step.event | {
            "command": " ".join(step.event["command"]),
            "as_expected": step.as_expected,
            "wall_s": round(step.event["t_s"] - step.event["start_s"], 6),
            "passed": step.tally(True),
            "failed": step.tally(False),
            "skipped": step.tally(None),
        }


@table("step name check actual expected claimed passed")
def observations(case: Case) -> Iterator[Row]:
    """One row for each named check inside a step."""
    return (
        {"step": step.name, "check": row.name, **row._asdict()} for step in case.run.steps for row in step.observations
    )


@table("server block mode time_s rss_bytes swap_bytes host_swap_bytes load accelerator_bytes")
def samples(case: Case) -> Iterator[Row]:
    """One row for each sample of memory and load."""
    for event in case.run.events["sample"]:
        yield event | {"time_s": event["t_s"], **place(case.run.block_at(event["t_s"], event["server"]))}


@table(" ".join(Reading._fields))
def sensors(case: Case) -> Iterator[Row]:
    """One row for each reading of each machine's sensors. `node` is null for the recorder's own machine."""
    return (reading._asdict() for reading in readings(case.run))


@table("kind name sha256 value size fresh server worker block mode step node")
def pins(case: Case) -> Iterator[Row]:
    """One row for each pin, in each block that used it."""
    for pin in case.run.manifest.pins:
        used_in = case.run.blocks_on(pin.server) if pin.server else []
        yield from (pin._asdict() | {"worker": bool(pin.worker)} | where for where in [*map(place, used_in)] or [{}])


@table("name kind block mode before after passed")
def host_checks(case: Case) -> Iterator[Row]:
    """One row for each check of clean-up, and for each of the policy's checks of the host."""
    for event in case.run.events["cleanup"]:
        where = place(case.run.block_at(event["t_s"], event["server"])) if event["server"] else {}
        for name in ("survivors", "open_ports"):
            yield where | {"name": name, "kind": "cleanup", "after": len(event[name]), "passed": not event[name]}
    measured: dict[tuple[str, str], Row] = {}
    for event in case.run.events["host_check"]:
        measured.setdefault((event["name"], event["kind"]), {})[event["phase"]] = event["value"]
    for (name, kind), values in measured.items():
        after = values.get("after")
        healthy = {
            "command": after == 0,
            "url": after in range(200, 300),
            "file": after is not None and after == values.get("before"),
        }
        yield {"name": name, "kind": kind, **values, "passed": healthy[kind] if "after" in values else None}


@table(
    "id reference_id kind mode workload prompt_tokens concurrent positions open_positions distance largest noise"
    " times_noise comparison"
)
def distances(case: Case) -> Iterator[Row]:
    """One row for each candidate, control and canary that the noise test measured."""
    noise = case.noise.noise
    for found in sorted((d for kind in case.noise.distances for d in kind), key=lambda found: found.generation.id):
        g, scale = found.generation, noise.scale(found)
        comparison = case.compared.get(g)
        yield found._asdict() | {
            "id": g.id,
            "reference_id": found.reference.id,
            "kind": found.kind.value,
            "mode": g.labels.mode,
            "workload": g.labels.workload,
            "prompt_tokens": found.reference.cached.prompt_tokens,
            "concurrent": found.concurrent,
            "positions": found.positions,
            "open_positions": len(found.open_positions),
            "distance": found.nats,
            "noise": scale and scale.nats,
            "times_noise": noise.times_noise(found),
            "comparison": comparison and _grade_word(comparison),
        }
