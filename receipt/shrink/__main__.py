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
from receipt.shrink.trial import LOST, FailingCase, Failure, Trials

TIMEOUT_S = 600


def write_plan(path: Path, case: FailingCase, evidence: dict[str, object], target: Target, api_key_env: str) -> None:
    engine = target.engine
    plan = {
        "steps": [asdict(step) for step in case.steps],
        "greeting": asdict(case.greeting),
        "rounds": 4 + 3 * case.rounds,
        "failure": asdict(case.failure),
        "evidence": evidence,
        "model": target.model,
        "api_key_env": api_key_env,
        "cold": {name: getattr(engine, name) for name in ("cold_request", "salt_field", "displaced_by")},
        "flush": asdict(engine.flush) if engine.flush and target.has_whole_flush else None,
    }
    path.write_text(json.dumps(plan))


def _request(fields: dict[str, Any]) -> Request:
    fields["label"] = Label(**fields["label"])
    return Request(**fields)


def send_plan(plan: dict[str, Any]) -> None:
    key = os.environ.get(plan["api_key_env"])
    target = Target(os.environ["RECEIPT_BASE_URL"], key, plan["model"], TIMEOUT_S, InMemoryRun())
    target.engine = replace(target.engine, **plan["cold"], flush=plan["flush"] and Flush(**plan["flush"]))
    trials = Trials(target)
    trials.begin(Failure(**plan["failure"]))
    steps = [
        Step(**fields | {"request": fields["request"] and _request(fields["request"])}) for fields in plan["steps"]
    ]
    if LOST in trials.failure.checks:  # The auditor must see that the server worked at first.
        trials.greeting = _request(plan["greeting"])
        trials.greet()
    trials.measure_noise(plan["evidence"])
    trials.failing(steps, plan["rounds"])


if __name__ == "__main__":
    try:
        send_plan(json.loads(Path(sys.argv[1]).read_text()))
    except ReceiptError as error:
        sys.exit(f"receipt: {error.explain()}")
    except KeyboardInterrupt:
        os._exit(130)  # without waiting for the requests in flight
