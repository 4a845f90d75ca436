"""Ends a run soon after it has failed, because nothing that is sent later could make it pass."""

from receipt.send.budget import TimeBudget
from receipt.send.client import Client
from receipt.send.confirmation import ask_references_again
from receipt.send.in_memory import InMemoryRun

AUDITED_AFTER_S = (10, 15, 20, 30, 40, 120, 360)  # An audit costs time, and more of it as the run goes on.


class EarlyStop:
    def __init__(self, client: Client, budget: TimeBudget) -> None:
        self._client, self._budget = client, budget
        self._times_s = [time_s for time_s in AUDITED_AFTER_S if time_s < 0.8 * budget.seconds]

    def has_failed(self) -> bool:
        """Has the auditor judge the traffic so far, if it is time for that. Nothing may be in flight."""
        memory = self._client.target.transport
        if not (isinstance(memory, InMemoryRun) and self._times_s and self._times_s[0] < self._budget.elapsed_s):
            return False
        self._times_s = [time_s for time_s in self._times_s if time_s > self._budget.elapsed_s]
        audit = memory.audit()
        if audit.case and ask_references_again(self._client, memory, audit.case):
            audit = memory.audit()
        # Only the recorder reads the machine's load, so the final audit may excuse a slowdown that fails here.
        return any(finding.level == "fail" and finding.check != "drift" for finding in audit.findings)
