import pytest

from receipt.send import watchdog


@pytest.fixture
def impatient(monkeypatch):
    """Only a request that really hangs is given up, however busy the machine is, and that at once."""
    from tests.send import failing

    hanging, until_hung_up = [], failing.until_hung_up

    def noted(request, data=b""):
        hanging.append(request)
        try:
            yield from until_hung_up(request, data)
        finally:
            hanging.remove(request)

    monkeypatch.setattr(failing, "until_hung_up", noted)
    monkeypatch.setattr(watchdog, "LEAST_PATIENCE_S", 0.05)
    monkeypatch.setattr(watchdog, "POLL_S", 0.02)
    monkeypatch.setattr(watchdog.Watchdog, "_cost_s", lambda self, request: 0 if hanging else 1000)
