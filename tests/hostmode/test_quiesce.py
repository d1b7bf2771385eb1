import errno
import json

import pytest
import trio

import tarry
from tarry.actors.ports import ModelError
from tests.hostmode.test_held_writes import BIG, CAP, fill_queue
from tests.rig import ADVICE, FILE, lines

RECORD = "host-mode.json"


async def refused(host):
    with pytest.raises(tarry.QuiesceBlockedError) as refusal:
        await host.quiesce("upgrade", timeout=0)
    return refusal.value


@pytest.mark.parametrize("repeat", [False, True])
async def test_it_first_writes_every_held_write(either, autojump_clock, repeat):
    async with either.open() as host:
        if repeat:
            await host.quiesce()
        either.break_disk()
        await host.send_many("a", [tarry.Draft("x", id=str(n), wake=False) for n in range(600)])
        either.mend()
        mode = await host.quiesce()
        assert (mode.held_writes, mode.safe_to_restart) == (0, True)


async def test_it_first_retries_a_failed_ack(rig, autojump_clock):
    async with rig.open() as host:
        rig.break_store()
        await host.send("a", "one", wake=False)
        rig.machine.broken = {f"remove {FILE}": "fail"}
        await trio.sleep(5.5)
        rig.mend()
        await host.quiesce()
        assert rig.file(FILE) is None


async def test_writes_that_have_landed_do_not_count_against_the_cap(either, autojump_clock):
    async with either.open(queue_cap_bytes=CAP) as host:
        for _ in range(5):
            await host.ask("a", BIG)
        await host.quiesce()
        assert (await host.send("a", BIG)).durable


async def test_a_refusal_changes_nothing(either, autojump_clock):
    async with either.open() as host:
        await either.start_turn()
        either.break_disk()
        await either.hold("one")
        alerts = host.status().alerts
        refusal = await refused(host)
        assert refusal.host_mode == host.host_mode()
        assert (refusal.host_mode.quiesced, refusal.host_mode.active_turns) == (False, 1)
        assert (either.file(RECORD), host.status().alerts) == (None, alerts)


async def test_a_refusal_for_a_failed_write_gives_its_cause_and_both_ways_out(
    either, autojump_clock
):
    async with either.open() as host:
        either.break_disk()
        await either.hold("one", "two")
        refusal = await refused(host)
        if either.host_options["recovery_file"]:
            assert refusal.__cause__.errno == errno.EISDIR
        else:
            assert refusal.__cause__.cause_code == "SQLITE_IOERR"
        for fact in ("2 writes", "Mend the disk", "abandon", "cancelled", "memory only", "resume"):
            assert fact in str(refusal)


@pytest.mark.parametrize(
    ("quiesced", "way_out"),
    [(False, "Wait for the writes to land"), (True, "Resume to let the writes land")],
)
async def test_a_refusal_for_the_cap_wins_and_fits_the_mode(
    either, autojump_clock, quiesced, way_out
):
    async with either.open(queue_cap_bytes=CAP) as host:
        await (host.quiesce() if quiesced else either.start_turn())
        await fill_queue(either)
        either.break_disk()
        await either.hold("failed", address="a:other")
        refusal = await refused(host)
        for fact in (f"{CAP} bytes", way_out, "abandon", "unabandonable"):
            assert fact in str(refusal)
        assert refusal.__cause__ is None


async def test_abandon_goes_past_a_refusal_and_gives_the_advice_once(
    either, autojump_clock, caplog
):
    async with either.open(alert_webhook="http://ops") as host:
        either.break_disk()
        await either.hold("one")
        for _ in range(2):
            mode = await host.quiesce(abandon=True)
            assert (mode.quiesced, mode.held_writes, mode.safe_to_restart) == (True, 1, False)
        await trio.sleep(1)
        assert len(lines(caplog, f"in memory only. {ADVICE}")) == 2
        assert [alert.reason.endswith(ADVICE) for alert in either.alerts()] == [False, True]
        assert either.machine.posts[-1].body["content"].endswith(ADVICE)


async def test_abandon_repeats_no_advice_that_the_alert_gave(either, autojump_clock):
    async with either.open(queue_cap_bytes=CAP) as host:
        await host.quiesce()
        await fill_queue(either)
        await host.quiesce(abandon=True)
        assert len(either.alerts()) == 1


async def test_the_record_is_durable_before_the_mode_changes(rig, autojump_clock, nursery):
    async with rig.open() as host:
        rig.machine.stalls["write_mode"] = (0, 1)
        rig.machine.disk.log.clear()
        nursery.start_soon(host.quiesce, "upgrade")
        await trio.sleep(0.5)
        assert not host.host_mode().quiesced
        assert rig.machine.disk.log == [
            ("write", f"{RECORD}.tmp"),
            ("sync", f"{RECORD}.tmp"),
            ("rename", RECORD),
            ("sync", "recovery"),
        ]
        await trio.sleep(1)
        assert json.loads(rig.file(RECORD))["reason"] == host.host_mode().reason == "upgrade"


@pytest.mark.parametrize("abandon", [False, True])
@pytest.mark.parametrize("step", [f"write {RECORD}.tmp", f"rename {RECORD}", "sync recovery"])
async def test_a_record_that_cannot_be_written_fails_the_call(rig, autojump_clock, step, abandon):
    async with rig.open() as host:
        await rig.start_turn()
        rig.machine.broken[step] = "fail"
        with pytest.raises(OSError, match="No space"):
            await host.quiesce(timeout=0, abandon=abandon)
        assert rig.file(RECORD) is None
        rig.release.set()
        assert (await host.wait_for_reply("a", "start")).text == "Done."


async def test_a_record_that_arrives_after_its_call_failed_is_taken_back(rig, autojump_clock):
    async with rig.open() as host:
        rig.machine.stalls["write_mode"] = (30, 0)
        with pytest.raises(TimeoutError):
            await host.quiesce()
        rig.mend()
        await trio.sleep(60)
        assert rig.file(RECORD) is None


async def test_a_draining_turn_stores_its_steps_and_lands_nothing(either, autojump_clock, nursery):
    async def finish():
        await trio.sleep(3)
        await either.host.send("a", "meanwhile")
        either.release.set()

    async with either.open() as host:
        await either.start_turn()
        nursery.start_soon(finish)
        mode = await host.quiesce()
        assert (mode.drained, mode.deferred_writes, mode.safe_to_restart) == (True, 1, True)
        assert await either.roles() == ["user", "assistant", "tool", "assistant"]


async def test_a_timeout_is_no_error_and_a_repeat_keeps_the_first_reason(either, autojump_clock):
    async with either.open() as host:
        await either.start_turn()
        before = trio.current_time()
        first = await host.quiesce("first")
        assert trio.current_time() - before == pytest.approx(120)
        assert (first.drained, first.active_turns, first.safe_to_restart) == (False, 1, False)
        again = await host.quiesce("second", timeout=5)
        assert (again.reason, again.since) == ("first", first.since)


@pytest.mark.parametrize("timeout", [-1, 601, float("nan"), "5", True])
async def test_a_timeout_out_of_range_is_refused(rig, autojump_clock, timeout):
    async with rig.open() as host:
        with pytest.raises(tarry.InvalidInputError, match="0 to 600"):
            await host.quiesce(timeout=timeout)


async def test_a_parked_turn_does_not_hold_up_the_drain_and_goes_on_after_resume(
    either, autojump_clock
):
    either.model.script.append(ModelError("transient", "busy", retry_after_seconds=20))
    async with either.open() as host:
        await host.send("a", "start", id="start")
        await trio.sleep(0.1)
        assert (await host.quiesce(timeout=0, abandon=True)).drained
        await trio.sleep(600)
        assert len(either.model.requests) == 1
        await host.resume()
        assert (await host.wait_for_reply("a", "start")).text == "Done."


async def test_abandon_cancels_after_the_timeout_and_the_turn_is_not_retried(
    either, autojump_clock
):
    async with either.open() as host:
        await either.start_turn("slow", "quick")
        before = trio.current_time()
        mode = await host.quiesce(timeout=7, abandon=True)
        assert (mode.drained, trio.current_time() - before) == (True, pytest.approx(7))
        await host.resume()
        await trio.sleep(60)
        assert len(either.model.requests) == 1
        assert await either.roles() == ["user", "assistant", "tool", "tool", "notice"]
        assert (await host.receipt("a", "start")).ending == "cancelled"


async def test_a_repeat_abandons_at_once(either, autojump_clock):
    async with either.open() as host:
        await either.start_turn()
        await host.quiesce(timeout=0)
        before = trio.current_time()
        assert (await host.quiesce(abandon=True)).drained
        assert trio.current_time() == before


async def test_a_turn_that_will_not_stop_is_listed_and_stays_cancelled_after_a_crash(
    either, autojump_clock
):
    async with either.open_then_crash() as host:
        await either.start_turn("blocking")
        before = trio.current_time()
        mode = await host.quiesce(timeout=0, abandon=True)
        assert (mode.unabandonable, mode.drained) == (("a",), False)
        assert trio.current_time() - before == pytest.approx(10)
    async with either.open() as host:
        await host.resume()
        assert (await host.wait_for_reply("a", "start")).ending == "cancelled"
        assert len(either.model.requests) == 1
        assert "unknown" in (await host.history("a"))[2].text


async def test_a_write_that_fails_during_the_drain_shows_in_the_answer(
    either, autojump_clock, nursery
):
    async def fail_a_write():
        await trio.sleep(1)
        await either.host.send("a:other", BIG)
        await either.hold("2" + BIG[:120], address="a:other")
        either.release.set()

    async with either.open(queue_cap_bytes=CAP) as host:
        assert not host.host_mode().safe_to_restart
        await either.start_turn()
        nursery.start_soon(fail_a_write)
        mode = await host.quiesce()
        assert (mode.drained, mode.held_writes, mode.safe_to_restart) == (True, 1, False)


async def test_a_resume_ends_a_waiting_quiesce_which_then_abandons_nothing(
    either, autojump_clock, nursery
):
    answered = []

    async def quiesce_and_abandon():
        await either.host.quiesce(timeout=10, abandon=True)
        answered.append(trio.current_time())

    async with either.open() as host:
        await either.start_turn()
        nursery.start_soon(quiesce_and_abandon)
        await trio.sleep(1)
        async with trio.open_nursery() as both:
            both.start_soon(host.resume)
            await trio.sleep(0.001)
            mode = await host.quiesce(timeout=60)
        assert answered == [pytest.approx(1.01)]
        assert mode.active_turns == 1


async def test_no_turn_starts_after_drained_even_if_its_flush_was_in_flight(
    either, autojump_clock, nursery
):
    async def send_soon():
        await trio.sleep(0.1)
        await either.host.send("a", "one", id="one")  # Its commit and flush last until 1.1 s.

    async with either.open() as host:
        either.machine.stalls = {"commit": (1, 0), "write_mode": (0.5, 0)}
        nursery.start_soon(send_soon)
        assert (await host.quiesce()).drained
        texts = await either.texts()
        await trio.sleep(60)
        assert (await either.texts(), either.model.requests) == (texts, [])
        await host.resume()
        assert (await host.wait_for_reply("a", "one")).text == "Done."
