"""The run left the machine as it found it, and didn't swap."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.findings import Finding, listed
from receipt.auditors.tables import host_checks

HOST_SWAP_RISE_BYTES = 16 << 20  # other programs' idle pages drift out at any time


def check(case: Case) -> Iterator[Finding]:
    events = case.run.events
    if survivors := {row["pid"]: " ".join(row["command"]) for event in events["cleanup"] for row in event["survivors"]}:
        yield Finding(
            "cleanup",
            "warning",
            f"Processes survived the run: {listed(f'{pid} ({command})' for pid, command in survivors.items())}.",
        )
    if ports := sorted({port for event in events["cleanup"] for port in event["open_ports"]}):
        yield Finding("cleanup", "warning", f"Ports were left open: {listed(ports)}.")
    if failed := [row["name"] for row in host_checks(case) if row["kind"] != "cleanup" and row["passed"] is False]:
        yield Finding("cleanup", "warning", f"After the run, these checks of the host failed: {listed(failed)}.")
    own = max((sample.get("swap_bytes") or 0 for sample in events["sample"]), default=0)
    host = [sample["host_swap_bytes"] for sample in events["sample"] if sample.get("host_swap_bytes") is not None]
    rise = max(host) - host[0] if host else 0
    if own or rise > HOST_SWAP_RISE_BYTES:
        message = (
            f"Swap was in use ({own / 2**20:,.1f} MiB of the server's;"
            f" the host's rose by {rise / 2**20:,.1f} MiB), which bends timings."
        )
        yield Finding("cleanup", "warning", message)
