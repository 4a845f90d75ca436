"""The server that is being sent to: what it is, and how to make it answer cold."""

import re
import secrets
import ssl
import time
from contextlib import suppress
from functools import cache
from typing import Any

import httpx

from receipt.capture.addresses import api_root, parse_url
from receipt.schemas import PROBE_AGENT
from receipt.schemas.engines import recognise
from receipt.schemas.errors import ReceiptError

FLUSH_TRIES, FLUSH_WAIT_S = 10, 0.5
NO_TIMEOUT_S = 1e6  # for a job that has a deadline of its own
SIDE_TIMEOUT_S = 120  # for whatever isn't a generation
NOT_OFFERED = (403, 404, 405, 501)


class SendError(ReceiptError):
    """Nothing useful can be sent to the server."""

    exit_code = 1


class NoVerdict(SendError):
    """Nothing that could be sent to this server would prove anything."""


class ServerLost(SendError):
    """The server has died, is stuck, or turns every request away."""


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the authorities takes a tenth of a second, and `compare` makes a client for every start of a server."""
    return httpx.create_ssl_context()


class Target:
    def __init__(
        self,
        url: str,
        api_key: str | None,
        model: str | None,
        timeout_s: float,
        transport: httpx.BaseTransport | None = None,
        may_flush: bool = True,
    ) -> None:
        """`timeout_s` is the longest wait for any bytes of a generation."""
        self.timeout_s, self.transport, self.may_flush = timeout_s, transport, may_flush
        self._can_flush = may_flush
        parse_url(url)
        if api_key and not re.fullmatch(r"[!-~]+", api_key):
            raise ReceiptError("The API key holds a space or a character that no header can.", "Export it again.")
        if odd := next((text for text in (url, model or "") if not text.isprintable()), None):
            raise ReceiptError(f"{odd!r} isn't plain text.", "Check the URL and --model.")
        credentials = {"Authorization": f"Bearer {api_key}", "x-api-key": api_key} if api_key else {}
        # A new connection each time: llama-server closes kept-alive ones without saying so.
        self.http = httpx.Client(
            base_url=api_root(url),
            headers={"User-Agent": PROBE_AGENT} | credentials,
            timeout=min(timeout_s, SIDE_TIMEOUT_S),
            transport=transport,
            verify=tls_context(),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
        self.base_path = self.http.base_url.path.rstrip("/")
        try:
            listing = self.http.get("/v1/models")
        except httpx.HTTPError as error:
            raise SendError(f"Can't reach {url}: {error or type(error).__name__}.", "Is the server running?") from None
        if listing.status_code in (401, 403):
            raise SendError(
                f"{url} wants an API key.", "Export it as OPENAI_API_KEY, or name its variable with --api-key-env."
            )
        self.engine = recognise(server_header=listing.headers.get("server", ""), reply=listing.text)
        self.listed: list[dict[str, Any]] = []
        with suppress(ValueError, LookupError, TypeError):
            self.listed = [entry for entry in listing.json()["data"] if isinstance(entry["id"], str)]
        first_listed = next((entry["id"] for entry in self.listed), "default")
        self.model: str = model or self.engine.default_model or first_listed
        # mlx-lm lists every model that was ever downloaded. Asking for the first would load it in place of the model
        # that the server was started with.
        self.may_list_downloads = not model and listing.is_success and "owned_by" not in listing.text

    def post_json(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """The JSON object that the route answers with, or an empty one if there is no such route."""
        with suppress(httpx.HTTPError, ValueError):
            reply = self.http.post(path, json=body)
            if reply.is_success and isinstance(answer := reply.json(), dict):
                return answer
        return {}

    def tokenize(self, chat: dict[str, Any]) -> list[int]:
        """The token IDs of a chat request's prompt. Empty if the server has no route that gives them."""
        if not self.engine.tokenize_route:
            return []
        if self.engine.template_route and (prompt := self.post_json(self.engine.template_route, chat).get("prompt")):
            chat = {"content": prompt, "add_special": True, "parse_special": True}
        tokens = self.post_json(self.engine.tokenize_route, chat).get("tokens")
        return tokens if isinstance(tokens, list) else []

    def flush(self, model: str | None = None) -> bool:
        """Empty the server's cache, asking again while it is busy. Returns False if the server has no flush."""
        flush = self.engine.flush
        if not (flush and self._can_flush):
            return False
        body = {"model": model or self.model, **flush.body} if flush.body else {}
        route = f"{flush.path}?{flush.every_tier}" if flush.every_tier else flush.path
        if flush.other_tier_path:
            self.post_json(flush.other_tier_path, {})  # it is refused where the server has no such tier
        for _ in range(FLUSH_TRIES):
            try:
                reply = self.http.request(flush.methods[0], route, json=body)
            except httpx.HTTPError as error:
                raise SendError(
                    f"The flush got no answer: {error or type(error).__name__}.", "See the server's log."
                ) from None
            if flush.succeeded(reply.status_code, reply.text):
                time.sleep(flush.settle_s)
                return True
            if reply.status_code in NOT_OFFERED:
                self._can_flush = False
                return False
            time.sleep(FLUSH_WAIT_S)
        raise SendError(f"The server won't flush: {reply.status_code} {reply.text[:200]}", "Is someone else using it?")

    @property
    def has_whole_flush(self) -> bool:
        """Whether there is a flush that empties all of the cache, and it may be used."""
        return bool(self._can_flush and self.engine.flush and self.engine.flush.whole)

    def can_be_cold(self, path: str) -> bool:
        """Whether the engine has a switch, a salt or a flush for requests on this route."""
        return bool(self.cold_switch(path) or self.engine.displaced_by) or self.has_whole_flush

    def cold_switch(self, path: str) -> dict[str, Any]:
        """Request fields that keep one request from the cache; empty if the engine has none."""
        engine = self.engine
        if path.partition("?")[0].endswith(tuple(engine.cold_request_ignored_on)):
            return {}
        return engine.cold_request or ({engine.salt_field: secrets.token_hex(8)} if engine.salt_field else {})
