import pytest

from receipt.capture.addresses import Destination
from receipt.capture.watch import bypass
from receipt.capture.watch.bypass import Bypasses
from receipt.pins.system import sockets

# In the form of /proc/net/tcp: a client of 127.0.0.1:8000, and docker-proxy's connection for it to 172.17.0.2:8000.
TABLE = """
   1: 0100007F:C001 0100007F:1F40 06 00000000:00000000 03:00001770 00000000     0        0 0 3 0000000000000000
   2: 010011AC:C002 020011AC:1F40 06 00000000:00000000 03:00001770 00000000     0        0 0 3 0000000000000000
"""


@pytest.mark.parametrize(("host", "counted"), [("127.0.0.1", False), ("172.17.0.2", True)])
def test_a_forwarders_connection_to_its_container_is_no_client_of_the_published_port(monkeypatch, host, counted):
    monkeypatch.setattr(sockets, "read_text", lambda _: TABLE)
    clients = Bypasses(sink=None).new_clients(Destination(host, 8000))
    assert (0xC001 in clients, 0xC002 in clients) == (True, counted)


def test_a_long_run_remembers_only_the_connections_of_engines(monkeypatch):
    monkeypatch.setattr(bypass, "MOST_KEPT", 1)
    monkeypatch.setattr(sockets, "read_text", lambda _: TABLE + TABLE.replace(":1F40", ":1F41"))
    (bypasses := Bypasses(sink=None)).engine_ports.add(8000)
    bypasses.scan()
    monkeypatch.setattr(sockets, "read_text", lambda _: TABLE.replace(":C00", ":D00").replace(":1F40", ":0016"))
    assert [bypasses.new_clients(Destination("127.0.0.1", port)) for port in (8000, 8001)] == [{0xC001}, set()]
