"""Leads a Python process's connections into the relay. Standard library only, for Python 3.8 and later."""

from __future__ import annotations

import os
import socket
import sys
import weakref

TYPE_CHECKING = False  # importing typing would slow the start of every interpreter in the suite
if TYPE_CHECKING:
    from typing import Any

THIS_MACHINE = ("", "localhost", "::1", "::", "0.0.0.0")
RELAY_WAIT_S = 5.0

_connect, _connect_ex, _getpeername = socket.socket.connect, socket.socket.connect_ex, socket.socket.getpeername
_intended: weakref.WeakKeyDictionary[socket.socket, Any] = weakref.WeakKeyDictionary()


class Hook:
    def __init__(self, settings: str) -> None:
        self._credentials, port, *self._upstreams = settings.split()
        self._proxy_port = int(port)

    def _wants(self, sock: socket.socket, address: Any) -> bool:
        if sock.family not in (socket.AF_INET, socket.AF_INET6) or sock.type != socket.SOCK_STREAM:
            return False
        if not (isinstance(address, tuple) and len(address) > 1 and isinstance(address[0], str)):
            return False
        host, port = address[:2]
        if host in THIS_MACHINE or host.startswith("127."):
            return isinstance(port, int) and 0 < port < 65536 and port != self._proxy_port
        return _authority(host, port) in self._upstreams

    def _ask(self, sock: socket.socket, host: str, port: int) -> int:
        """A port that leads to the server, a negative errno, or 0 to connect directly."""
        method = "HOOK" if sock.family == socket.AF_INET else "HOOK-SIX"
        head = f"{method} {_authority(host, port)} HTTP/1.1\r\nProxy-Authorization: Basic {self._credentials}\r\n\r\n"
        try:
            with socket.socket() as relay:
                relay.settimeout(RELAY_WAIT_S)
                _connect(relay, ("127.0.0.1", self._proxy_port))
                relay.sendall(head.encode())
                return int(relay.recv(16))
        except (OSError, ValueError):
            return 0

    def redirect(self, sock: socket.socket, address: Any) -> tuple[int, Any]:
        """Returns an errno if the connection is refused, or else 0 and the address to connect to."""
        if sock in _intended or not self._wants(sock, address):
            return 0, _intended[sock][0] if sock in _intended else address
        local, rest = ("127.0.0.1", ()) if sock.family == socket.AF_INET else ("::1", (0, 0))
        host = local if address[0] in THIS_MACHINE else address[0]
        port = self._ask(sock, host, address[1])
        if port <= 0:
            return -port, address
        _intended[sock] = (local, port), (host, address[1], *rest)
        return 0, (local, port)


class ProxyBypass:
    """Makes urllib, and through it requests and httpx, skip the proxy for this machine and use the hook instead.

    The hook can refuse a closed port just as the system would, and the proxy can't. Importing urllib is slow, so this
    is an import finder that acts only if the program imports urllib itself.
    """

    def __init__(self, hosts: list[str]) -> None:
        self._hosts = hosts

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "urllib.request":
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec and hasattr(spec.loader, "path"):  # this loader serves only this file, so it is safe to change
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._load(load, module)
        return spec

    def _load(self, load: Any, module: Any) -> None:
        load(module)
        original = module.getproxies_environment

        def getproxies_environment() -> Any:
            proxies = original()
            if (
                "http" in proxies and "uvloop" not in sys.modules
            ):  # uvloop connects without the hook, so it needs the proxy
                proxies["no"] = ",".join(filter(None, [proxies.get("no"), *self._hosts]))
            return proxies

        if module.getproxies is original:
            module.getproxies = getproxies_environment
        module.getproxies_environment = getproxies_environment


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def install() -> None:
    hook = Hook(os.environ["RECEIPT_HOOK"])
    sys.meta_path.insert(0, ProxyBypass(["localhost", "127.0.0.1", "::1"]))

    def connect(sock: socket.socket, address: Any) -> None:
        error, address = hook.redirect(sock, address)
        if error:
            raise OSError(error, os.strerror(error))
        _connect(sock, address)

    def connect_ex(sock: socket.socket, address: Any) -> int:
        error, address = hook.redirect(sock, address)
        return error or _connect_ex(sock, address)

    def getpeername(sock: socket.socket) -> Any:
        peer = _getpeername(sock)
        return _intended[sock][1] if sock in _intended else peer

    for method in (connect, connect_ex, getpeername):
        setattr(socket.socket, method.__name__, method)
