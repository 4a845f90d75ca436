"""Runs `qualify` for eight hours against a fast simulator, on a clock that jumps, and says how near the limits it came.

Usage: python -m tests.sweeps.soak BUNDLE [MINUTES] [SECONDS FOR A REQUEST]
"""

import sys
from pathlib import Path

from receipt.schemas import EXCHANGES, limits
from receipt.schemas.compression import zstd
from tests.qualify.soaked import Soaked

REQUEST_S = 0.02


def main(bundle, minutes=480, request_s=REQUEST_S):
    run = Soaked(Path(bundle), float(minutes), float(request_s))
    generations = run.audit.case.run.generations
    with zstd.open(run.path / EXCHANGES) as file:
        unpacked = sum(map(len, file))
    rounds = {generation.labels.trial for generation in generations if generation.labels.is_yardstick}
    print(f"Verdict: {run.audit.verdict}", *(finding.rule for finding in run.audit.findings))
    print(f"The last request ended after {generations[-1].end_s / 60:.1f} minutes; {len(rounds)} yardstick rounds")
    print(f"Exchanges: {run.audit.counts['exchanges']:,} of {limits.EXCHANGES:,}; {run.most_in_memory:,} held at once")
    print(f"Unpacked: {unpacked / limits.MIB:,.0f} MiB of {limits.UNPACKED_BYTES // limits.MIB:,}")
    print(f"Packed: {(run.path / EXCHANGES).stat().st_size / limits.MIB:,.0f} MiB; audited in {run.audit_s:.0f} CPU s")


if __name__ == "__main__":
    main(*sys.argv[1:])
