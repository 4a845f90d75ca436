"""Runs the search, and hands over only a script that was seen to show the fault."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from receipt.auditors import Audit
from receipt.schemas.wording import counted
from receipt.send.in_memory import InMemoryRun
from receipt.send.settings import Settings
from receipt.send.target import SendError, ServerLost, Target
from receipt.send.watchdog import LEAST_PATIENCE_S
from receipt.shrink.own_server import OwnServer
from receipt.shrink.reproducer import PRESENT, UNKNOWN
from receipt.shrink.script import run_script, script_text
from receipt.shrink.shrinking import Shrinker
from receipt.shrink.trial import FailingCase


class Handover:
    def __init__(
        self, url: str, api_key: str | None, server: str | None, settings: Settings, say: Callable[[str], None]
    ) -> None:
        self._url, self._api_key, self._settings, self._say = url, api_key, settings, say
        self._server = None if server is None else OwnServer(url, server)

    def __enter__(self) -> "Handover":
        return self

    def __exit__(self, *_: object) -> None:
        if self._server:
            self._server.stop()

    def shrink(self, audit: Audit, script: Path) -> FailingCase:
        """The smallest case whose script showed the fault. If none did, the smallest of all, and no script is left."""
        settings, restart = self._settings, self._server.restart if self._server else None
        if restart:
            restart()
        timeout_s = max(settings.seconds, LEAST_PATIENCE_S)
        self.target = Target(self._url, self._api_key, settings.model, timeout_s, InMemoryRun(), settings.may_flush)
        self.shrinker = Shrinker(self.target, settings, self._say, restart)
        found = self.shrinker.found
        try:
            self.shrinker.shrink(audit)
        except KeyboardInterrupt:
            if not found:
                raise
            self._say("keeping the smallest case so far. Press Ctrl-C again to skip the check of its script.")
        except SendError:
            if found:
                self._write(found[-1], script)
                requests = counted(len(found[-1].steps), "step")
                self._say(f"wrote {script} with the smallest case so far, of {requests}. It hasn't been run.")
            raise
        for case in _ever_larger(found):
            self._write(case, script)
            if self._shows_the_fault(script):
                return case
        script.unlink()
        return found[-1]

    def _write(self, case: FailingCase, script: Path) -> None:
        script.write_text(script_text(case, self.target), encoding="utf-8")
        script.chmod(0o755)

    def _shows_the_fault(self, script: Path) -> bool:
        if self._server:
            self._server.restart()
        else:
            with suppress(SendError):  # An empty cache is the nearest that we can get to a fresh start.
                self.target.flush()
        done = run_script(script, self._url, self._api_key)
        if done.returncode == UNKNOWN:
            raise ServerLost(
                f"{script} is written, but running it proved nothing. {done.stderr.strip()}", "See its log."
            )
        if done.returncode == PRESENT and self._server:
            self._say("the script showed the fault on a freshly started server.")
        elif done.returncode == PRESENT:
            self._say("the script showed the fault on the running server. To try it on a fresh one, give --server.")
        return done.returncode == PRESENT


def _ever_larger(found: list[FailingCase]) -> Iterator[FailingCase]:
    """From the smallest back to the first, twice as far each time. The last cuts most often go too far."""
    back = 1
    while back < len(found):
        yield found[-back]
        back *= 2
    yield found[0]
