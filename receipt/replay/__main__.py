"""The program that `receipt replay` runs under the recorder. Its one argument is the settings, as JSON."""

import json
import os
import sys
from pathlib import Path

from receipt.auditors import Policy, counted, listed, open_case
from receipt.replay.controlled_replay import ControlledReplay
from receipt.replay.replaying import TIMEOUT_S, Replay, selection
from receipt.schemas.errors import ReceiptError
from receipt.send.target import SendError, Target


def main(bundle: str, mode: str | None, cold: bool, controls: bool, model: str | None, api_key_env: str) -> None:
    run = open_case(Path(bundle), Policy()).run
    target = Target(os.environ["RECEIPT_BASE_URL"], os.environ.get(api_key_env), model, TIMEOUT_S)
    replay = ControlledReplay(target, model) if controls else Replay(target, cold, model)
    replay.run(run, selection(run, mode, cold))
    if replay.redacted:
        why = "A secret was taken out of the request, so it is no longer what the engine was asked."
        print(f"receipt: left out exchange {listed(replay.redacted)}. {why}", file=sys.stderr)
    if replay.warm:
        raise SendError(
            f"The server answered from its cache for exchange {listed(replay.warm)}, which was meant to be cold.",
            "Start it with the cache off, and replay again.",
        )
    if replay.unanswered == replay.sent:
        raise SendError(
            "The server answered no request.",
            "`receipt show` prints its errors. If it serves the model under another name, give that with --model.",
        )
    if replay.unverified:
        replies = counted(replay.unverified, "cold reply has", "cold replies have")
        print(f"receipt: {replies} no cached count. The audit will look for it in counters and logs.", file=sys.stderr)


if __name__ == "__main__":
    try:
        main(**json.loads(sys.argv[1]))
    except ReceiptError as error:
        sys.exit(f"receipt: {error.explain()}")
    except KeyboardInterrupt:
        os._exit(130)  # without waiting for the requests in flight
