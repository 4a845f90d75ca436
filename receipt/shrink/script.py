"""Writes a shrunk case as one script that needs nothing but Python's standard library."""

import json
from pathlib import Path
from typing import Any

from receipt.auditors import FLOOR_NATS
from receipt.schemas.engines import Engine
from receipt.send.operations import Answer
from receipt.send.steps import Step
from receipt.shrink import reproducer
from receipt.shrink.shrinking import Shrunk

LEAST_ROUNDS = 12
ROUNDS_FOR_CLAIMS = 100  # A claim often fails only once the cache is full, and a fresh server's is empty.
SINGLE_REPLY_RATIO = 5


def _describe(step: Step, answer: Answer | None, shrunk: Shrunk, can_be_cold: bool) -> dict[str, Any]:
    if not step.request or not answer:
        return {}
    request, checks = step.request, shrunk.failure.checks
    earlier = shrunk.steps[: shrunk.steps.index(step)]
    repeats = [other for other in earlier if other.key == step.key]
    new_salt = "cache_salt" in request.body and all(
        other.request.body.get("cache_salt") != request.body["cache_salt"] for other in earlier if other.request
    )
    after_flush = bool(earlier) and not earlier[-1].request
    return {
        "path": request.path,
        "headers": request.headers,
        "body": request.body,
        "request": [other.key for other in shrunk.steps].index(step.key),  # steps with one number must get one reply
        "cold": step.cold,
        "reference": step.cold if can_be_cold else answer.cached_tokens == 0,
        "drop": request.drop,
        "drop_after_s": request.drop_after_s,
        "must_miss": bool(answer.cached_tokens) and ((step.cold and can_be_cold) or after_flush or new_salt),
        "must_hit": "claims" in checks and bool(repeats) and not step.cold and answer.cached_tokens == 0,
    }


def write_script(path: Path, shrunk: Shrunk, engine: Engine, model: str) -> None:
    flush = engine.flush if engine.flush and engine.flush.whole else None
    can_be_cold = bool(engine.cold_request or engine.salt_field or flush)
    timing = zip(shrunk.steps, shrunk.answers, strict=True)
    case = {
        "checks": shrunk.failure.checks,
        "rounds": ROUNDS_FOR_CLAIMS if "claims" in shrunk.failure.checks else max(LEAST_ROUNDS, 2 * shrunk.rounds),
        "cold_request": engine.cold_request,
        "salt_field": engine.salt_field,
        "round_salt": shrunk.failure.round_salt(engine),
        "flush": flush and {"path": flush.path, "body": {"model": model, **flush.body}, "settle_s": flush.settle_s},
        "usual_distance": shrunk.usual_distance,
        "largest_healthy_distance": max(FLOOR_NATS, SINGLE_REPLY_RATIO * (shrunk.usual_distance or 0)),
        "planted": sorted({s.request.label.expect for s in shrunk.steps if s.request and s.request.label.expect}),
        "steps": [
            {
                "start_s": step.start_s,
                "end_s": step.end_s,
                "delay_s": step.delay_s,
                **_describe(step, answer, shrunk, can_be_cold),
            }
            for step, answer in timing
        ],
    }
    # The requests may be a stranger's. With no quote and nothing but ASCII in it, their text can't leave the string.
    data = json.dumps(case, indent=1).replace("'", "\\u0027")
    ending = f"\n\nCASE = json.loads(r'''\n{data}\n''')\n\nif __name__ == \"__main__\":\n    sys.exit(main(CASE))\n"
    with path.open("x", encoding="utf-8") as file:
        file.write(Path(reproducer.__file__).read_text(encoding="utf-8") + ending)
    path.chmod(0o755)
