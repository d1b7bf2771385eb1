"""Erasing in the middle of work, and `keep_days`."""

import attrs
import pytest
import trio

import tarry
from tarry.messages.errors import ConflictError, NotFoundError
from tarry.messages.writes import LatestState
from tarry.store.family import Family
from tarry.testing import MemoryStore, ScriptedModel, open_test_host
from tests.erasing.test_erasing import Sql, tables_with

DAY = 86_400


async def test_a_live_turn_stores_nothing_more_and_its_waiter_is_answered(rig, autojump_clock):
    async def wait():
        with pytest.raises(NotFoundError, match="erased"):
            await host.wait_for_reply("a:jane", "start")

    async with rig.open() as host, trio.open_nursery() as nursery:
        await rig.start_turn(address="a:jane")
        nursery.start_soon(wait)
        await trio.sleep(1)
        await host.command("agent.erase", address="a:jane")
        rig.release.set()
        await trio.sleep(60)
        assert await tables_with(host, "jane") == []
        assert len(rig.model.requests) == 1


async def test_held_writes_go_too(rig, autojump_clock):
    async with rig.open(queue_cap_bytes=1_024) as host:
        await host.quiesce()
        await host.send("a:jane", "secret " * 100)
        with pytest.raises(tarry.NotDurableError):
            await host.send("a:jane", "secret " * 100)
        await host.command("agent.erase", address="a:jane")
        await host.resume()
        await trio.sleep(120)
        assert host.wiring.disk.held_writes == 0
        assert await tables_with(host, "jane") == await tables_with(host, "secret") == []
        assert b"jane" not in (rig.file("failures.log") or b"")


async def test_nobody_is_paged_for_an_erased_write_or_its_retry(rig, autojump_clock):
    async with rig.open() as host:
        await host.send("a:jane", "secret", id="1", wake=False, urgent=True)
        await host.command("agent.erase", address="a:jane")
        await host.send("a:jane", "secret", id="1", wake=False, urgent=True)
        await trio.sleep(120)
        assert rig.alerts("page") == []
        assert await tables_with(host, "secret") == []


def keeping(days):
    model = ScriptedModel()
    agents = {
        "a": tarry.AgentConfig(model=model, keep_days=days),
        "b": tarry.AgentConfig(model=model),
    }
    return tarry.Config(agents=agents)


async def test_keep_days_erases_only_idle_addresses_with_no_work(autojump_clock):
    addresses = ["a:idle", "a:active", "a:forked", "a:undelivered", "b:fork"]
    async with open_test_host(keeping(1)) as host:
        for address in addresses:
            await host.ask(address, "hello")
        for sql in (
            "INSERT INTO forks VALUES ('b:fork', 'a:forked')",
            "INSERT INTO outbox (id, line, state, address, body) "
            "VALUES ('r', '', 'failed', 'a:undelivered', '{}')",
        ):
            await host.wiring.writer.commit(Sql(sql))
        await trio.sleep(0.9 * DAY)
        assert await host.history("a:idle")
        await host.send("a:active", "again", wake=False)
        await trio.sleep(0.2 * DAY)
        assert [it for it in addresses if not await host.history(it)] == ["a:idle"]


async def test_a_clock_that_jumps_ahead_erases_nothing(autojump_clock):
    store = MemoryStore()
    async with open_test_host(keeping(1), store) as host:
        await host.ask("a:1", "hello")
        store.start_time += 365 * DAY
        await trio.sleep(DAY / 2)
        assert await host.history("a:1")


async def test_a_repeat_of_an_erased_state_brings_nothing_back(rig, autojump_clock):
    async def report(id, digest):
        write = host.wiring.intake.from_draft("a:jane", tarry.Draft(digest, id=id, wake=False))
        state = LatestState("group", digest, window_seconds=3_600)
        return await host.wiring.writer.submit(attrs.evolve(write, state=state)).wait()

    async with rig.open() as host:
        await report("private-id", "firing")
        await host.command("agent.erase", address="a:jane")
        assert (await report("2", "firing")).duplicate
        assert await tables_with(host, "jane") == await tables_with(host, "private-id") == []
        assert not (await report("3", "resolved")).duplicate


@pytest.mark.parametrize(
    "give_a_history",
    [
        lambda host: host.fork("a:1", "a:jane"),
        lambda host: host.say("a:jane", "A person here."),
        lambda host: host.import_history("a:jane", [{"role": "user", "content": "Hi"}]),
    ],
    ids=["fork", "say", "import"],
)
async def test_an_address_that_is_being_erased_takes_no_history(
    rig, autojump_clock, give_a_history
):
    async with rig.open() as host:
        await host.ask("a:1", "hello")
        await host.send_many("a:jane", [tarry.Draft("secret", wake=False)] * 1_000)
        await host.wiring.erasing.eraser.begin(Family(("a:jane",), ()))
        with pytest.raises(ConflictError, match="being erased"):
            await give_a_history(host)
