"""A request that the store rejects holds up no other, and urgent operations keep their place."""

import attrs
import pytest
import trio

import tarry
from tarry.messages.errors import StoreRejectedError
from tarry.store.facts import fact, set_fact
from tarry.store.operation import Operation


@attrs.frozen
class Note(Operation):
    """Adds its letter to a stored list, which shows the order in which operations took effect."""

    letter: str

    def apply(self, tx):
        set_fact(tx.db, "notes", notes := (fact(tx.db, "notes") or "") + self.letter)
        return notes


class Bad(Operation):
    def apply(self, tx):
        raise ValueError("no good")


async def test_a_rejected_operation_starves_no_other_while_writes_keep_coming(rig, autojump_clock):
    rig.machine.stalls["commit"] = (0.01, 0)
    async with rig.open() as host, trio.open_nursery() as nursery:

        async def keep_sending():
            while True:
                await host.send("a:sink", "more", wake=False)

        for _ in range(8):
            nursery.start_soon(keep_sending)
        await trio.sleep(0.1)
        writer = host.wiring.writer
        bad, good = writer.commit_nowait(Bad()), writer.commit_nowait(Note("a"))
        with trio.fail_after(1):
            with pytest.raises(StoreRejectedError, match="no good"):
                await bad.wait()
            assert await good.wait() == "a"
            await host.ask("a", "hello")
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("way", ["directly", "from the recovery file", "from memory"])
async def test_one_bad_write_among_many_costs_few_commits(rig, autojump_clock, way):
    texts = [str(number) for number in range(200)]
    rig.machine.db.rejects = "poison"
    async with rig.open() as host:
        if way == "from memory":
            rig.break_disk()
        elif way == "from the recovery file":
            rig.break_store()
        for text in [*texts[:77], "poison", *texts[77:]]:
            host.send_nowait("a", text, wake=False)
        link = host.wiring.disk.connection
        before = link.commits
        await trio.sleep(1)
        rig.mend()
        await trio.sleep(5)
        assert await rig.texts() == texts
        assert b"poison" in rig.file("set-aside.jsonl")
        assert link.commits - before < 40


async def test_an_urgent_operation_passes_the_rest_of_a_rejected_batch(rig, autojump_clock):
    rig.machine.stalls["commit"] = (1, 0)
    async with rig.open() as host:
        writer = host.wiring.writer
        await trio.sleep(10)
        *_, last = [writer.commit_nowait(each) for each in (Note("a"), Bad(), Note("b"), Note("c"))]
        await trio.sleep(2.5)  # The whole batch and its first half have failed, and "a" is leaving.
        writer.commit_nowait(Note("!"), urgent=True)
        assert await last.wait() == "a!bc"


@pytest.mark.parametrize(("fault", "order"), [("fail", "!ab"), ("lie", "a!b")])
async def test_an_urgent_operation_goes_first_after_settling(rig, autojump_clock, fault, order):
    async with rig.open() as host:
        writer = host.wiring.writer
        await trio.sleep(1)
        rig.break_store(fault)
        writer.commit_nowait(Note("a"))
        await trio.sleep(1)
        last = writer.commit_nowait(Note("b"))
        rig.mend()
        rig.machine.stalls["settle"] = (0.04, 0)
        while not rig.machine.appending:
            await trio.sleep(0.01)
        writer.commit_nowait(Note("!"), urgent=True)
        assert await last.wait() == order


async def test_an_urgent_operation_goes_first_if_it_came_before_the_boot(
    rig, autojump_clock, monkeypatch
):
    boot, slots = tarry.api.opening._boot, []

    async def queue_then_boot(wiring, platform):
        writer = wiring.writer
        slots.append(writer.commit_nowait(Note("a")))
        writer.commit_nowait(Note("!"), urgent=True)
        await boot(wiring, platform)

    monkeypatch.setattr(tarry.api.opening, "_boot", queue_then_boot)
    async with rig.open():
        assert await slots[0].wait() == "!a"
