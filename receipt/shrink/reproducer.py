#!/usr/bin/env python3
"""Reproduces a fault in an inference server's prompt cache. It needs only Python 3.9 or later.

    python3 THIS_FILE http://127.0.0.1:8080 [ROUNDS]

It sends the steps in CASE, at the end of this file, and compares each reply with the reply that the same request got
without the cache. It exits 1 if it sees the fault, 0 if it doesn't, and 2 if it can't reach the server. An API key is
taken from OPENAI_API_KEY. `receipt shrink` wrote this file.
"""

from __future__ import annotations

import http.client
import json
import math
import os
import re
import secrets
import sys
import time
import urllib.parse
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

PROMPT_FIELDS = ("system", "instructions", "messages", "prompt", "input", "text")
TEXT_KEYS = ("content", "text", "response", "reasoning", "reasoning_content", "thinking", "arguments", "partial_json")
ENDING_KEYS = ("finish_reason", "stop_reason", "done_reason")
CACHED_KEYS = ("cached_tokens", "cache_n", "cache_read_input_tokens")
LOOP = re.compile(r"(\S.{0,7}?)\1{11,}", re.DOTALL)
MARKUP = re.compile(r"</?(tool_calls?|function)[>=]|\[TOOL_CALLS\]")
TIMEOUT_S = 600


def renamed(value: Any, mark: str) -> tuple[Any, bool]:
    """The value with the first word of its first text replaced by a number, and whether it had any text."""
    if isinstance(value, str):
        word = re.match(r"\s*\S{0,12}", value).group()  # type: ignore[union-attr]
        return f"{100000 + zlib.crc32((mark + word).encode(errors='replace')) % 900000}{value[len(word) :]}", True
    if isinstance(value, list):
        for at, item in enumerate(value):
            item, found = renamed(item, mark)
            if found:
                return [*value[:at], item, *value[at + 1 :]], True
    if isinstance(value, dict):
        for name in (*PROMPT_FIELDS, "content"):
            item, found = renamed(value.get(name) or None, mark)
            if found:
                return {**value, name: item}, True
    return value, False


def for_round(body: dict[str, Any], mark: str, salt_field: str | None) -> dict[str, Any]:
    """The request, changed so that it finds nothing in the cache from a round with another mark."""
    if salt_field:
        return {**body, salt_field: mark + str(body.get(salt_field, ""))}
    return dict(renamed(body, mark)[0])


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if name in ("top_logprobs", "prompt_logprobs") or not isinstance(value, (dict, list)):
        yield name, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, key)
    else:
        for inner in value:
            yield from leaves(inner, name)


class Reply:
    """What matters in a reply, read in the same way from any API, streamed or whole."""

    def __init__(self, status: int | None = None, body: str = "") -> None:
        self.status, self.cached = status, None
        self.texts: dict[str, str] = {}
        self.positions: list[dict[str, float]] = []  # the likeliest tokens at each position, with their logprobs
        self.prompt_logprobs: list[float] = []
        for event in self._events(body):
            for name, value in leaves(event):
                self._take(name, value)

    @staticmethod
    def _events(body: str) -> Iterator[Any]:
        for text in [body] if "\ndata:" not in f"\n{body}" and "}\n{" not in body else body.split("\n"):
            try:
                yield json.loads(text.removeprefix("data:"))
            except ValueError:
                continue

    def _take(self, name: str, value: Any) -> None:
        if name in TEXT_KEYS + ENDING_KEYS and isinstance(value, str) and value:
            self.texts[name] = self.texts.get(name, "") + value
        elif name in CACHED_KEYS:
            self.cached = value
        elif name == "prompt_logprobs":
            self.prompt_logprobs += [number for key, number in leaves(value) if key == "logprob"]
        elif name == "top_logprobs" and isinstance(value, list) and value:
            if all(isinstance(entry, dict) and "logprob" in entry for entry in value):
                self.positions.append({str(entry.get("token")): entry["logprob"] for entry in value})
            else:  # /v1/completions has one object for each position
                self.positions += filter(None, value)

    def distance(self, other: Reply) -> float | None:
        """How far the logprobs differ, in nats, up to the first different token. None if there are none."""
        squares = []
        for ours, theirs in zip(self.positions, other.positions):  # noqa: B905 - Python 3.9 has no `strict`
            squares += [(ours[token] - theirs[token]) ** 2 for token in ours.keys() & theirs.keys()] or [100.0]
            if max(ours, key=ours.__getitem__) != max(theirs, key=theirs.__getitem__):
                break
        return math.sqrt(sum(squares) / len(squares)) if squares else None


class Round:
    def __init__(self, case: dict[str, Any], url: str) -> None:
        self.case, self.url, self.mark = case, urllib.parse.urlsplit(url), secrets.token_hex(6)

    def post(self, path: str, body: dict[str, Any], step: dict[str, Any]) -> Reply:
        connect = http.client.HTTPSConnection if self.url.scheme == "https" else http.client.HTTPConnection
        connection = connect(self.url.netloc, timeout=TIMEOUT_S)
        headers = {"Content-Type": "application/json", **step.get("headers", {})}
        if os.environ.get("OPENAI_API_KEY"):
            headers["Authorization"] = f"Bearer {os.environ['OPENAI_API_KEY']}"
        connection.request("POST", self.url.path.rstrip("/").removesuffix("/v1") + path, json.dumps(body), headers)
        try:
            if step.get("drop_after_s") is not None:
                time.sleep(step["drop_after_s"])
                return Reply()
            with connection.getresponse() as response:
                received = ""
                for line in response:
                    received += line.decode(errors="replace")
                    if step.get("drop") and Reply(None, received).texts:
                        break
                return Reply(response.status, received)
        except (OSError, http.client.HTTPException):
            return Reply()
        finally:
            connection.close()

    def perform(self, step: dict[str, Any]) -> Reply:
        case, flush = self.case, self.case["flush"]
        if "body" not in step:
            return self.post(flush["path"], flush["body"], {})
        body = for_round(step["body"], self.mark, case["round_salt"])
        if step["cold"] and case["cold_request"]:
            body.update(case["cold_request"])
        elif step["cold"] and case["salt_field"]:
            body[case["salt_field"]] = secrets.token_hex(8)
        elif step["cold"] and flush:
            self.post(flush["path"], flush["body"], {})
            time.sleep(flush["settle_s"])
        return self.post(step["path"], body, step)

    def run(self) -> list[Reply]:
        steps: list[dict[str, Any]] = self.case["steps"]
        sent: list[Future[Reply]] = []
        with ThreadPoolExecutor(len(steps)) as pool:
            for step in steps:
                for earlier, future in zip(steps, sent):  # noqa: B905
                    if earlier["end_s"] <= step["start_s"]:
                        future.result()
                if not all(future.done() for future in sent):
                    time.sleep(step["delay_s"])
                sent.append(pool.submit(self.perform, step))
        return [future.result() for future in sent]


def faults(case: dict[str, Any], replies: list[Reply], distances: list[float]) -> Iterator[str]:
    """What is wrong with one round's replies. The distances of its logprobs are added to `distances`."""
    sent = list(zip(case["steps"], replies))  # noqa: B905
    references = {step["request"]: reply for step, reply in reversed(sent) if step.get("reference")}
    for number, (step, reply) in enumerate(sent, start=1):
        if "body" not in step or step["drop"] or step["drop_after_s"] is not None:
            continue
        text, reference = "".join(reply.texts.values()), references.get(step["request"], reply)
        if step["must_miss"] and reply.cached:
            yield f"Step {number} should have missed the cache, and had {reply.cached} tokens cached."
        if step["must_hit"] and reply.cached == 0:
            yield f"Step {number} repeats an earlier prompt, and had nothing cached."
        if reply.status != 200 and reference.status == 200:
            yield f"Step {number} ended with status {reply.status}. Without the cache it is answered."
        if "degeneration" in case["checks"] and LOOP.search(text):
            yield f"Step {number} collapsed into a loop."
        if "tools" in step["body"] and MARKUP.search(reply.texts.get("content", "")):
            yield f"Step {number} has a tool call's markup in its text."
        for planted in case["planted"]:
            if planted in text and json.dumps(planted)[1:-1] not in json.dumps(step["body"]):
                yield f"Step {number} says {planted!r}, which is only in another request's prompt."
        if reply is not reference:
            yield from differences(case, number, reply, reference, distances)


def differences(
    case: dict[str, Any], number: int, reply: Reply, reference: Reply, distances: list[float]
) -> Iterator[str]:
    distance, limit = reply.distance(reference), case["largest_healthy_distance"]
    if distance is not None:
        distances.append(distance)
        if distance > limit:
            yield f"Step {number}'s logprobs are {distance:.3f} nats from the cold ones; the limit is {limit:.3f}."
    if reply.texts != reference.texts and (distance is None or not case["usual_distance"]):
        yield f"Step {number}'s reply differs from the reply that the same request got without the cache."
    scored = zip(reply.prompt_logprobs, reference.prompt_logprobs)  # noqa: B905
    if any(abs(ours - theirs) > max(1.0, limit) for ours, theirs in scored):
        yield f"Step {number}'s prompt logprobs differ from the cold ones."


def main(case: dict[str, Any]) -> int:
    if len(sys.argv) not in (2, 3) or not sys.argv[1].startswith("http") or not "".join(["1", *sys.argv[2:]]).isdigit():
        print(__doc__, file=sys.stderr)
        return 2
    rounds, distances = int(sys.argv[2]) if sys.argv[2:] else case["rounds"], list[float]()
    for round_number in range(1, rounds + 1):
        try:
            replies = Round(case, sys.argv[1]).run()
        except (OSError, http.client.HTTPException) as error:
            print(f"Can't reach {sys.argv[1]}: {error}", file=sys.stderr)
            return 2
        if all(reply.status != 200 for reply in replies):
            print(f"{sys.argv[1]} answered no request: status {replies[-1].status}.", file=sys.stderr)
            return 2
        found = list(faults(case, replies, distances))
        usual, mean = case["usual_distance"], sum(distances) / max(1, len(distances))
        if usual and round_number == rounds and mean > 1.4 * usual:
            found.append(f"Cached replies are {mean:.3f} nats from cold ones. Arithmetic alone gives {usual:.3f}.")
        if found:
            for number, (step, reply) in enumerate(zip(case["steps"], replies), start=1):  # noqa: B905
                kind = "cold" if step.get("reference") else "warm"
                what = f"{kind}, {reply.cached} cached: {reply.texts!a}" if "body" in step else "flush"
                print(f"Step {number}: {what}")
            print(*found, f"The fault showed in round {round_number}.", sep="\n")
            return 1
    print(f"The fault didn't show in {rounds} rounds.")
    return 0
