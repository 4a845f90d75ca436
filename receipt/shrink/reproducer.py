#!/usr/bin/env python3
"""Reproduces a fault in an inference server's prompt cache. It needs only Python 3.9 or later.

    python3 THIS_FILE http://127.0.0.1:8080 [ROUNDS]

It sends the steps in CASE, at the end of this file, and compares each reply with the reply that the same request got
without the cache. It exits 1 if it sees the fault, 0 if the server is free of it, and 2 if it could not tell. An API
key is taken from OPENAI_API_KEY. `receipt shrink` wrote this file.
"""

from __future__ import annotations

import base64
import http.client
import json
import os
import re
import secrets
import socket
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
KEEP_ALIVE = re.compile(rb'\s*(:.*|event: ?ping|data: ?\{"type": ?"ping"\})?\s*')
TURNED_AWAY = {401: "wants an API key", 403: "wants an API key", 429: "limits the rate", 503: "is busy", 529: "is busy"}
ABSENT, PRESENT, UNKNOWN = 0, 1, 2


class CannotTell(Exception):
    """Something other than the fault went wrong."""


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
    """The request, changed so that it finds nothing in the cache from another round. An empty mark changes nothing."""
    if not mark:
        return body
    if salt_field:
        return {**body, salt_field: mark + str(body.get(salt_field, ""))}
    return dict(renamed(body, mark)[0])


def mark_of_round(number: int, checks: list[str]) -> str:
    """A crash gets one round of unchanged prompts, because one of them may have to hold the reply to another."""
    return "" if number == 1 and "server-lost" in checks else secrets.token_hex(6)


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

    def __init__(self, status: int | None = None, body: str = "", hung: bool = False) -> None:
        self.status, self.hung, self.cached = status, hung, None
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
                for listed in filter(None, value):  # An old mlx-lm has pairs of an ID and a logprob in its place.
                    self.positions.append({str(token): logprob for token, logprob in dict(listed).items()})

    def moved_from(self, other: Reply) -> tuple[float | None, bool]:
        """The largest change of a logprob up to the first different token, in nats, and whether one differs."""
        moves = []
        for ours, theirs in zip(self.positions, other.positions):  # noqa: B905 - Python 3.9 has no `strict`
            moves += [abs(ours[token] - theirs[token]) for token in ours.keys() & theirs.keys()] or [10.0]
            if max(ours, key=ours.__getitem__) != max(theirs, key=theirs.__getitem__):
                return max(moves), True
        return max(moves, default=None), False


class Server:
    def __init__(self, case: dict[str, Any], url: str) -> None:
        self.case, self.url = case, urllib.parse.urlsplit(url)

    def post(self, path: str, body: dict[str, Any], step: dict[str, Any]) -> Reply:
        """A reply without a status never came, or broke off."""
        connect = http.client.HTTPSConnection if self.url.scheme == "https" else http.client.HTTPConnection
        userinfo, _, address = self.url.netloc.rpartition("@")
        connection = connect(address, timeout=self.case["patience_s"])
        headers = {"Content-Type": "application/json", **step.get("headers", {})}
        if userinfo:
            headers["Authorization"] = f"Basic {base64.b64encode(urllib.parse.unquote_to_bytes(userinfo)).decode()}"
        elif os.environ.get("OPENAI_API_KEY"):
            headers["Authorization"] = f"Bearer {os.environ['OPENAI_API_KEY']}"
        try:
            connection.request("POST", self.url.path.rstrip("/").removesuffix("/v1") + path, json.dumps(body), headers)
            if step.get("drop_after_s") is not None:
                time.sleep(step["drop_after_s"])
                return Reply()
            with connection.getresponse() as response:
                return self._read(response, step)
        except (OSError, http.client.HTTPException) as error:
            return Reply(hung=isinstance(error, socket.timeout))
        finally:
            connection.close()

    def _read(self, response: http.client.HTTPResponse, step: dict[str, Any]) -> Reply:
        received, heard_s = b"", time.monotonic()
        while data := response.read1():
            received += data
            if not KEEP_ALIVE.fullmatch(data):
                heard_s = time.monotonic()
            elif time.monotonic() - heard_s > self.case["patience_s"]:
                return Reply(hung=True)
            if step.get("drop") and Reply(None, received.decode(errors="replace")).texts:
                break
        return Reply(response.status, received.decode(errors="replace"))

    def greet(self) -> Reply:
        return self.post(self.case["greeting"]["path"], self.case["greeting"]["body"], {})

    def flush(self) -> Reply:
        flush = self.case["flush"]
        reply = self.post(flush["path"], flush["body"], {})
        time.sleep(flush["settle_s"])
        return reply

    def displace(self) -> None:
        """Push every prompt out of a cache that keeps only a few."""
        greeting = self.case["greeting"]
        for _ in range(self.case["displaced_by"]):
            turns = [{"role": "system", "content": secrets.token_hex(3)}, {"role": "user", "content": "Hello."}]
            self.post(greeting["path"], {**greeting["body"], "messages": turns}, {})

    def perform(self, step: dict[str, Any], mark: str) -> Reply:
        case = self.case
        if "body" not in step:
            return self.flush()
        body = for_round(step["body"], mark, case["round_salt"])
        if step["cold"] and case["cold_request"]:
            body.update(case["cold_request"])
        elif step["cold"] and case["salt_field"]:
            body[case["salt_field"]] = secrets.token_hex(8)
        elif step["cold"] and case["displaced_by"]:
            self.displace()
        elif step["cold"] and case["flush"] and (flushed := self.flush()).status not in (200, 204):
            return flushed
        return self.post(step["path"], body, step)

    def play_round(self, mark: str) -> list[Reply]:
        steps: list[dict[str, Any]] = self.case["steps"]
        sent: list[Future[Reply]] = []
        with ThreadPoolExecutor(len(steps)) as pool:
            for step in steps:
                for earlier, future in zip(steps, sent):  # noqa: B905
                    if earlier["end_s"] <= step["start_s"] and future.result().hung:
                        return [future.result() for future in sent]
                if not all(future.done() for future in sent):
                    time.sleep(step["delay_s"])
                sent.append(pool.submit(self.perform, step, mark))
        return [future.result() for future in sent]


def trouble(reply: Reply) -> str:
    """What a reply that isn't an answer says about its server."""
    if reply.status is None:
        return "doesn't answer in time" if reply.hung else "can't be reached, or broke off"
    return f"{TURNED_AWAY.get(reply.status, 'answers with an error')} (HTTP {reply.status})"


class Judge:
    def __init__(self, case: dict[str, Any], server: Server) -> None:
        self.case, self.server = case, server
        self.compared = self.hangs = 0

    def faults(self, replies: list[Reply]) -> list[str]:
        """What is wrong with one round's replies. Raises CannotTell if nothing is, but a step got no answer."""
        sent = list(zip(self.case["steps"], replies))  # noqa: B905
        waited_for = [both for both in sent if not both[0].get("drop") and both[0].get("drop_after_s") is None]
        unanswered = [(step, reply) for step, reply in waited_for if reply.status not in (200, 204)]
        if "server-lost" in self.case["checks"]:
            found = list(self._losses(replies))
        else:
            requests = [(step, reply) for step, reply in waited_for if "body" in step]
            found = [fault for step, reply in requests for fault in self._flaws(step, reply, requests)]
        if unanswered and not found and not self.hangs:
            step, reply = unanswered[0]
            raise CannotTell(f"at step {step['number']}, the server {trouble(reply)}")
        return found

    def _losses(self, replies: list[Reply]) -> Iterator[str]:
        self.hangs += any(reply.hung for reply in replies)
        greeted = self.server.greet()
        if greeted.status != 200 and greeted.status not in TURNED_AWAY:
            yield f"The server answered before these steps, and now it {trouble(greeted)}."
        elif self.hangs > 1:
            yield "A step hung for the second time, although the server answers other requests."

    def _flaws(self, step: dict[str, Any], reply: Reply, sent: list[tuple[dict[str, Any], Reply]]) -> Iterator[str]:
        checks, name, text = self.case["checks"], f"Step {step['number']}", "".join(reply.texts.values())
        reference = self._reference([both for both in sent if both[0]["request"] == step["request"]])
        if reply.status != 200:
            breaks = "responses" in checks and reply.status is not None and reply.status not in TURNED_AWAY
            if breaks and reference:
                yield f"{name} ended with HTTP {reply.status}. Without the cache it is answered."
            return
        if step["must_miss"] and reply.cached:
            yield f"{name} should have missed the cache, and had {reply.cached} tokens cached."
        if step["must_hit"] and reply.cached == 0:
            yield f"{name} repeats an earlier prompt, and had nothing cached."
        if "degeneration" in checks and LOOP.search(text):
            yield f"{name} collapsed into a loop."
        if "tools" in step["body"] and MARKUP.search(reply.texts.get("content", "")):
            yield f"{name} has a tool call's markup in its text."
        for planted in self.case["planted"]:
            if planted in text and json.dumps(planted)[1:-1] not in json.dumps(step["body"]):
                yield f"{name} says {planted!r}, which is only in another request's prompt."
        if reference and reply is not reference:
            self.compared += 1
            yield from self._differences(name, reply, reference)

    @staticmethod
    def _reference(repeats: list[tuple[dict[str, Any], Reply]]) -> Reply | None:
        """Of one request's replies, the one that used no cache."""
        answered = [(step, reply) for step, reply in repeats if reply.status == 200]
        made_cold = [reply for step, reply in answered if step["cold"] and not reply.cached]
        missed = [reply for _, reply in answered if reply.cached == 0]
        return next(iter(made_cold or missed), None)

    def _differences(self, name: str, reply: Reply, reference: Reply) -> Iterator[str]:
        (moved, parted), limit = reply.moved_from(reference), self.case["largest_healthy_move"]
        if moved is not None and moved > limit:
            yield f"{name}'s logprobs moved {moved:.3f} nats from the cold ones; the limit is {limit:.3f}."
        # Arithmetic alone may tip a near tie, and then the texts differ on a healthy server too.
        elif reply.texts != reference.texts and not parted:
            yield f"{name}'s reply differs from the reply that the same request got without the cache."
        scored = zip(reply.prompt_logprobs, reference.prompt_logprobs)  # noqa: B905
        if any(abs(ours - theirs) > max(1.0, limit) for ours, theirs in scored):
            yield f"{name}'s prompt logprobs differ from the cold ones."


def check(case: dict[str, Any], url: str, rounds: int) -> int:
    server = Server(case, url)
    judge = Judge(case, server)
    if (greeted := server.greet()).status != 200:
        raise CannotTell(f"the server {trouble(greeted)}")
    for round_number in range(1, rounds + 1):
        replies = server.play_round(mark_of_round(round_number, case["checks"]))
        if found := judge.faults(replies):
            for step, reply in zip(case["steps"], replies):  # noqa: B905
                what = f"HTTP {reply.status}, {reply.cached} cached: {reply.texts!a}" if "body" in step else "flush"
                print(f"Step {step['number']}: {what}")
            print(*found, f"The fault showed in round {round_number}.", sep="\n")
            return PRESENT
    if judge.hangs:
        raise CannotTell("a step hung, but only once")
    if case["compares"] and not judge.compared:
        raise CannotTell("no reply came without the cache, so there was nothing to compare with")
    print(f"The fault didn't show in {rounds} rounds.")
    return ABSENT


def main(case: dict[str, Any]) -> int:
    url, rounds = "".join(sys.argv[1:2]), "".join(sys.argv[2:3]) or str(case["rounds"])
    if len(sys.argv) > 3 or not url.startswith(("http://", "https://")) or not rounds.isdecimal() or not int(rounds):
        print(__doc__, file=sys.stderr)
        return UNKNOWN
    try:
        return check(case, url, int(rounds))
    except Exception as error:  # Python would exit 1, which here means that the fault is there.
        print(f"Could not tell: {error}.", file=sys.stderr)
        return UNKNOWN
