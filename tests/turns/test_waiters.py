"""Callers that wait for a reply cost nothing while they wait, and still hear of every ending."""

import pytest
import trio

import tarry
from tarry.messages import limits
from tarry.store import reads


@pytest.fixture
def looks(monkeypatch):
    """The ids of the writes that were looked up in the store."""
    ids, find_write = [], reads.find_write
    monkeypatch.setattr(
        reads, "find_write", lambda db, address, id: ids.append(id) or find_write(db, address, id)
    )
    return ids


async def wait_into(outcomes, host, id):
    try:
        outcomes[id] = (await host.wait_for_reply("a", id)).ending
    except tarry.TarryError as error:
        outcomes[id] = error.code


async def test_waiters_read_the_store_once_and_all_get_a_reply(rig, nursery, looks, autojump_clock):
    outcomes, count = {}, 1_100  # That is more than one reply names.
    async with rig.open() as host:
        drafts = [tarry.Draft("x", id=str(number), wake=False) for number in range(count)]
        for receipt in await host.send_many("a", drafts):
            nursery.start_soon(wait_into, outcomes, host, receipt.id)
        await trio.sleep(600)
        [line] = host.lines()
        assert (len(looks), line.waiting, line.oldest_wait_seconds) == (count, count, 600)
        await host.ask("a", "go")
        await trio.sleep(1)
        assert list(outcomes.values()) == ["replied"] * count
        assert not host.lines()


async def test_an_ask_never_reads_the_store(rig, looks, autojump_clock):
    async with rig.open() as host:
        await host.ask("a", "x")
        await trio.sleep(5)
    assert not looks


async def test_a_waiter_hears_of_a_replacement_a_retraction_and_a_stop(
    rig, nursery, autojump_clock
):
    outcomes = {}
    async with rig.open() as host:
        for id in ("replaced", "retracted", "stopped"):
            await host.send("a", "x", id=id, wake=False, coalesce=tarry.Coalesce(id))
            nursery.start_soon(wait_into, outcomes, host, id)
        await trio.sleep(5)
        await host.send("a", "y", wake=False, coalesce=tarry.Coalesce("replaced"))
        await host.send("a", wake=False, coalesce=tarry.Coalesce("retracted", retract=True))
        await trio.sleep(1)
        assert outcomes == {"replaced": "conflict", "retracted": "conflict"}
    await trio.sleep(1)
    assert outcomes["stopped"] == "host_stopped"


async def test_a_waiter_gets_an_old_reply_when_the_store_is_back(rig, nursery, autojump_clock):
    outcomes = {}
    async with rig.open() as host:
        await host.ask("a", "x", id="1")
        rig.machine.broken["read"] = "fail"
        nursery.start_soon(wait_into, outcomes, host, "1")
        await trio.sleep(10)
        assert not outcomes
        rig.mend()
        await trio.sleep(2)
        assert outcomes == {"1": "replied"}


async def test_past_the_limit_a_wait_is_refused_and_its_write_is_kept(
    rig, nursery, monkeypatch, autojump_clock
):
    monkeypatch.setattr(limits, "WAITERS", 1)
    async with rig.open() as host:
        await rig.start_turn()
        nursery.start_soon(wait_into, {}, host, "start")
        await trio.sleep(1)
        with pytest.raises(tarry.TooManyWaitersError, match="'late' is accepted"):
            await host.ask("a:other", "x", id="late")
        await trio.sleep(1)
        assert (await host.wait_for_reply("a:other", "late")).ending == "replied"
        rig.release.set()
