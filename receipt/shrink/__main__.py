"""The process that sends a shrunk case once more under the recorder, to make the bundle that is handed over."""

import json
import os
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from receipt.schemas.engines import Flush
from receipt.schemas.errors import ReceiptError
from receipt.send.in_memory import InMemoryRun
from receipt.send.operations import Label, Request
from receipt.send.steps import Step
from receipt.send.target import Target
from receipt.shrink.shrinking import Shrunk
from receipt.shrink.trial import Failure, Trials

TIMEOUT_S = 600


def write_plan(path: Path, shrunk: Shrunk, target: Target, api_key_env: str) -> None:
    engine = target.engine
    plan = {
        "steps": [asdict(step) for step in shrunk.steps],
        "rounds": 4 + 3 * shrunk.rounds,
        "failure": asdict(shrunk.failure),
        "evidence": shrunk.evidence,
        "model": target.model,
        "api_key_env": api_key_env,
        "cold": {"cold_request": engine.cold_request, "salt_field": engine.salt_field},
        "flush": engine.flush and asdict(engine.flush),
    }
    path.write_text(json.dumps(plan))


def _step(fields: dict[str, Any]) -> Step:
    request = fields["request"] and Request(**fields["request"] | {"label": Label(**fields["request"]["label"])})
    return replace(Step(**fields), request=request)


def send_plan(plan: dict[str, Any]) -> None:
    memory, key = InMemoryRun(), os.environ.get(plan["api_key_env"])
    target = Target(os.environ["RECEIPT_BASE_URL"], key, plan["model"], TIMEOUT_S, memory)
    target.engine = replace(target.engine, **plan["cold"], flush=plan["flush"] and Flush(**plan["flush"]))
    trials = Trials(target, memory, Failure(**plan["failure"]))
    trials.measure_noise(plan["evidence"])
    trials.rounds_to_fail([_step(fields) for fields in plan["steps"]], plan["rounds"])


if __name__ == "__main__":
    try:
        send_plan(json.loads(Path(sys.argv[1]).read_text()))
    except ReceiptError as error:
        sys.exit(f"receipt: {error.explain()}")
    except KeyboardInterrupt:
        os._exit(130)  # without waiting for the requests in flight
