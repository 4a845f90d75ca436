"""Scans a bundle for credentials on another core while it is being audited, because the two take about as long."""

import signal
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from receipt.auditors import Audit, open_bundle
from receipt.schemas.errors import ReceiptError
from receipt.share.gate import checked_report, checked_with
from receipt.share.scan import Suspect, scan_for_credentials

Check = Callable[[str, Audit], tuple[str, list[Suspect]]]


def _scan(path: Path) -> tuple[str | None, list[Suspect]]:
    """The identity of the bundle that was scanned, and what it holds. The audit says why one can't be read."""
    try:
        bundle = open_bundle(path)
        return bundle.identity, list(scan_for_credentials(bundle))
    except (ReceiptError, OSError):
        return None, []


@contextmanager
def report_check(path: Path) -> Iterator[Check]:
    """Start scanning, and give a function that does what `checked_report` does."""
    # At Ctrl-C the worker ends silently, and this process reports it.
    with ProcessPoolExecutor(1, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL)) as worker:
        scanned = worker.submit(_scan, path)

        def check(text: str, audit: Audit) -> tuple[str, list[Suspect]]:
            with suppress(BrokenExecutor):
                identity, suspects = scanned.result()
                if audit.case and identity == audit.bundle:
                    # The worker has loaded the scanner's rules, which is slow, so it checks the text too.
                    return worker.submit(checked_with, text, suspects).result()
            return checked_report(text, audit)

        yield check
