"""The run left the machine as it found it, and didn't swap."""

from collections.abc import Iterator

from receipt.auditors.case import Case
from receipt.auditors.claims.tables import host_checks
from receipt.auditors.findings import Reason, Rule
from receipt.schemas.wording import listed

HOST_SWAP_RISE_BYTES = 16 << 20  # other programs' idle pages may be swapped out at any time

LEFT_RUNNING = Rule("left-running", "warning", "Processes or open ports outlived the run.")
HOST_CHECK_FAILED = Rule("host-check-failed", "warning", "One of the policy's host checks failed after the run.")
SWAPPED = Rule("swap-in-use", "warning", "The server or the machine swapped, which distorts timings.")


def check(case: Case) -> Iterator[Reason]:
    """Warn of surviving processes, open ports, failed host checks and swap."""
    cleanups, samples = case.run.events["cleanup"], case.run.events["sample"]
    if survivors := {row["pid"]: " ".join(row["command"]) for event in cleanups for row in event["survivors"]}:
        processes = listed(f"{pid} ({command})" for pid, command in survivors.items())
        yield LEFT_RUNNING.found(f"Processes survived the run: {processes}.", "Have the suite stop what it starts.")
    if ports := sorted({port for event in cleanups for port in event["open_ports"]}):
        yield LEFT_RUNNING.found(f"Ports were left open: {listed(ports)}.", "Have the suite stop its servers.")
    if failed := [row["name"] for row in host_checks(case) if row["kind"] != "cleanup" and row["passed"] is False]:
        yield HOST_CHECK_FAILED.found(f"After the run, these checks of the host failed: {listed(failed)}.")
    own = max((sample.get("swap_bytes") or 0 for sample in samples), default=0)
    host = [sample["host_swap_bytes"] for sample in samples if sample.get("host_swap_bytes") is not None]
    rise = max(host) - host[0] if host else 0
    if own or rise > HOST_SWAP_RISE_BYTES:
        yield SWAPPED.found(
            f"Swap was in use, which distorts timings: the server had {own / 2**20:,.1f} MiB swapped out, and the"
            f" machine's total rose by {rise / 2**20:,.1f} MiB.",
            "Free some memory and run it again.",
        )
