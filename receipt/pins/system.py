"""The one seam between Linux and macOS. What a system can't tell comes back empty, never as an error."""

from __future__ import annotations

import os
import re
import resource
import socket
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

LINUX = sys.platform == "linux"


class Process(NamedTuple):
    pid: int
    command: list[str]
    executable: str
    cwd: str
    environment: dict[str, str]


class Listener(NamedTuple):
    pid: int
    path: str
    socket: str


class Mapped(NamedTuple):
    name: str
    path: str  # opens the very file that was mapped, even if its name has passed to another
    code: bool


class Output(NamedTuple):
    label: str
    path: str
    key: tuple[int, int]
    appends: bool


def output_of(command: Sequence[str], timeout_s: float = 20, cwd: str | None = None) -> str | None:
    """What a command prints, or None if it is missing, fails or hangs."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_s, cwd=cwd)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else (done.stdout or done.stderr).decode(errors="replace").strip()


def read_text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def _link(path: str) -> str:
    try:
        return re.sub(r" \(deleted\)$", "", os.readlink(path))
    except OSError:
        return ""


def allow_many_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard if LINUX else 10240), hard))


def yield_to_everything() -> None:
    """Let this thread run only on a core that nothing else wants."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(threading.get_native_id(), os.SCHED_IDLE, os.sched_param(0))


def describe(pid: int) -> Process | None:
    if not LINUX:
        import psutil

        with suppress(psutil.Error):
            found = psutil.Process(pid)
            return Process(pid, found.cmdline(), found.exe(), found.cwd(), found.environ())
        return None
    command = read_text(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")
    entries = (entry.partition("=") for entry in read_text(f"/proc/{pid}/environ").split("\0") if entry)
    environment = {name: value for name, _, value in entries}
    executable = _link(f"/proc/{pid}/exe")
    return Process(pid, command, executable, _link(f"/proc/{pid}/cwd"), environment) if executable else None


def running_image(process: Process) -> str:
    return f"/proc/{process.pid}/exe" if LINUX else process.executable


def process_age_s(pid: int) -> float:
    if sys.platform == "linux":
        fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
        return time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK") if fields else 0.0
    # mypy skips a branch only when it is written so
    import psutil

    with suppress(psutil.Error):
        return time.time() - psutil.Process(pid).create_time()
    return 0.0


def age_s(path: str) -> float:
    """How long ago a file was made; 0 where the file system doesn't say."""
    born = output_of(["stat", "-L", *(["-c", "%W"] if LINUX else ["-f", "%B"]), path])
    return time.time() - int(born) - 1 if born and born.isdigit() and int(born) else 0.0


def parents() -> dict[int, int]:
    """Each living process's parent."""
    if not LINUX:
        rows = re.findall(r"(\d+) +(\d+) +[^Z ]", output_of(["ps", "-axo", "pid=,ppid=,stat="]) or "")
        return {int(pid): int(parent) for pid, parent in rows}
    states = {int(pid): read_text(f"/proc/{pid}/stat") for pid in os.listdir("/proc") if pid.isdigit()}
    fields = {pid: state.rpartition(")")[2].split(None, 2) for pid, state in states.items()}
    # A process shows as a zombie once its first thread ends, while the others may still hold its ports and memory.
    return {pid: int(row[1]) for pid, row in fields.items() if row and (row[0] != "Z" or int(row[2].split()[15]) > 1)}


def descendants(pid: int, leave_out: int = 0) -> list[int]:
    family, everyone = [pid], parents()
    for member in family:
        family += [child for child, parent in everyone.items() if parent == member and child != leave_out]
    return family[1:]


def _listening_sockets() -> dict[str, tuple[str, int]]:
    """Each listening socket's address, as the kernel spells it, and its port."""
    found = {}
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError), open(table) as rows:
            for fields in map(str.split, islice(rows, 1, None)):
                if fields[3] != "0A":
                    break  # listeners come first, and the rest can be long
                host, _, port = fields[1].partition(":")
                found[f"socket:[{fields[9]}]"] = host, int(port, 16)
    return found


def _holdings(pid: int, sockets: Container[str]) -> list[Listener]:
    with suppress(OSError):
        paths = [f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")]
        return [Listener(pid, path, target) for path in paths if (target := _link(path)) in sockets]
    return []


def listening_ports(pid: int) -> list[int]:
    if not LINUX:
        listing = output_of(["lsof", "-a", "-nP", "-p", str(pid), "-iTCP", "-sTCP:LISTEN", "-F", "fn"]) or ""
        return sorted({int(file["n"].rpartition(":")[2]) for file in parse_lsof(listing)})
    sockets = _listening_sockets()
    return sorted({sockets[held.socket][1] for held in _holdings(pid, sockets)})


def listener(host: str, port: int) -> Listener | None:
    """The process that listens there; of several that share the socket, the one that forked the others."""
    if not LINUX:
        pids = (output_of(["lsof", "-t", f"-iTCP:{port}", "-sTCP:LISTEN"]) or "").split()
        return Listener(min(map(int, pids)), "", "") if pids else None
    on_port = {name: address for name, (address, number) in _listening_sockets().items() if number == port}
    spelled = f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}" if host[:1].isdigit() else host
    sockets = {name for name, address in on_port.items() if address == spelled} or set(on_port)
    pids = sorted((name for name in os.listdir("/proc") if name.isdigit()), key=int, reverse=True) if sockets else []
    found = next((held for pid in pids for held in _holdings(int(pid), sockets)), None)
    while found:
        parent = read_text(f"/proc/{found.pid}/stat").rpartition(")")[2].split()[1:2]
        if not (held_above := _holdings(int(parent[0]), sockets) if parent else []):
            break
        found = held_above[0]
    return found


def still_listens(found: Listener) -> bool:
    if LINUX:
        return _link(found.path) == found.socket
    try:
        os.kill(found.pid, 0)
    except OSError:
        return False
    return True


def parse_maps(pid: int, maps: str) -> list[Mapped]:
    found: dict[str, Mapped] = {}
    for span, modes, name in re.findall(r"^(\S+) (\S+) \S+ \S+ \d+ +(/.*)$", maps, re.MULTILINE):
        if not name.startswith(("/dev/", "/memfd:", "/SYSV", "/proc/", "/sys/")) and (
            name not in found or "x" in modes
        ):
            live = re.sub(r" \(deleted\)$", "", name)
            path = f"/proc/{pid}/root{name}" if live == name else f"/proc/{pid}/map_files/{span}"
            found[name] = Mapped(live, path, "x" in modes)
    return list(found.values())


def parse_lsof(listing: str) -> list[dict[str, str]]:
    """The files in the output of `lsof -F fatn`, each by its one-letter fields."""
    files = re.split(r"^(?=f)", listing, flags=re.MULTILINE)[1:]
    return [{line[0]: line[1:] for line in file.splitlines() if line} for file in files]


def _lsof(pid: int, descriptors: str) -> list[str]:
    files = parse_lsof(output_of(["lsof", "-a", "-p", str(pid), "-d", descriptors, "-F", "fatn"]) or "")
    return [file["n"] for file in files if file.get("t") == "REG" and "n" in file]


def mapped_files(pid: int) -> list[Mapped]:
    if LINUX:
        return parse_maps(pid, read_text(f"/proc/{pid}/maps"))
    return [Mapped(name, name, name.endswith((".dylib", ".so", ".metallib"))) for name in _lsof(pid, "txt")]


def _written_descriptors(pid: int) -> list[str]:
    """Stdout and stderr; and where either is a pipe, what its readers write to, as in `| sed | tee`."""
    paths = [f"/proc/{pid}/fd/1", f"/proc/{pid}/fd/2"]
    followed: set[str] = set()
    while pipes := {target for target in map(_link, paths) if target.startswith("pipe:")} - followed:
        followed |= pipes
        for reader in (name for name in os.listdir("/proc") if name.isdigit() and _link(f"/proc/{name}/fd/0") in pipes):
            with suppress(OSError):  # a link's own mode says how the file was opened
                paths += [
                    entry.path for entry in os.scandir(f"/proc/{reader}/fd") if os.lstat(entry).st_mode & stat.S_IWUSR
                ]
    return paths


def output_files(pid: int) -> list[Output]:
    """The regular files behind a process's stdout and stderr."""
    outputs = []
    for path in _written_descriptors(pid) if LINUX else _lsof(pid, "1,2"):
        with suppress(OSError):
            status = os.stat(path)
            flags = re.search(r"^flags:\s+(\d+)", read_text(path.replace("/fd/", "/fdinfo/")) if LINUX else "", re.M)
            if stat.S_ISREG(status.st_mode):
                name = _link(path) if LINUX else path
                lasting = name if os.path.exists(name) and os.path.samefile(name, path) else path
                appends = bool(flags and int(flags[1], 8) & os.O_APPEND)
                outputs.append(Output(os.path.basename(name), lasting, (status.st_dev, status.st_ino), appends))
    return outputs


def swapped_bytes(pid: int) -> int | None:
    found = re.search(r"^VmSwap:\s+(\d+) kB", read_text(f"/proc/{pid}/status"), re.MULTILINE)
    return int(found[1]) * 1024 if found else None


def tcp_pairs() -> set[tuple[int, int]] | None:
    """The ports of every connection, ended ones in TIME_WAIT included; None where they can't be listed."""
    if not LINUX:
        return None
    table = read_text("/proc/net/tcp") + read_text("/proc/net/tcp6")
    rows = re.findall(r": \w+:(\w{4}) \w+:(\w{4}) (?!0A|02)", table)  # neither listening nor still connecting
    return {(int(local, 16), int(remote, 16)) for local, remote in rows}
