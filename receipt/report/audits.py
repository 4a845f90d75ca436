"""Audits many bundles on every core, and keeps one row of the matrix for each."""

import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from receipt.auditors import AllowedKey, Audit, Finding, Policy, audit_baseline, audit_bundle
from receipt.auditors.for_reports import Vote, as_peer, judge_peers
from receipt.report.content.matrix import Matrix, Row, row_of
from receipt.schemas.errors import ReceiptError


class Terms(NamedTuple):
    """What every bundle of a matrix is audited under."""

    signers: Sequence[AllowedKey] = ()
    policy: Policy | None = None


def audit_all(paths: Sequence[str], terms: Terms, baseline: str | None = None) -> Matrix:
    """A row for each path, in order. A bundle that can't be read is a rejected row."""
    with _workers(terms, len(paths)) as workers:
        rows = _rows(workers, paths, baseline)
        return Matrix(rows, workers.submit(_baseline_row, baseline).result() if baseline else None)


def audit_peers(paths: Sequence[str], terms: Terms) -> Matrix:
    """The same, with each bundle held against the majority of the others."""
    with _workers(terms, len(paths)) as workers:
        alone = _rows(workers, paths, None)
        held: dict[tuple[int, int], Row] = {}

        def hold(boxes: list[int], peer: int) -> list[Vote]:
            rows = _rows(workers, [paths[box] for box in boxes], paths[peer], is_peer=True)
            held.update({(box, peer): row for box, row in zip(boxes, rows, strict=True)})
            return [row.vote for row in rows]

        fleet = judge_peers(paths, [row.vote for row in alone], hold)
    rows = []
    for box, standing in enumerate(fleet.standings):
        own = alone[box]
        rows.append(own.with_standing(standing, own if standing.peer is None else held[standing.voter, standing.peer]))
    return Matrix(rows, None if fleet.typical is None else alone[fleet.typical], among_peers=True)


@contextmanager
def _workers(terms: Terms, most: int) -> Iterator[Executor]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = ProcessPoolExecutor(min(cores, most), initializer=_start_worker, initargs=(terms,))
    try:
        yield workers
    except BrokenExecutor:
        cause = "A process that was auditing a bundle ended early, probably for lack of memory."
        raise ReceiptError(cause, "Run receipt audit on each bundle to find out which one.") from None
    finally:
        workers.shutdown(cancel_futures=True)


def _rows(workers: Executor, paths: Sequence[str], baseline: str | None, is_peer: bool = False) -> list[Row]:
    from tqdm import tqdm

    made = workers.map(partial(_row, baseline=baseline, is_peer=is_peer), paths)
    return list(tqdm(made, "receipt: auditing", len(paths), leave=False, delay=1, disable=None))


# The rest runs in the workers. Each reads a baseline for itself, because processes can't share an open zip.
_terms = Terms()


def _start_worker(terms: Terms) -> None:
    global _terms
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # At Ctrl-C a worker ends silently, and the parent reports it.
    _terms = terms


@lru_cache(maxsize=1)
def _baseline(path: str) -> Audit:
    try:
        return audit_baseline(Path(path), *_terms)
    except (ReceiptError, OSError) as error:
        return _unreadable(error)


def _baseline_row(path: str) -> Row:
    return row_of(path, _baseline(path), is_baseline=True)


def _row(path: str, baseline: str | None, is_peer: bool) -> Row:
    base = _baseline(baseline) if baseline else None
    try:
        audit = audit_bundle(Path(path), *_terms, baseline=base)
    except (ReceiptError, OSError) as error:
        audit = _unreadable(error)
    if base and audit.case and audit.bundle == base.bundle:
        # Agreeing with itself proves nothing, so the baseline's row gives its own verdict.
        return row_of(path, replace(base, signer=audit.signer), is_baseline=True)
    return row_of(path, as_peer(audit) if is_peer else audit)


def _unreadable(error: ReceiptError | OSError) -> Audit:
    why = (error.cause, error.advice) if isinstance(error, ReceiptError) else (f"It can't be read: {error}.", "")
    return Audit(findings=[Finding("integrity", "bad-integrity", "rejected", *why)])
