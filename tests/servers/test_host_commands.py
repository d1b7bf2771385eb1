"""`allow_host_commands` gives a server three commands, whatever others the host has."""

from tarry.plugin import Command, Parts
from tarry.testing import open_test_host


async def test_a_server_reaches_no_other_command_of_the_host_or_of_a_plugin(server, autojump_clock):
    calls = []

    async def note() -> None:
        calls.append("called")

    def plugin(context):
        names = ("note", "quiesce", "resume", "host-status")
        return Parts(commands=[Command(name, note, "read") for name in names])

    async def call(name):
        return (await server.call("host/command", {"command": name}))["result"]

    config = server.config(allow_host_commands=True)
    async with open_test_host(config, plugins={"notes": plugin}) as host:
        await server.push("1", "Hello")
        allowed = [each.name for each in host.commands if (await call(each.name))["ok"]]
        refusal = await call("note")
    assert allowed == ["quiesce", "resume", "host-status"] and calls == []
    assert refusal["error"] == 'command must be "quiesce", "resume" or "host-status"'
