"""A cancel that answers True, and an abandon that has answered, hold whatever happens next."""

import pytest
import trio

import tarry
from tarry.testing import ScriptedModel, call, open_test_host
from tests.work.helpers import CHAT, config, new_store

CANCELS = "cancelled-turns.json"


async def wait_ticks(count):
    for _ in range(count):
        await trio.lowlevel.checkpoint()


@pytest.mark.parametrize("ticks", range(30))
async def test_true_means_that_no_tool_starts_and_no_reply_leaves(ticks, autojump_clock):
    store, runs = new_store(), []

    async def restart() -> str:
        runs.append("restart")
        return "done"

    model = ScriptedModel(call("restart"), "Restarted.")
    async with open_test_host(config(model, tools=[restart], reply_url=CHAT), store) as host:
        await trio.sleep(1)  # Once the host has started, a write and its turn share a commit.
        receipt = await host.send("oncall", "go")
        await wait_ticks(ticks)
        was_cancelled = await host.cancel("oncall")
        runs_by_then = list(runs)
        reply = await host.wait_for_reply("oncall", receipt.id)
        await trio.sleep(10)
    assert runs == runs_by_then
    assert (reply.ending, len(store.posts)) == (
        ("cancelled", 0) if was_cancelled else ("replied", 1)
    )


@pytest.mark.parametrize("ticks", range(16))
async def test_a_cancelled_call_leaves_no_reminder_behind(ticks, autojump_clock):
    model = ScriptedModel(call("set_reminder", text="ping", in_seconds=5), seconds=0)
    async with open_test_host(config(model, reminders=True), new_store()) as host:
        await host.send("oncall", "go")
        await wait_ticks(ticks)
        await host.cancel("oncall")
        await trio.sleep(10)
        history = await host.history("oncall")
    was_set = any("is set for" in entry.text for entry in history)
    assert any("[Reminder]" in entry.text for entry in history) == was_set


async def start_endless_answer(rig):
    rig.model.seconds = 1e6
    await rig.host.send("a", "go", id="go")
    await trio.sleep(1)


@pytest.mark.parametrize("crash", [False, True])
async def test_an_abandon_holds_with_the_store_down_and_across_a_restart(
    rig, crash, autojump_clock
):
    async with rig.open_then_crash() if crash else rig.open() as host:
        await start_endless_answer(rig)
        rig.break_store()
        mode = await host.quiesce(timeout=0, abandon=True)
        assert (mode.unabandonable, mode.safe_to_restart) == ((), True)
    rig.mend()
    async with rig.open() as host:
        await host.resume()
        assert (await host.wait_for_reply("a", "go")).ending == "cancelled"
        await trio.sleep(1)
    assert (len(rig.model.requests), rig.file(CANCELS)) == (1, None)


async def test_a_cancel_holds_with_the_store_down_and_across_a_crash(rig, autojump_clock):
    async with rig.open_then_crash() as host:
        await start_endless_answer(rig)
        rig.break_store()
        assert await host.cancel("a")
    rig.mend()
    async with rig.open() as host:
        assert (await host.wait_for_reply("a", "go")).ending == "cancelled"
    assert len(rig.model.requests) == 1


async def test_an_abandon_goes_ahead_of_a_reply_that_waits_for_the_store(rig, autojump_clock):
    rig.agent_options["reply_url"], rig.model.seconds = CHAT, 5
    async with rig.open() as host:
        await host.send("a", "go", id="go")
        await trio.sleep(1)
        rig.break_store()
        await trio.sleep(10)
        await host.quiesce(timeout=0, abandon=True)
        rig.mend()
        assert (await host.wait_for_reply("a", "go")).ending == "cancelled"
    assert rig.machine.posts == []


async def test_a_cancel_that_no_disk_takes_is_not_promised(rig, autojump_clock):
    async with rig.open() as host:
        await start_endless_answer(rig)
        rig.break_store()
        rig.machine.broken[f"write {CANCELS}.tmp"] = "fail"
        with pytest.raises(tarry.StoreUnavailableError, match="not on disk"):
            await host.cancel("a")
        assert (await host.quiesce(timeout=0, abandon=True)).unabandonable == ("a",)
        rig.mend()


async def test_a_filed_cancel_spares_a_later_turn(rig, autojump_clock):
    async with rig.open_then_crash() as host:
        await start_endless_answer(rig)
        rig.break_store()
        await host.cancel("a")
        rig.mend()
        rig.machine.broken[f"remove {CANCELS}"] = "fail"
        await host.send("a", "again", id="again")
        await trio.sleep(10)
        assert rig.file(CANCELS)
    rig.mend()
    rig.model.seconds = 0
    async with rig.open() as host:
        assert (await host.wait_for_reply("a", "again")).ending == "replied"


async def test_a_damaged_file_of_cancels_stops_the_boot_and_is_named(rig, autojump_clock):
    rig.machine.disk.files[rig.machine.folder.recovery_file.with_name(CANCELS)] = bytearray(b"[{")
    with pytest.raises(tarry.BootError, match=CANCELS):
        async with rig.open():
            pass
