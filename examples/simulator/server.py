"""A simulator of an inference engine, for faults and speed. It runs no model, and its figures describe no hardware."""

import argparse
import json
import os
import sys
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from apis import MODEL, Anthropic, OpenAI
from cache import CACHES, log
from engine import Engine, Job
from faults import Fault
from tokenizer import render, token_id

APIS: dict[str, type[OpenAI | Anthropic]] = {
    "/v1/chat/completions": OpenAI,
    "/v1/completions": OpenAI,
    "/v1/messages": Anthropic,
}
DEFAULT_REPLY_TOKENS = 24


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    engine: Engine

    def version_string(self) -> str:
        return "receipt-simulator"

    def log_message(self, format: str, *args: Any) -> None: ...

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def _answer(self, body: object, status: int = 200) -> None:
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if isinstance(body, str) else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _refuse(self, status: int, message: str) -> None:
        self._answer({"error": {"message": message}}, status)

    def _admitted(self) -> bool:
        key = os.environ.get("SIMULATOR_API_KEY")
        if key and key != self.headers["x-api-key"] and f"Bearer {key}" != self.headers["Authorization"]:
            self._refuse(401, "wrong API key")
            return False
        return True

    def do_GET(self) -> None:
        pages = {
            "/health": {"status": "ok", "simulator": True},
            "/info": vars(self.engine.settings),
            "/v1/models": {
                "object": "list",
                "data": [{"id": MODEL, "object": "model", "owned_by": "receipt-simulator"}],
            },
            "/metrics": "".join(f"simulator_{name}_total {total}\n" for name, total in self.engine.totals.items()),
        }
        if self._admitted():
            self._answer(pages[self.path]) if self.path in pages else self._refuse(404, "no such route")

    def do_POST(self) -> None:
        body, path = self.rfile.read(int(self.headers["Content-Length"] or 0)), self.path.partition("?")[0]
        if not self._admitted():
            return None
        if path == "/flush_cache":
            with self.engine.lock:
                self.engine.cache.flush()
            return self._answer({"success": True})
        if path not in (*APIS, "/tokenize"):
            return self._refuse(404, "no such route")
        try:
            request = json.loads(body)
            job = Job(render(request), int(request.get("max_tokens") or DEFAULT_REPLY_TOKENS))
            if not job.prompt or job.limit < 1:
                raise ValueError("nothing to do")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return self._refuse(400, f"bad request: {error!r}")
        if path == "/tokenize":
            return self._answer({"tokens": list(map(token_id, job.prompt))})
        return self._generate(APIS[path](request, job), job, bool(request.get("stream")))

    def _generate(self, api: OpenAI | Anthropic, job: Job, stream: bool) -> None:
        if not stream:
            return self._answer(api.whole(list(self.engine.run(job))))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with closing(self.engine.run(job)) as pieces:
            for event in api.stream(pieces):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event.encode()))
        self.wfile.write(b"0\r\n\r\n")
        return None


def main(**defaults: Any) -> None:
    parser = argparse.ArgumentParser(
        "simulator", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--port", type=int, default=8080, help="on 127.0.0.1")
    parser.add_argument("--cache", choices=CACHES, default="prefix", help="the cache's design")
    parser.add_argument(
        "--fault", type=Fault, choices=list(Fault), action="append", default=[], help="a bug to switch on"
    )
    parser.add_argument("--min-tokens", type=int, default=16, help="the shortest prompt that is cached")
    parser.add_argument("--cache-mib", type=int, default=1280, help="the cache's budget, at 16 tokens a MiB")
    parser.add_argument("--entries", type=int, default=32, help="the size of the cache's catalogue")
    parser.add_argument("--slots", type=int, default=4, help="requests at once")
    parser.add_argument("--prefill-us", type=float, default=20, help="simulated time for a prompt token")
    parser.add_argument("--decode-ms", type=float, default=0.5, help="simulated time for a generated token")
    parser.set_defaults(**defaults)
    Handler.engine = Engine(settings := parser.parse_args())
    ThreadingHTTPServer.request_queue_size = 1024
    try:
        server = ThreadingHTTPServer(("127.0.0.1", settings.port), Handler)
    except OSError as error:
        sys.exit(f"simulator: can't listen on port {settings.port}: {error.strerror}. Choose another with --port.")
    log(
        f"not a real engine; port {settings.port}, cache {settings.cache}, faults:"
        f" {', '.join(settings.fault) or 'none'}"
    )
    with suppress(KeyboardInterrupt):
        server.serve_forever()
