"""The program that `receipt replay` runs under the recorder. Its one argument is the settings, as JSON."""

import json
import os
import sys
from pathlib import Path

from receipt.auditors import Policy, open_case
from receipt.replay.replaying import TIMEOUT_S, Replay, selection
from receipt.schemas.errors import ReceiptError
from receipt.send.client import Client
from receipt.send.in_memory import InMemoryRun
from receipt.send.steps import StepReader
from receipt.send.target import Target


def say(message: str) -> None:
    print(f"receipt: {message}", file=sys.stderr)


def main(
    bundle: str, mode: str | None, cold: bool, controls: bool, model: str | None, may_flush: bool, api_key_env: str
) -> None:
    run, url = open_case(Path(bundle), Policy()).run, os.environ["RECEIPT_BASE_URL"]
    target = Target(url, os.environ.get(api_key_env), model, TIMEOUT_S, InMemoryRun() if controls else None, may_flush)
    replay = Replay(Client(target, logprobs=controls), StepReader(run, target, model, may_flush), say)
    chosen = selection(run, mode, cold)
    if controls:
        replay.with_controls(run, chosen)
    elif cold:
        replay.cold(chosen)
    else:
        replay.as_recorded(chosen)


if __name__ == "__main__":
    try:
        main(**json.loads(sys.argv[1]))
    except ReceiptError as error:
        sys.exit(f"receipt: {error.explain()}")
    except KeyboardInterrupt:
        os._exit(130)  # without waiting for the requests in flight
