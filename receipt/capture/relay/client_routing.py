"""Starts the relay, and works out the variables that lead a suite into it."""

import json
import os
import queue
import secrets
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from receipt.capture.addresses import base_urls, is_loopback, parse_url
from receipt.capture.child import HOOKED_PROGRAMS
from receipt.capture.relay.loop import listen
from receipt.capture.relay.routes import PROXY_USER, basic
from receipt.journal.folder import Journal, RecorderError
from receipt.journal.frames import Tally
from receipt.schemas.errors import ReceiptError

Changes = dict[str, str | None]  # None unsets a variable


class Relay:
    def __init__(self, upstreams: Sequence[str], ports: Sequence[int]) -> None:
        """Opens the ports at once, so that a busy one is reported before anything has been written."""
        self.token = secrets.token_hex(16)
        self.tally = Tally()
        self._upstreams = upstreams
        self._opened: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._aliases = {alias: url for url in upstreams for alias in _aliases(url)}
        self._listeners: list[tuple[socket.socket, str, str | None]] = []
        for port, url in zip(ports, upstreams, strict=False):
            try:
                self._listeners.append((listen(port), "listen", url))
            except OSError as error:
                reason = os.strerror(error.errno or 0)
                raise ReceiptError(f"Can't listen on port {port}: {reason}.", "Give --listen a free port.") from None
        self._listeners[:0] = [(listen(), "proxy", None), *((listen(), "base_url", url) for url in upstreams[:1])]
        self._ports: list[int] = [sock.getsockname()[1] for sock, _, _ in self._listeners]

    def start(self, journal: Journal, hear: Callable[..., None]) -> None:
        proxy = _user_proxy(os.environ)
        usable = proxy if proxy and proxy.startswith("http://") else None
        settings = {
            "origin_ns": journal.origin_ns,
            "journal": str(journal.traffic),
            "routes": {"token": self.token, "upstreams": self._aliases, "user_proxy": usable},
            "listeners": [(sock.fileno(), way, url) for sock, way, url in self._listeners],
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "receipt.capture.relay"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[journal.lock, *(sock.fileno() for sock, _, _ in self._listeners)],
            start_new_session=True,  # Ctrl-C is for the suite, whose last requests still need us
            env=os.environ | {"RECEIPT_HOOK": "off"},
        )
        for sock, _, _ in self._listeners:
            sock.close()
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(json.dumps(settings).encode() + b"\n")
        self._process.stdin.flush()
        if not self._process.stdout.readline():
            raise RecorderError("The relay didn't start.", "Its error is above. Reinstalling receipt may help.")
        self._reader = threading.Thread(target=self._read, args=(self._process.stdout, hear), daemon=True)
        self._reader.start()

    def _read(self, lines: Any, hear: Callable[..., None]) -> None:
        for what, *details in map(json.loads, lines):
            if what == "listening":
                self._opened.put(*details)
            elif what == "tally":
                self.tally = Tally(**details[0])
            else:
                hear(what, *details)

    def add_upstream(self, url: str) -> Changes:
        """Open a port that leads to a server which the suite names during the run, and return its base URLs."""
        assert self._process.stdin
        self._process.stdin.write(url.encode() + b"\n")
        self._process.stdin.flush()
        return _through(self._opened.get(timeout=30), url)

    def stop(self) -> bool:
        """Stop the relay, and return whether it ran to the end and journaled everything."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        status = self._process.wait()
        self._reader.join()
        return status == 0

    def variables(self, journal: Journal, hook_folder: Path | None) -> Changes:
        changes = self._proxy_variables(journal)
        if self._upstreams:
            changes |= _through(self._ports[1], self._upstreams[0])
        if hook_folder:
            folder = shutil.copytree(Path(__file__).with_name("hook"), hook_folder)
            credentials = basic(PROXY_USER, self.token).decode()
            changes["RECEIPT_HOOK"] = " ".join([credentials, str(self._ports[0]), *self._aliases])
            changes["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
            changes |= _curl_hook(Path(folder))
        return changes

    def _proxy_variables(self, journal: Journal) -> Changes:
        proxy = _user_proxy(os.environ)
        if proxy and not proxy.startswith("http://"):
            why = "the user's own proxy isn't plain HTTP, so the relay can't pass other traffic on to it"
            journal.unavailable("traffic of clients that only follow proxy variables", why)
            return {}
        ours = f"http://{PROXY_USER}:{self.token}@127.0.0.1:{self._ports[0]}"
        changes: Changes = dict.fromkeys(("http_proxy", "HTTP_PROXY"), ours)
        changes["NODE_USE_ENV_PROXY"] = "1"
        engines = {parse_url(url).host for url in self._upstreams if url.startswith("http://")}
        exempt = _exempt(os.environ)
        kept = [entry for entry in exempt if entry != "*" and not _names_engine(entry, engines)]
        changes |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(kept) or None)
        if "*" in exempt:  # `no_proxy=*` kept these from being used, and we have just removed it
            changes |= dict.fromkeys(("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"))
        elif proxy and kept != exempt and proxy == _user_proxy(os.environ, "https"):
            # Loopback is no longer in no_proxy, so only the relay can keep local HTTPS away from the user's proxy.
            changes |= dict.fromkeys(("https_proxy", "HTTPS_PROXY"), ours)
        return changes


def _curl_hook(folder: Path) -> Changes:
    bash = shutil.which("bash")
    if not (bash and " " not in bash and shutil.which("curl") and "PATH" in os.environ):
        return {}
    (program := folder / HOOKED_PROGRAMS / "curl").parent.mkdir()
    program.write_text(f"#!{bash} -p\n{(folder / 'curl.sh').read_text()}")  # -p keeps BASH_ENV from being run
    program.chmod(0o700)
    return {"PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}


def _through(port: int, url: str) -> Changes:
    parts = urlsplit(url)
    credentials = parts.netloc[: parts.netloc.rfind("@") + 1]
    return dict(base_urls(f"http://{credentials}127.0.0.1:{port}{parts.path}"))


def _aliases(url: str) -> set[str]:
    """Every host:port for this URL. A proxy request names the host, but the hook sees only its IP addresses."""
    destination = parse_url(url)
    aliases = {destination.address}
    if not is_loopback(destination.host):
        with suppress(OSError, UnicodeError):
            found = socket.getaddrinfo(destination.host, destination.port, type=socket.SOCK_STREAM)
            aliases |= {destination._replace(host=str(row[4][0])).address for row in found}
    return aliases


def _exempt(environment: Mapping[str, str]) -> list[str]:
    return (environment.get("no_proxy") or environment.get("NO_PROXY") or "").replace(",", " ").split()


def _user_proxy(environment: Mapping[str, str], scheme: str = "http") -> str | None:
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    proxy = next(filter(None, map(environment.get, names)), None)
    if not proxy or "*" in _exempt(environment):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _names_engine(entry: str, engines: set[str]) -> bool:
    host = entry.partition("/")[0].lstrip("*.").lower()
    if host.count(":") == 1 or "]:" in host:
        host = host.rpartition(":")[0]
    host = host.strip("[]")
    return is_loopback(host) or host.startswith("127.") or host in engines
