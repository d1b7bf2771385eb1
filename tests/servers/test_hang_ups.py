"""A server that hangs up at the very moment when the host cancels its connection."""

import logging

import attrs
import pytest
import trio

from tarry.mcp.rpc import ServerError
from tarry.testing import open_test_host
from tests.servers.fake import GRANT, SILENT


@pytest.fixture
def server(server):
    """It ignores a request to close, and its wire fails in the step that cancels the read."""
    receive = server.receive

    async def receive_or_hang_up():
        try:
            return await receive()
        except trio.Cancelled:
            raise ServerError("it hung up") from None

    server.receive, server.close = receive_or_hang_up, trio.lowlevel.checkpoint
    return server


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


async def test_a_hang_up_as_start_seconds_runs_out_leaves_other_servers_alone(
    server, new_server, caplog, autojump_clock
):
    other, initialize = new_server(), server.handlers["initialize"]
    server.handlers["initialize"] = SILENT
    config = server.config(start_seconds=5)
    servers = {**config.servers, "other": other.config().servers["s"]}
    async with open_test_host(attrs.evolve(config, servers=servers)) as host:
        await trio.sleep(4)
        server.handlers["initialize"] = initialize
        await trio.sleep(4)
        assert errors(caplog) == []
        assert [each["state"] for each in host.status().servers] == ["ready", "ready"]
        assert (server.attempts, other.attempts) == (2, 1)


@pytest.mark.parametrize("grant", [(), GRANT])
async def test_a_hang_up_as_the_host_stops_is_no_crash(server, caplog, grant, autojump_clock):
    async with open_test_host(server.config(grant=grant)) as host:
        await trio.sleep(1)
        assert host.status().servers[0]["state"] == "ready"
    assert errors(caplog) == []
