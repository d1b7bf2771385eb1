"""What a grant that is limited to some addresses can reach, in plugins, lists and events."""

import attrs
import pytest
import trio

from tarry import (
    AgentConfig,
    Config,
    ConfigError,
    ForbiddenError,
    HostConfig,
    NotFoundError,
    open_host,
)
from tarry.actors.outbox import actor
from tarry.messages.access import RIGHTS, Grant
from tarry.messages.work import Outgoing
from tarry.plugin import Caller, Command, Parts
from tarry.store.outbox import Post
from tarry.testing import MemoryStore, open_test_host

CONFIG = Config(agents={name: AgentConfig(model="offline") for name in "ab"})


def grant(*globs):
    return Grant.of("ada", "chat:team", RIGHTS, globs)


async def run(host, grant, name, /, **fields):
    command = host.commands.find(name)
    return (await command.finish(await command.begin(fields, Caller(grant=grant))))[0]


async def move(address: str | None = None, to: str = "a:1") -> None:
    """Do nothing."""


async def test_a_plugins_command_is_checked_without_its_help(autojump_clock):
    commands = [
        Command("move", move, "manage", address_params=("address", "to")),
        Command("wipe", move, "manage", address_params=()),
    ]
    async with open_test_host(CONFIG, plugins={"p": lambda _: Parts(commands=commands)}) as host:
        for name, fields in [("move", {}), ("move", {"address": "a:1", "to": "b"}), ("wipe", {})]:
            with pytest.raises(ForbiddenError):
                await run(host, grant("a:*"), name, **fields)
        await run(host, grant("a:*"), "move", address="a:2")
        assert [(it.by, it.address) for it in await host.actions()] == [("ada", "a:2")]


async def test_a_command_without_a_right_cannot_be_added(autojump_clock):
    plugins = {"p": lambda _: Parts(commands=[Command("move", move)])}
    with pytest.raises(ConfigError, match="right"):
        async with open_test_host(CONFIG, plugins=plugins):
            pass


@pytest.mark.parametrize("globs", [["b:*"], ["*:x_?"], ["b:x_1", "b:x_2"], ["[b]:*", "b:*"]])
async def test_lists_are_filtered_before_their_limit(autojump_clock, monkeypatch, globs):
    monkeypatch.setattr(actor, "LISTED", 2)
    others, own = ["a:1", "a:X_1", "a:xx1"], ["b:x_1", "b:x_2"]
    async with open_test_host(CONFIG) as host:
        for address in [*others, *own, *others * 7]:
            await host.cancel(address)
            await host.wiring.writer.commit(Post(Outgoing(f"r {address}", address, "Hi", 0)))
        await trio.sleep(60)
        limited = grant(*globs)
        assert [it.agent for it in await run(host, limited, "reply.list")] == own
        newest, older = await run(host, limited, "action.list", limit=2)
        assert [older.address, newest.address] == own
        assert await run(host, limited, "action.list", before=newest.id) == [older]
        for name in ("reply.resend", "reply.discard"):
            with pytest.raises(NotFoundError):
                await run(host, limited, name, id="r a:1")
        assert await run(host, limited, "reply.resend_all") == 2
        await run(host, limited, "reply.discard", id="r b:x_1")
        assert (await host.actions())[0].address == "b:x_1"


async def test_alerts_and_events_of_other_addresses_are_left_out(autojump_clock):
    async with open_test_host(CONFIG) as host:
        events, limited = host.wiring.events, grant("a", "a:1")
        with events.watch(grant=limited) as watcher:
            events.publish("plugin:news", {"about": "b"})
            for agent in (None, "b", "a", "a:2", "a:1"):  # One about "a" may name any instance.
                host.wiring.alerts.alert("kind", "why", agent=agent)
            assert (await anext(watcher)).data.agent == "a:1"
        assert [it.agent for it in host.status(grant=limited).alerts] == ["a:1"]
        assert [it.agent for it in host.status(grant=grant("a", "a:*")).alerts] == [
            "a",
            "a:2",
            "a:1",
        ]


async def test_an_action_is_stored_once_the_store_is_back(autojump_clock):
    store = MemoryStore()
    async with open_test_host(CONFIG, store) as host:
        store.backend.db.query("PRAGMA query_only = 1")
        await host.send("a", "Hi")
        assert not host.status().store_available
        assert (await host.quiesce()).quiesced_by == "owner"
        store.backend.db.query("PRAGMA query_only = 0")
        await trio.sleep(60)
        assert [(it.command, it.outcome) for it in await host.actions()] == [
            ("host.quiesce", "done")
        ]


async def test_limited_lists_on_postgres(postgres_url, tmp_path):
    config = attrs.evolve(CONFIG, host=HostConfig(store=postgres_url), folder=tmp_path)
    async with open_host(config) as host:
        for address in ("b:é_1", "a:1", "b:Z_2", "b"):
            await host.cancel(address)
            await host.wiring.writer.commit(Post(Outgoing(f"r {address}", address, "Hi", 0)))
        for glob in ("b:*", "*:?_?"):
            replies = await run(host, grant(glob), "reply.list")
            assert {it.agent for it in replies} == {"b:é_1", "b:Z_2"}
            actions = await run(host, grant(glob), "action.list")
            assert [it.address for it in actions] == ["b:Z_2", "b:é_1"]
