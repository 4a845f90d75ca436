"""The tables that claims and `show --sql` read. docs/policy.md describes each column."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, fields
from typing import Any, NamedTuple

from receipt.auditors.counters import series
from receipt.auditors.evidence import Evidence
from receipt.auditors.generations import Generation
from receipt.auditors.labels import Block
from receipt.auditors.pairing import STRENGTHS
from receipt.auditors.timings import Timing, cached_share

Row = dict[str, Any]


class Table(NamedTuple):
    columns: list[str]
    rows: Callable[[Evidence], Iterable[Row]]


TABLES: dict[str, Table] = {}


def table(columns: str) -> Callable[[Callable[[Evidence], Iterable[Row]]], Callable[[Evidence], Iterable[Row]]]:
    def register(rows: Callable[[Evidence], Iterable[Row]]) -> Callable[[Evidence], Iterable[Row]]:
        TABLES[rows.__name__] = Table(columns.split(), rows)
        return rows

    return register


def place(block: Block | None) -> Row:
    return {"block": block.id, "mode": block.mode} if block else {}


OWN_COLUMNS = (
    "id path status outcome mode block workload trial start_s content reasoning tool_calls finish_reason prompt_tokens"
    " cached_tokens completion_tokens fingerprint ttft_s wall_s end_s trace role server model stream live ended_by"
    " cached_source"
    " cached_share after_flush prefix_from shared_share expected engine_fingerprint prefill_tps decode_tps request_key"
)


def generation_row(evidence: Evidence, generation: Generation) -> Row:
    comparison = evidence.pairs.comparisons.get(generation.id)
    expected = generation.expected
    return {name: getattr(generation, name) for name in OWN_COLUMNS.split()} | {
        "engine": evidence.run.engine_of(generation).name,
        "expectation_met": any(expected in text for text in generation.texts) if expected else None,
        "comparison": comparison.result
        if comparison
        else "reference"
        if generation.id in evidence.pairs.reference_ids
        else None,
        "reference_id": comparison.reference.id if comparison else None,
        "strength": STRENGTHS[comparison.strength] if comparison and comparison.result == "exact" else None,
    }


@table(f"{OWN_COLUMNS} engine expectation_met comparison reference_id strength")
def generations(evidence: Evidence) -> Iterator[Row]:
    return (generation_row(evidence, generation) for generation in evidence.run.generations)


@table("id block mode role server engine binary log start_s end_s generations cancelled most_live cached_share")
def blocks(evidence: Evidence) -> Iterator[Row]:
    run = evidence.run
    for block in run.blocks if run.generations else ():  # marks alone are no evidence
        server, members = run.servers.get(block.server or 0), block.generations
        yield place(block) | {
            "id": block.id,
            "role": run.labels.role(block.mode),
            "server": block.server,
            "engine": server and server.engine.name,
            "binary": server and server.binary,
            "log": server and next(iter(server.record.get("logs", ())), None),
            "start_s": block.start_s,
            "end_s": max((generation.end_s for generation in members), default=None),
            "generations": len(members),
            "cancelled": sum(generation.outcome == "cancelled" for generation in members) if members else None,
            "most_live": max((generation.live for generation in members), default=None),
            "cached_share": cached_share(members),
        }


@table("workload mode block trial start_s wall_s generations cached_share")
def trials(evidence: Evidence) -> Iterator[Row]:
    for trial in evidence.trials:
        yield {name: getattr(trial, name) for name in ("workload", "mode", "block", "trial", "start_s")} | {
            "wall_s": trial.wall_s if trial.timed else None,
            "generations": len(trial.generations),
            "cached_share": cached_share(trial.generations),
        }


@table(" ".join(field.name for field in fields(Timing)))
def timings(evidence: Evidence) -> Iterator[Row]:
    return map(asdict, evidence.timings)


@table("server block mode time_s name labels value")
def counters(evidence: Evidence) -> Iterator[Row]:
    for server in evidence.run.servers.values():
        for scrape in server.metrics:
            where = {
                "server": server.id,
                "time_s": scrape.end_s,
                **place(evidence.run.block_at(scrape.end_s, server.id)),
            }
            for name, labels, value in series(scrape.body):
                if not name.endswith("_bucket"):
                    yield where | {"name": name, "labels": json.dumps(dict(labels)), "value": value}


@table("name command exit_status expect_exit as_expected start_s wall_s log passed failed skipped")
def steps(evidence: Evidence) -> Iterator[Row]:
    for step in evidence.steps:
        yield step.event | {
            "command": " ".join(step.event["command"]),
            "as_expected": step.as_expected,
            "wall_s": round(step.event["t_s"] - step.event["start_s"], 6),
            "passed": step.tally(True),
            "failed": step.tally(False),
            "skipped": step.tally(None),
        }


@table("step name check actual expected claimed passed")
def observations(evidence: Evidence) -> Iterator[Row]:
    return (
        {"step": step.name, "check": row.name, **row._asdict()} for step in evidence.steps for row in step.observations
    )


@table("server block mode time_s rss_bytes swap_bytes host_swap_bytes load accelerator_bytes")
def samples(evidence: Evidence) -> Iterator[Row]:
    for event in evidence.run.events["sample"]:
        yield event | {"time_s": event["t_s"], **place(evidence.run.block_at(event["t_s"], event["server"]))}


@table("kind name sha256 value size fresh server worker block mode step node")
def pins(evidence: Evidence) -> Iterator[Row]:
    for pin in evidence.run.predicate["pins"]:
        used_in = evidence.run.servers[pin["server"]].blocks if "server" in pin else []
        yield from ({"worker": False} | pin | where for where in [*map(place, used_in)] or [{}])


@table("name kind block mode before after passed")
def host_checks(evidence: Evidence) -> Iterator[Row]:
    for event in evidence.run.events["cleanup"]:
        where = place(evidence.run.block_at(event["t_s"], event["server"])) if event["server"] else {}
        for name in ("survivors", "open_ports"):
            yield where | {"name": name, "kind": "cleanup", "after": len(event[name]), "passed": not event[name]}
    measured: dict[tuple[str, str], Row] = {}
    for event in evidence.run.events["host_check"]:
        measured.setdefault((event["name"], event["kind"]), {})[event["phase"]] = event["value"]
    for (name, kind), values in measured.items():
        after = values.get("after")
        healthy = {
            "command": after == 0,
            "url": after in range(200, 300),
            "file": after is not None and after == values.get("before"),
        }
        yield {"name": name, "kind": kind, **values, "passed": healthy[kind] if "after" in values else None}
