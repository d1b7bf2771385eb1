import pytest

import tarry.mcp.connection  # noqa: F401  # Else the host imports it on a thread.
from tarry.mcp import wires
from tests.servers.fake import FakeServer


@pytest.fixture
def new_server(monkeypatch):
    """Makes servers in memory, which the host reaches in place of their URLs."""
    servers = {}

    def make():
        url = f"ws://server-{len(servers)}.invalid"
        servers[url] = FakeServer(url)
        return servers[url]

    monkeypatch.setattr(wires, "open_wire", lambda config, *_: servers[config.url].connect())
    return make


@pytest.fixture
def server(new_server):
    return new_server()
