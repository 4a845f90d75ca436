"""The simulator in this process, with no sockets and no delays."""

import json
import sys
from contextlib import contextmanager

import httpx

from receipt.send.target import Target
from tests.support import ROOT

sys.path.append(str(ROOT / "examples" / "simulator"))

from faults import Fault
from routes import Routes
from settings import read_settings

FAULTS = [fault.value for fault in Fault]


@contextmanager
def client_may_leave():
    try:
        yield
    except ConnectionAbortedError:
        raise httpx.ReadError("the client hung up") from None


class Events(httpx.SyncByteStream):
    def __init__(self, events):
        self._events = events

    def __iter__(self):
        with client_may_leave():
            yield from (event.encode() for event in self._events)

    def close(self):
        self._events.close()


class Simulator(httpx.BaseTransport):
    """Takes the simulator's command-line options."""

    def __init__(self, *options):
        self.routes = Routes(read_settings([str(option) for option in options], prefill_us=0, decode_ms=0))

    def chat(self, request):
        """The reply to a request that isn't streamed."""
        body, status = self.routes.answer("POST", "/v1/chat/completions", json.dumps(request).encode())
        assert status == 200, body
        return body

    def target(self):
        return Target("http://127.0.0.1:1", None, None, 60, transport=self)

    def handle_request(self, request):
        if line := request.extensions.get("line"):
            line.trace("send_request_body.complete", {})  # which starts the timer of a request that will be dropped
        with client_may_leave():
            asked = request.method, request.url.path, request.read()
            body, status = self.routes.answer(*asked, client_left=lambda: bool(line and line.hung_up))
        if isinstance(body, dict):
            return httpx.Response(status, json=body)
        if isinstance(body, str):
            return httpx.Response(status, text=body)
        return httpx.Response(status, headers={"Content-Type": "text/event-stream"}, stream=Events(body))
