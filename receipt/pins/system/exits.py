"""How a process that is not our child ended.

Linux 6.15 and later keep the status for whoever holds the process's descriptor, and macOS sends it to a kqueue. Older
Linux shows it only until the parent has collected it, so there it is often unknown.
"""

from __future__ import annotations

import fcntl
import os
import select
import struct
import sys
from collections.abc import Collection
from contextlib import suppress

from receipt.pins.system.processes import START_TICKS, STATE, THREADS, stat_fields

WAIT_STATUS = 49  # its place in /proc/PID/stat, counted as in `processes`
# From linux/pidfd.h. The structure opens with a mask of what is asked for, and ends with the status.
PIDFD_GET_INFO, PIDFD_INFO_EXIT, PIDFD_INFO = 0xC040FF0B, 1 << 3, struct.Struct("=Q52xi")
NOTE_EXITSTATUS = 0x04000000  # from sys/event.h on macOS


class ExitWatch:
    """Make this while the process still runs."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._started = stat_fields(pid)[START_TICKS : START_TICKS + 1]
        self.descriptor: int | None = None
        with suppress(OSError, AttributeError):  # the process has gone, or the system is too old
            if sys.platform == "darwin":
                self._queue = select.kqueue()
                wanted = select.KQ_NOTE_EXIT | NOTE_EXITSTATUS
                self._queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, wanted)], 0)
                self.descriptor = os.dup(self._queue.fileno())
            else:
                self.descriptor = os.pidfd_open(pid)

    def is_gone(self) -> bool:
        """For a system that gave no descriptor."""
        fields = stat_fields(self.pid)
        return not fields or (fields[STATE] == "Z" and fields[THREADS] == "1")

    def finish(self) -> int | None:
        """The status as a shell gives it, or None if the process still runs or the system doesn't tell."""
        status = self._wait_status()
        if self.descriptor is not None:
            os.close(self.descriptor)
        if status is None:
            return None
        return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)

    def _wait_status(self) -> int | None:
        fields = stat_fields(self.pid)
        if len(fields) > WAIT_STATUS and fields[STATE] == "Z" and [fields[START_TICKS]] == self._started:
            return int(fields[WAIT_STATUS])
        if self.descriptor is None:
            return None
        with suppress(OSError):
            if sys.platform == "darwin":
                return next((event.data & 0xFFFF for event in self._queue.control(None, 1, 0)), None)
            answer = fcntl.ioctl(self.descriptor, PIDFD_GET_INFO, PIDFD_INFO.pack(PIDFD_INFO_EXIT, 0))
            mask, status = PIDFD_INFO.unpack(answer)
            return int(status) if mask & PIDFD_INFO_EXIT else None
        return None


def ended(watches: Collection[ExitWatch], wait_s: float = 0) -> list[ExitWatch]:
    """Those whose processes have ended. One call asks about all, because an engine may have hundreds of workers."""
    waiting = select.poll()
    for watch in watches:
        if watch.descriptor is not None:
            waiting.register(watch.descriptor, select.POLLIN)
    ready = dict(waiting.poll(1000 * wait_s))
    return [watch for watch in watches if (watch.is_gone() if watch.descriptor is None else watch.descriptor in ready)]
