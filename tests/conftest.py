import compileall
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart(session):
    """The tests start `receipt` hundreds of times. Under PYTHONDONTWRITEBYTECODE each start would compile it again."""
    if not hasattr(session.config, "workerinput"):
        for folder in ("receipt", "auditors", "schemas", "examples/simulator"):
            compileall.compile_dir(session.config.rootpath / folder, quiet=2)


@pytest.fixture(scope="session", autouse=True)
def private_user(tmp_path_factory):
    """Keep tests away from the user's own key, caches, agent, proxies and containers. Put this `receipt` on PATH."""
    home = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("COLUMNS", "120")  # so that output wraps the same way under any terminal or test runner
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        for runtime in ("docker", "podman"):  # stand-ins that list no containers
            (home / runtime).write_text("#!/bin/sh\n")
            (home / runtime).chmod(0o755)
        patch.setenv("PATH", str(home), prepend=os.pathsep)
        for name in list(os.environ):
            if name.lower() in ("http_proxy", "all_proxy", "no_proxy", "ssh_auth_sock"):
                patch.delenv(name)
        yield
