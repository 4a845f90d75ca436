"""The simulator in this process, with a server around it that can hang, die or turn requests away."""

import json
import time
from types import SimpleNamespace

import httpx

from receipt.send import watchdog
from tests.servers import Scripted, reply
from tests.simulated import Simulator

HANGING = []


def until_hung_up(request, data=b""):
    line = request.extensions["line"]
    line.trace("send_request_body.complete", {})
    HANGING.append(request)
    try:
        while not line.hung_up:
            time.sleep(0.01)
            yield data
    finally:
        HANGING.remove(request)
    raise httpx.ReadError("the client hung up")


def be_impatient(monkeypatch):
    """Only a request that really hangs is given up, however busy the machine is, and that at once."""
    monkeypatch.setattr(watchdog, "LEAST_PATIENCE_S", 0.05)
    monkeypatch.setattr(watchdog, "POLL_S", 0.02)
    monkeypatch.setattr(watchdog.Watchdog, "_cost_s", lambda self, request: 0 if HANGING else 1000)


class Failing(Simulator):
    """From the first generation whose body `when` accepts, it is in that `state`: a name below, or an HTTP status."""

    def __init__(self, state, when, *options, lasts=True):
        super().__init__(*options)
        self._options, self._state, self._when, self._lasts = options, state, when, lasts
        self.broken, self.bodies, self.paths = False, [], []

    def restart(self):
        super().__init__(*self._options)
        self.broken, self.bodies = False, []

    def handle_request(self, request):
        self.paths.append(request.url.path)
        generates = "line" in request.extensions
        if generates:
            self.bodies.append(json.loads(request.read()))
            self.broken = (self.broken and self._lasts) or self._when(self.bodies)
        if self.broken and self._state == "dead":
            raise httpx.ConnectError("Connection refused")
        if not (self.broken and generates):
            return super().handle_request(request)
        if self._state == "stuck":
            list(until_hung_up(request))
        if self._state == "pinging":
            return httpx.Response(200, content=until_hung_up(request, b": ping\n\n"))
        return httpx.Response(self._state, json={"error": {"message": "no"}})


def after(number):
    return lambda bodies: len(bodies) > number


def never(bodies):
    return False


def over_http(server):
    """The same server on a loopback port, for a script to reach. It can't hang there."""

    def answer(asked):
        line = {"line": SimpleNamespace(hung_up=False, trace=lambda *_: None)} if "/completions" in asked.target else {}
        request = httpx.Request(asked.method, f"http://127.0.0.1{asked.target}", content=asked.body, extensions=line)
        try:
            response = server.handle_request(request)
        except httpx.HTTPError:
            return asked.close()
        return asked.send(reply(response.read(), response.status_code))

    return Scripted(answer)
