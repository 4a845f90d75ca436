"""Audits many bundles on every core, and reduces each audit to one row of the matrix."""

import os
import signal
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from receipt.auditors import AllowedKey, Audit, Case, Finding, Policy, Server, Setup, audit_baseline, audit_bundle
from receipt.report.content import equipment, speed
from receipt.report.content.headline import headline
from receipt.report.content.words import joined
from receipt.schemas.errors import ReceiptError


@dataclass(frozen=True)
class Row:
    """What the matrix needs of one audit. An audit holds a whole run, so it stays in the process that made it."""

    path: str
    result: dict[str, Any]  # the object that `receipt audit --json` prints
    reason: str
    is_baseline: bool = False
    hardware: str | None = None
    driver: str | None = None
    engine: str | None = None
    model: str | None = None
    setup: Setup = field(default_factory=Setup)  # of its candidates' servers
    median_s: dict[str, float] = field(default_factory=dict)  # of its candidates, by workload

    @property
    def verdict(self) -> str:
        return str(self.result["verdict"])

    @property
    def intact(self) -> bool:
        return self.verdict != "rejected"


def row_of(path: str, audit: Audit, is_baseline: bool = False) -> Row:
    case = audit.case
    if not case:
        return Row(path, audit.to_json(), headline(audit).text, is_baseline)
    machines = [case.run.manifest.environment, *case.run.manifest.nodes.values()]
    cards = [card for machine in machines for card in equipment.cards(machine)]
    drivers = dict.fromkeys(driver for machine in machines for driver in equipment.drivers(machine))
    return Row(
        path,
        audit.to_json(),
        headline(audit).text,
        is_baseline,
        hardware=joined(cards) or equipment.processor(machines[0]),
        driver=joined(drivers) or None,
        engine=_builds(case),
        model=joined(equipment.models(case)),
        setup=Setup.of(_candidates_servers(case)),
        median_s={t.workload: t.median_s for t in case.timings if speed.is_candidate(case, t.mode)},
    )


def _builds(case: Case) -> str:
    """Each engine with its version and a short hash of its code, which tells two builds of one version apart."""
    builds = (", ".join(filter(None, [equipment.engine(s), equipment.build(s)])) for s in _candidates_servers(case))
    return joined(dict.fromkeys(builds)) or joined(equipment.engines(case))


def _candidates_servers(case: Case) -> list[Server]:
    used = {g.server for g in case.candidates if g.labels.role == "candidate"}
    return [server for server in case.run.serving if server.id in used] or case.run.serving


class Terms(NamedTuple):
    """What every bundle of a matrix is audited under."""

    signers: Sequence[AllowedKey] = ()
    policy: Policy | None = None
    baseline: Path | None = None


class Auditor:
    """Makes rows in one process. It audits the baseline once, however many bundles are held against it."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._baseline = None
        if terms.baseline:
            try:
                self._baseline = audit_baseline(terms.baseline, terms.signers, terms.policy)
            except (ReceiptError, OSError) as error:
                self._baseline = _unreadable(error)

    def baseline_row(self) -> Row | None:
        return row_of(str(self._terms.baseline), self._baseline, is_baseline=True) if self._baseline else None

    def row(self, path: str) -> Row:
        signers, policy, _ = self._terms
        try:
            audit = audit_bundle(Path(path), signers, policy, baseline=self._baseline)
        except (ReceiptError, OSError) as error:
            audit = _unreadable(error)
        if self._baseline and audit.case and audit.bundle == self._baseline.bundle:
            # Agreeing with itself proves nothing, so the baseline's row gives its own verdict.
            return row_of(path, replace(self._baseline, signer=audit.signer), is_baseline=True)
        return row_of(path, audit)


def _unreadable(error: ReceiptError | OSError) -> Audit:
    why = f"{error.cause} {error.advice}".strip() if isinstance(error, ReceiptError) else f"It can't be read: {error}."
    return Audit(findings=[Finding("integrity", "bad-integrity", "rejected", why)])


_auditor: Auditor  # each worker process has its own, because processes can't share an open zip


def _start_worker(terms: Terms) -> None:
    global _auditor
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # at Ctrl-C a worker ends silently, and the parent reports it
    _auditor = Auditor(terms)


def _row_in_worker(path: str) -> Row:
    return _auditor.row(path)


def _baseline_row_in_worker() -> Row | None:
    return _auditor.baseline_row()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def audit_all(paths: Sequence[str], terms: Terms) -> tuple[list[Row], Row | None]:
    """A row for each path, in order, and the baseline's own row. A bundle that can't be read is a rejected row."""
    from tqdm import tqdm

    workers = ProcessPoolExecutor(min(_cores(), len(paths)), initializer=_start_worker, initargs=(terms,))
    try:
        made = workers.map(_row_in_worker, paths)
        rows = list(tqdm(made, "receipt: auditing", len(paths), leave=False, delay=1, disable=None))
        return rows, workers.submit(_baseline_row_in_worker).result()
    except BrokenExecutor:
        cause = "A process that was auditing a bundle ended early, probably for lack of memory."
        raise ReceiptError(cause, "Run receipt audit on each bundle to find out which one.") from None
    finally:
        workers.shutdown(cancel_futures=True)
