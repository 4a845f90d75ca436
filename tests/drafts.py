"""Builds bundles by hand, so that a test can break exactly one thing."""

import base64
import json
import tempfile
from pathlib import Path

import receipt
from receipt.auditors.claims.tables import generations
from receipt.schemas.validation import violation
from receipt.seal.signing import throwaway_key
from receipt.seal.writer import SCRATCH, sign_manifest, write_manifest, write_records

CHAT = "/v1/chat/completions"
PROMPT = "Tell me about the old mill by the river, and who lived there. " * 4
ANSWER = "The mill stood by the river."
KEY = throwaway_key()


def sse(*events, done=True):
    return "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events) + "data: [DONE]\n\n" * done


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def usage(cached=0, prompt=1000, completion=7):
    details = {} if cached is None else {"prompt_tokens_details": {"cached_tokens": cached}}
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": completion, **details}}


def whole(text=ANSWER, cached=0, prompt=1000, completion=7, finish="stop", choice=None, **message):
    first = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    return {"choices": [first | (choice or {})], **usage(cached, prompt, completion)}


def scored(*steps, cached=0):
    """A reply from (token, logprob, {rival: logprob}) steps."""
    content = [
        {
            "token": token,
            "logprob": logprob,
            "top_logprobs": [{"token": name, "logprob": value} for name, value in {token: logprob, **rivals}.items()],
        }
        for token, logprob, rivals in steps
    ]
    text = "".join(step[0] for step in steps)
    return whole(text, cached, completion=len(steps), choice={"logprobs": {"content": content}})


class Draft:
    def __init__(self, engine=None):
        self.now = 0.0
        self.exchanges, self.events, self.servers, self.pins, self.files = [], [], [], [], {}
        self.run = {
            "command": ["./suite.sh"],
            "started_at": "2026-01-01T00:00:00Z",
            "exit_status": 0,
            "state": "complete",
        }
        self.predicate = {"capture": {}, "redacted": {}, "unavailable": [], "environment": {}}
        self._scratch = tempfile.TemporaryDirectory()
        self.server(engine)

    def tick(self, seconds=0.01):
        self.now = round(self.now + seconds, 6)
        return self.now

    def event(self, type, **fields):
        self.events.append({"type": type, "t_s": self.tick(), **fields})

    def server(self, engine=None, binary="b", model="c", command=("engine",)):
        number = len(self.servers) + 1
        record = {"id": number, "address": "127.0.0.1:8080", "pid": 100 + number, "start_s": self.now, "end_s": None}
        self.servers.append(record | {"engine": engine, "command": list(command), "logs": []})
        self.event("server_start", server=number, **({"executable_sha256": binary * 64} if binary else {}))
        for kind, name, digit in (("executable", "/opt/engine", binary), ("model", "/opt/model.gguf", model)):
            self.pins += [{"kind": kind, "name": name, "sha256": digit * 64, "server": number}] if digit else []
        return self

    def mark(self, mode=None, role=None, workload=None):
        self.event(
            "mark", **{key: value for key, value in {"mode": mode, "role": role, "workload": workload}.items() if value}
        )
        return self

    def off(self):
        return self.mark("off", "reference")

    def on(self):
        return self.mark("on")

    def log(self, text, name="logs/server.log", after_s=None):
        self.files[name] = self.files.get(name, b"") + text.encode()
        self.servers[-1]["logs"] = [name]
        self.event("log", file=name, end=len(self.files[name]), after_s=self.now if after_s is None else after_s)

    def scrape(self, **counters):
        body = "".join(f"{name.replace('__', ':')} {value}\n" for name, value in counters.items())
        self.event(
            "scrape",
            server=len(self.servers),
            kind="metrics",
            path="/metrics",
            start_s=self.tick(),
            status=200,
            body=body,
        )

    def step(self, name="unit", status=0, expect=0, observations=None, junit=None):
        results = {}
        if observations is not None:
            results["observations"] = f"files/{name}.json"
            self.files[results["observations"]] = json.dumps(observations).encode()
        if junit is not None:
            results["junit"] = [f"files/{name}.xml"]
            self.files[results["junit"][0]] = junit.encode()
        self.event(
            "step",
            name=name,
            command=["make", name],
            start_s=self.now,
            exit_status=status,
            expect_exit=expect,
            **results,
        )

    def exchange(
        self,
        path,
        request,
        reply,
        *,
        status=200,
        ended_by="complete",
        wall=0.1,
        start=None,
        headers=(),
        reply_headers=(),
        method="POST",
    ):
        """`reply` is an object, text, bytes, or a list of (seconds since the start, text) reads."""
        reply = json.dumps(reply) if isinstance(reply, dict) else reply
        reads = reply if isinstance(reply, list) else [(wall, reply)] * bool(reply)
        parts = [part if isinstance(part, bytes) else part.encode() for _, part in reads]
        times = [round(seconds * 1e6) for seconds, _ in reads]
        start = self.tick() if start is None else start
        end = round(start + (reads[-1][0] if reads else wall), 6)
        self.now = max(self.now, end)
        response = {
            "status": status,
            "headers": [list(header) for header in reply_headers],
            "read_bytes": [len(part) for part in parts],
            "read_us": [later - earlier for earlier, later in zip([0, *times], times, strict=False)],
        }
        try:
            response["body"] = b"".join(parts).decode()
        except UnicodeDecodeError:
            response |= {"body": base64.b64encode(b"".join(parts)).decode(), "base64": True}
        body = request if isinstance(request, str) else json.dumps(request)
        self.exchanges.append(
            {
                "id": len(self.exchanges) + 1,
                "address": "127.0.0.1:8080",
                "server": None if ended_by == "refused" else len(self.servers),
                "way": "proxy",
                "start_s": start,
                "end_s": end,
                "ended_by": ended_by,
                "request": {"method": method, "target": path, "headers": [list(h) for h in headers], "body": body},
                "response": response if status else None,
            }
        )
        return len(self.exchanges)

    def ask(self, reply=None, prompt=PROMPT, *, cached=0, expect=None, fields=None, labels=None, **options):
        request = {"model": "m", "messages": [{"role": "user", "content": prompt}], "temperature": 0, **(fields or {})}
        labels = (labels or {}) | ({"Expect": expect} if expect else {})
        headers = [(f"X-Receipt-{name}", str(value)) for name, value in labels.items()]
        return self.exchange(
            CHAT, request, whole(cached=cached) if reply is None else reply, headers=headers, **options
        )

    def pair(self, reference=None, candidate=None, **options):
        """One request, in a reference mode and then in a candidate mode."""
        self.off().ask(reference, **options)
        self.on().ask(candidate, cached=999, **options)
        return self

    def write(self, folder=None, policy=None, key=KEY, edit=lambda predicate: None):
        folder = Path(folder or tempfile.mkdtemp(dir=self._scratch.name))
        folder.mkdir(exist_ok=True)
        for name, data in (self.files | ({} if policy is None else {"policy.toml": policy.encode()})).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(data)
        counts = {
            "exchanges": write_records(folder / "exchanges.jsonl.zst", self.exchanges, SCRATCH).records,
            "events": write_records(folder / "events.jsonl.zst", self.events, SCRATCH).records,
        }
        run = {"duration_s": self.now + 1, **self.run}
        predicate = {
            "format": 1,
            "recorder": "0",
            "run": run,
            "counts": counts,
            "servers": self.servers,
            "pins": self.pins,
        }
        predicate = json.loads(json.dumps(predicate | self.predicate))
        edit(predicate)
        write_manifest(folder, predicate)
        sign_manifest(folder, key)
        return folder

    def audit(self, policy=None, **options):
        result = receipt.audit(self.write(policy=policy), **options)
        assert violation("result", result.to_json()) is None
        return result

    def rows(self):
        return rows(self.audit())


def rows(audit):
    assert audit.case, audit.findings
    return list(generations(audit.case))


def found(audit):
    """The verdict's reasons, as `level:check`."""
    return sorted({f"{finding.level}:{finding.check}" for finding in audit.findings})


def rules(audit):
    """The ids of the rules that apply, in alphabetical order."""
    return sorted({finding.rule for finding in audit.findings})


def finding(audit, check):
    return next(finding for finding in audit.findings if finding.check == check)


def claim(query, name="it", **bounds):
    return f"[[claim]]\nname = '{name}'\nvalue = '''{query} '''\n" + "".join(
        f"{k} = {json.dumps(v)}\n" for k, v in bounds.items()
    )
