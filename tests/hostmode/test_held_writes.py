import pytest
import trio

import tarry
from tarry.messages import limits
from tests.rig import ADVICE, FILE, lines

BIG = "é" * 150  # 300 bytes: one fits under CAP, and two do not.
CAP = 600


async def fill_queue(rig):
    await rig.host.send("a", "1" + BIG)
    await rig.hold("2" + BIG[:120])


async def test_a_write_that_no_disk_takes_is_held_and_keeps_its_place(either, autojump_clock):
    async with either.open() as host:
        either.break_disk()
        await either.hold("one", "two")
        assert (host.host_mode().held_writes, host.host_mode().deferred_writes) == (2, 2)
        either.mend()
        await host.ask("a", "three")
        assert await either.texts() == ["one", "two", "three"]


@pytest.mark.parametrize("store", ["up", "down"])
async def test_the_cap_counts_bytes_and_holds_later_writes_of_that_address_only(
    rig, autojump_clock, store
):
    async with rig.open(queue_cap_bytes=CAP) as host:
        await host.quiesce()
        if store == "down":
            rig.break_store()
        await fill_queue(rig)
        await rig.hold("x")  # It would fit.
        assert (await host.send("a:other", BIG)).durable
        assert (host.host_mode().held_writes, host.host_mode().deferred_writes) == (2, 4)


async def test_held_writes_land_from_memory_in_order_however_large(either, autojump_clock):
    async with either.open(queue_cap_bytes=CAP) as host:
        await either.start_turn()
        await host.send("a", "small")
        with pytest.raises(tarry.NotDurableError):
            await host.send("a", BIG * 9, id="large")
        await either.hold("last")
        either.release.set()
        await trio.sleep(0.01)
        assert [message.text for message in either.model.requests[1][-3:]] == [
            "small",
            BIG * 9,
            "last",
        ]
        assert host.host_mode().held_writes == 0


async def test_an_idle_address_takes_a_write_larger_than_the_cap(either, autojump_clock):
    async with either.open(queue_cap_bytes=CAP) as host:
        assert (await host.ask("a", BIG * 9)).text == "Done."


async def test_the_cap_does_not_hold_back_a_removal(either, autojump_clock):
    async with either.open(queue_cap_bytes=CAP) as host:
        await host.quiesce()
        await host.send("a", BIG, coalesce=tarry.Coalesce("k"))
        await either.hold("2" + BIG[:120])
        assert (await host.send("a", coalesce=tarry.Coalesce("k", retract=True))).durable
        await trio.sleep(2)
        assert (host.host_mode().held_writes, host.host_mode().deferred_writes) == (0, 1)


async def test_a_write_held_at_the_cap_can_be_retracted(either, autojump_clock):
    async with either.open(queue_cap_bytes=CAP) as host:
        await host.quiesce()
        await host.send("a", BIG)
        with pytest.raises(tarry.NotDurableError):
            await host.send("a", "2" + BIG, id="2", coalesce=tarry.Coalesce("k"))
        await host.send("a", coalesce=tarry.Coalesce("k", retract=True))
        await host.resume()
        assert await either.texts() == [BIG]


async def test_a_held_write_with_an_id_is_kept_and_its_retry_is_the_same_write(
    either, autojump_clock
):
    async with either.open() as host:
        either.break_disk()
        receipt = (await either.hold("one", "one")).receipt
        assert (receipt.state, receipt.durable, receipt.duplicate) == ("held", False, True)
        either.mend()
        assert (await host.send("a", "one", id="one")).durable
        await trio.sleep(5)
        assert await either.texts() == ["one"]


@pytest.mark.parametrize("fault", ["fail", "lie"])
async def test_a_write_without_an_id_is_not_kept(either, autojump_clock, fault):
    async with either.open() as host:
        either.break_disk()
        either.break_store(fault)
        with pytest.raises(tarry.NotDurableError, match="not kept"):
            await host.send("a", "one")
        either.mend()
        await trio.sleep(5)
        assert await either.texts() == []


async def test_send_nowait_keeps_its_write_whatever_the_disk_and_the_cap_say(
    either, autojump_clock
):
    async with either.open(queue_cap_bytes=CAP) as host:
        await host.quiesce()
        either.break_disk()
        texts = [f"{number}{BIG}" for number in range(3)]
        for text in texts:
            host.send_nowait("a", text)
        assert not host.host_mode().safe_to_restart
        await trio.sleep(5)
        either.mend()
        await host.resume()
        assert await either.texts() == texts


async def test_past_the_limit_on_held_writes_a_write_is_refused_and_not_kept(
    either, autojump_clock
):
    async with either.open() as host:
        either.break_disk()
        text = "x" * (limits.HELD_BYTES // 5)
        for _ in range(4):
            host.send_nowait("a", text)
        with pytest.raises(tarry.NotDurableError, match="64 MiB"):
            host.send_nowait("a", text)
        with pytest.raises(tarry.NotDurableError, match=r"64 MiB.*not kept"):
            await host.send("a", text, id="fifth")
        assert host.host_mode().held_writes == 4


async def test_held_writes_are_tried_again_at_the_next_change_of_the_queue(either, autojump_clock):
    async with either.open() as host:
        either.break_disk()
        await either.hold("one")
        either.mend()
        before = trio.current_time()
        await host.send("a", "two")
        assert (host.host_mode().held_writes, trio.current_time()) == (0, before)


async def test_held_writes_are_tried_again_on_a_timer_that_backs_off(either, autojump_clock):
    async with either.open() as host:
        either.break_disk()
        await either.hold("one")
        await trio.sleep(60)
        assert either.machine.disk.log.count(("write", FILE)) < 150
        either.mend()
        await trio.sleep(2)
        assert host.host_mode().held_writes == 0


async def test_each_run_raises_one_alert(either, autojump_clock):
    with_file = either.host_options["recovery_file"]
    async with either.open() as host:
        await host.quiesce()
        await host.send("a", "queued")
        either.break_disk()
        await either.hold("one", "two")
        await trio.sleep(60)
        [alert] = either.alerts()
        assert alert.data == {
            "record": str(either.machine.folder.recovery_file) if with_file else "memory",
            "queued": 2,
            "code": "EISDIR" if with_file else "SQLITE_IOERR",
        }
        either.mend()
        await trio.sleep(5)
        either.break_disk()
        await either.hold("three")
        assert len(either.alerts()) == 2


async def test_a_run_goes_on_while_any_write_is_held(either, autojump_clock):
    async with either.open(queue_cap_bytes=CAP) as host:
        await host.quiesce()
        await fill_queue(either)
        await host.send("a:other", "this one succeeds")
        await either.hold("x")
        [alert] = either.alerts()
        assert (alert.data["capBytes"], "code" in alert.data) == (CAP, False)


async def test_each_failed_write_is_logged_and_a_storm_is_summarized(
    either, autojump_clock, caplog
):
    async with either.open() as host:
        either.break_disk()
        await either.hold("one", "two")
        assert len(lines(caplog, "did not reach disk")) == 2
        await host.send_many("a", [tarry.Draft("x", id=str(n)) for n in range(500)])
        either.mend()
        await trio.sleep(5)
        assert len(lines(caplog, "did not reach disk:")) == 20
        assert lines(caplog, "482 more writes")


async def test_the_cap_is_logged_once_even_in_a_run_that_a_failure_began(
    either, autojump_clock, caplog
):
    async with either.open(queue_cap_bytes=CAP) as host:
        await host.quiesce()
        await host.send("a", BIG)
        either.break_disk()
        await either.hold("y", "2" + BIG[:120])
        either.mend()
        await trio.sleep(30)
        await either.hold("x")
        assert len(lines(caplog, "at its cap")) == 1
        assert ["code" in alert.data for alert in either.alerts()] == [True]


async def test_the_end_of_a_run_is_logged_with_the_size_of_the_queue(
    either, autojump_clock, caplog
):
    async with either.open() as host:
        await host.quiesce()
        either.break_disk()
        await either.hold("one", "two")
        assert not lines(caplog, "caught up")
        either.mend()
        await trio.sleep(5)
        assert lines(caplog, "caught up") == [
            "The record has caught up, and holds 2 deferred writes."
        ]


async def test_a_run_that_resume_ends_is_logged_too(either, autojump_clock, caplog):
    async with either.open(queue_cap_bytes=CAP) as host:
        await host.quiesce()
        await fill_queue(either)
        await host.resume()
        assert len(lines(caplog, "caught up")) == 1


@pytest.mark.parametrize("quiesced", [True, False])
async def test_the_advice_to_resume_is_given_only_on_a_quiesced_host(
    either, autojump_clock, caplog, quiesced
):
    async with either.open(queue_cap_bytes=CAP) as host:
        await (host.quiesce() if quiesced else either.start_turn())
        await fill_queue(either)
        assert either.alerts()[0].reason.endswith(ADVICE) == quiesced
        assert lines(caplog, "at its cap")[0].endswith(ADVICE) == quiesced


async def test_the_advice_is_given_while_an_abandon_is_quiescing_the_host(
    either, autojump_clock, nursery
):
    async with either.open() as host:
        either.machine.stalls["write_mode"] = (1, 0)
        nursery.start_soon(host.quiesce, None, 0, True)
        await trio.sleep(0.5)
        either.break_disk()
        await either.hold("one")
        assert not host.host_mode().quiesced
        assert either.alerts()[0].reason.endswith(ADVICE)
        await trio.sleep(5)


async def test_a_run_in_which_nothing_was_kept_ends_with_the_next_write(
    either, autojump_clock, caplog
):
    async with either.open() as host:
        either.break_disk()
        with pytest.raises(tarry.NotDurableError):
            await host.send("a", "one")
        either.mend()
        await trio.sleep(5)
        assert not lines(caplog, "caught up")
        await host.send("a", "two")
        assert len(lines(caplog, "caught up")) == 1


async def test_a_write_that_was_not_kept_leaves_the_turn_that_it_shared(either, autojump_clock):
    async with either.open() as host:
        await host.ask("a", "before")
        await host.send("a", "quiet", wake=False)
        either.break_disk()
        either.break_store("lie")
        with pytest.raises(tarry.NotDurableError, match="not kept"):
            await host.send("a", "refused")
        either.mend()
        await trio.sleep(5)
        assert len(either.model.requests) == 1
        await host.ask("a", "after")
        assert await either.texts() == ["before", "quiet", "after"]
        assert not any(each.text == "refused" for sent in either.model.requests for each in sent)


async def test_submit_waits_while_too_many_writes_are_in_line(rig, autojump_clock, monkeypatch):
    monkeypatch.setattr("tarry.actors.writer.MOST_WAITING_WRITES", 10)
    async with rig.open() as host:
        receipts = []
        for _ in range(30):
            receipts += await host.submit("a", [tarry.Draft("x", wake=False)])
            assert sum(not receipt.answered for receipt in receipts) <= 10
        assert all([(await receipt.wait()).durable for receipt in receipts])
