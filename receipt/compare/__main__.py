"""The process that `receipt compare` runs under the recorder: SETTINGS_AS_JSON BEFORE AFTER [SUITE...]"""

import json
import os
import sys

from receipt.compare.comparing import Comparer, Settings
from receipt.schemas.errors import ReceiptError
from receipt.send.target import NoVerdict


def say(message: str) -> None:
    print(f"receipt: {message}", file=sys.stderr, flush=True)


def main(settings: str, before: str, after: str, *suite: str) -> int:
    """The exit status, which is 0 unless a server or the suite failed. What the run proves is the auditor's call."""
    try:
        Comparer(Settings(**json.loads(settings)), before, after, suite, say).run()
    except NoVerdict as error:
        say(f"no verdict is possible. {error.explain()}")
    except ReceiptError as error:
        say(error.explain())
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # without waiting for the requests in flight
