"""Writes a shrunk case as one script that needs nothing but Python's standard library, and runs it as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from receipt.send.operations import Answer, request_key
from receipt.send.steps import Step
from receipt.send.target import Target
from receipt.send.watchdog import LEAST_PATIENCE_S, PATIENCE
from receipt.share.gate import Gate
from receipt.shrink import reproducer
from receipt.shrink.guesses import overlap
from receipt.shrink.trial import LOST, FailingCase

LEAST_ROUNDS = 12
# A claim often fails only once the cache is full, and a fresh server's is empty.
# A race between requests may show in only one round of twenty.
MANY_ROUNDS = 100
USUAL_PATIENCE_S = 600
PLAINLY_WRONG_NATS = 1.0


def script_text(case: FailingCase, target: Target) -> str:
    engine, checks = target.engine, case.failure.checks
    flush = None
    if engine.flush and target.has_whole_flush:
        path = "?".join(filter(None, [engine.flush.path, engine.flush.every_tier]))
        flush = {"path": path, "body": {"model": target.model, **engine.flush.body}, "settle_s": engine.flush.settle_s}
    answered = [answer for answer in case.answers if answer and answer.complete]
    round_s = sum(answer.wall_s for answer in answered)
    least_s = (case.failure.waited_s or LEAST_PATIENCE_S) if LOST in checks else USUAL_PATIENCE_S
    moves = _moves(answered)
    expected = {step.request.label.expect for step in case.steps if step.request}
    data = {
        "checks": checks,
        "rounds": MANY_ROUNDS if "claims" in checks or overlap(case.steps) else max(LEAST_ROUNDS, 2 * case.rounds),
        "patience_s": round(max(least_s, PATIENCE * round_s), 2),
        "greeting": {"path": case.greeting.path, "body": case.greeting.body},
        "cold_request": engine.cold_request,
        "salt_field": engine.salt_field,
        "displaced_by": engine.displaced_by,
        "round_salt": case.failure.round_salt(engine),
        "flush": flush,
        "compares": bool(moves) and not {"exactness", "noise"}.isdisjoint(checks),
        # The limit lies well below what the fault did, and never within the noise that was measured.
        "largest_healthy_move": max(case.healthy_nats, min(max(moves, default=0) / 2, PLAINLY_WRONG_NATS)),
        "planted": sorted(expected - {""}),
        "steps": [_describe(case, place, target) for place in range(len(case.steps))],
    }
    # The requests may be a stranger's. With no quote and nothing but ASCII in it, their text can't leave the string.
    text = json.dumps(Gate().value(data), indent=1).replace("'", "\\u0027")
    ending = f"\n\nCASE = json.loads(r'''\n{text}\n''')\n\nif __name__ == \"__main__\":\n    sys.exit(main(CASE))\n"
    return Path(reproducer.__file__).read_text(encoding="utf-8") + ending


def run_script(path: Path, url: str, api_key: str | None) -> subprocess.CompletedProcess[str]:
    """With no package and nothing of receipt's in reach."""
    command = [sys.executable, "-I", "-S", str(path), url]
    environment = os.environ | {"OPENAI_API_KEY": api_key or ""}
    return subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)


def _moves(answers: list[Answer]) -> list[float]:
    """How far each reply lay from a cold one to the same request, by the script's own measure."""
    moves = []
    for cold in answers:
        if cold.cached_tokens == 0 or cold.request.label.role == "reference":
            for other in answers:
                if other is not cold and request_key(other.request) == request_key(cold.request):
                    first, second = (reproducer.Reply(200, a.body.decode(errors="replace")) for a in (cold, other))
                    moves.append(second.moved_from(first)[0] or 0.0)
    return moves


def _describe(case: FailingCase, place: int, target: Target) -> dict[str, Any]:
    step, earlier, checks = case.steps[place], case.steps[:place], case.failure.checks
    timing = {"number": place + 1, "start_s": step.start_s, "end_s": step.end_s, "delay_s": round(step.delay_s, 4)}
    if not (request := step.request):
        return timing
    answer = case.answers[place] if place < len(case.answers) else None
    cached = answer.cached_tokens if answer else None
    cold = step.cold and target.can_be_cold(request.path)
    after_flush = bool(earlier) and not earlier[-1].request
    is_repeat = any(other.key == step.key for other in earlier)
    return timing | {
        "path": request.path,
        "headers": request.headers,
        "body": request.body,
        "request": [other.key for other in case.steps].index(step.key),  # steps with one number must get one reply
        "cold": cold,
        "drop": request.drop,
        "drop_after_s": request.drop_after_s,
        "must_miss": "coldness" in checks and bool(cached) and (cold or after_flush or _has_new_salt(step, earlier)),
        "must_hit": "claims" in checks and is_repeat and not step.cold and cached == 0,
    }


def _has_new_salt(step: Step, earlier: list[Step]) -> bool:
    salts = [other.request.body.get("cache_salt") for other in [*earlier, step] if other.request]
    return bool(salts[-1]) and salts[-1] not in salts[:-1]
