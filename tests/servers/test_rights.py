"""`may` and `agents` give a server the commands of the table, under the same check as a token."""

import pytest

from tarry.messages.access import RIGHTS
from tarry.testing import open_test_host
from tests.rights import for_the_whole_host, parameters_for


async def command(server, name, /, **params):
    return (await server.call("host/command", {"command": name, **params}))["result"]


@pytest.mark.parametrize("right", RIGHTS)
async def test_each_command_needs_its_right(server, autojump_clock, right):
    async with open_test_host(server.config(may=[right])) as host:
        for each in host.commands:
            answer = await command(server, each.name, **parameters_for(each.name, each.fields, "a"))
            assert (answer.get("code") == "forbidden") == (each.right not in (right, None)), each
        assert (await command(server, "resume"))["ok"] == (right == "operate")


async def test_each_command_keeps_to_the_servers_addresses(server, autojump_clock):
    async with open_test_host(server.config(may=RIGHTS, agents=["a:own"])) as host:
        for each in host.commands:
            for address in ("a:own", "a:other"):
                params = parameters_for(each.name, each.fields, address)
                is_refused = params.get("address") == "a:other" or each.name in for_the_whole_host(
                    host.commands
                )
                answer = await command(server, each.name, **params)
                assert (answer.get("code") == "forbidden") == is_refused, each.name
        assert (await command(server, "quiesce"))["code"] == "forbidden"


async def test_what_a_server_does_has_its_name(server, autojump_clock):
    async with open_test_host(server.config(may=["send"], allow_host_commands=True)) as host:
        sent = await command(server, "message.send", address="a", text="Hi", wait=True)
        assert sent["result"]["reply"] and (await host.history("a"))[0].message.source == "server:s"
        assert (await command(server, "quiesce"))["hostMode"]["quiescedBy"] == "server:s"
        assert (await command(server, "agent.history", address="a"))["code"] == "forbidden"
        assert [(it.by, it.command) for it in await host.actions()] == [
            ("server:s", "host.quiesce")
        ]
