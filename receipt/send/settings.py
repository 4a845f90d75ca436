"""What the user asked of a run. The command line hands this to the process that sends, so the bundle records it."""

from collections.abc import Sequence
from dataclasses import dataclass

MOST_IN_FLIGHT = 32


@dataclass(frozen=True)
class Settings:
    seed: int
    seconds: float
    may_flush: bool = False
    logs: Sequence[str] = ()  # globs of the server's recorded logs, in which the auditor may find cached counts
    needs_counts: bool = True
    most_in_flight: int = MOST_IN_FLIGHT
    most_requests: int | None = None  # if set, the run ends after that many, and is not spread over its time
    stops_at_failure: bool = False
    model: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
