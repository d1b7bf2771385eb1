import asyncio

import pytest
import trio

import tarry
from tarry.testing import call, open_test_host


def last_texts(rig, count):
    return [message.text for message in rig.model.requests[-1][-count:]]


async def test_calls_run_side_by_side_and_writes_land_right_after_their_results(
    rig, autojump_clock
):
    async with rig.open() as host:
        await rig.start_turn("slow", "slow", "quick")
        assert sorted(rig.runs) == ["quick", "slow", "slow"]
        await host.send("a", "steer", sender="ops")
        rig.release.set()
        reply = await host.wait_for_reply("a", "start")
        assert await rig.roles() == ["user", "assistant", *["tool"] * 3, "user", "assistant"]
        assert (len(reply.in_reply_to), rig.model.requests[-1][-1].sender) == (2, "ops")


async def test_a_burst_costs_one_turn(rig, autojump_clock):
    rig.model.seconds = 5
    async with rig.open() as host:
        await host.send("a", "first")
        await trio.sleep(1)
        for number in range(20):
            await host.send("a", str(number))
        await trio.sleep(60)
        assert len(rig.model.requests) == 2
        assert last_texts(rig, 20) == [str(number) for number in range(20)]


async def test_a_write_that_does_not_wake_is_read_by_the_next_turn(rig, autojump_clock):
    async with rig.open() as host:
        await host.send("a", "quiet", id="quiet", wake=False)
        await trio.sleep(600)
        assert not rig.model.requests
        reply = await host.ask("a", "loud")
        assert last_texts(rig, 2) == ["quiet", "loud"]
        assert (await host.receipt("a", "quiet")).reply == reply.text


async def test_asking_again_with_the_same_id_gives_the_same_reply_after_a_restart(
    rig, autojump_clock
):
    rig.model.script.extend(["first", "second"])
    async with rig.open() as host:
        reply = await host.ask("a", "question", id="q")
    async with rig.open() as host:
        await host.ask("a", "another")
        assert await host.ask("a", "question", id="q") == reply


async def test_after_a_crash_in_a_tool_the_turn_finishes_and_the_tool_is_not_repeated(
    rig, autojump_clock
):
    texts = [str(number) for number in range(10)]
    async with rig.open_then_crash() as host:
        await rig.start_turn("slow", "quick")
        for text in texts:
            await host.send("a", text)
    async with rig.open() as host:
        assert (await host.wait_for_reply("a", "start")).text == "Done."
        real, unknown, *landed = last_texts(rig, 12)
        assert (real, landed, sorted(rig.runs)) == ("quick result", texts, ["quick", "slow"])
        assert unknown.startswith("Outcome unknown")


async def test_only_an_idempotent_tool_runs_again(rig, autojump_clock):
    async with rig.open_then_crash():
        await rig.start_turn("repeatable")
    rig.release.set()
    async with rig.open() as host:
        await host.wait_for_reply("a", "start")
        assert (len(rig.runs), last_texts(rig, 1)) == (2, ["slow result"])


async def test_stopping_lets_a_tool_finish_and_starts_no_model_call(rig, autojump_clock, nursery):
    async def finish():
        await trio.sleep(5)
        with pytest.raises(tarry.HostStoppedError):
            await rig.host.send("a", "too late")
        rig.release.set()

    async with rig.open():
        await rig.start_turn()
        nursery.start_soon(finish)
    assert len(rig.model.requests) == 1
    async with rig.open() as host:
        await host.wait_for_reply("a", "start")
        assert last_texts(rig, 1) == ["slow result"]


async def test_calls_that_a_stopping_host_never_started_run_after_the_restart(rig, autojump_clock):
    rig.model.seconds = 5
    async with rig.open():
        await rig.start_turn("quick")
    assert not rig.runs
    async with rig.open() as host:
        await host.wait_for_reply("a", "start")
        assert last_texts(rig, 1) == ["quick result"]


async def test_stopping_does_not_wait_past_its_deadline(rig, autojump_clock):
    async with rig.open(stop_seconds=3):
        await rig.start_turn("blocking")
    assert trio.current_time() < 4


async def test_a_tool_that_overruns_its_deadline_has_an_unknown_outcome(rig, autojump_clock):
    rig.agent_options = {"tool_timeout_seconds": 30}
    async with rig.open() as host:
        await rig.start_turn()
        await host.wait_for_reply("a", "start")
        assert "no result within 30 s" in last_texts(rig, 1)[0]


async def test_a_turn_stops_at_its_limit_of_steps(rig, autojump_clock):
    rig.model.default, rig.agent_options = call("quick"), {"max_steps": 4}
    async with rig.open() as host:
        assert (await host.ask("a", "go")).ending == "stopped"
        assert (len(rig.runs), len(rig.alerts("step-limit"))) == (4, 1)


async def test_an_agent_can_stay_silent(rig, autojump_clock):
    rig.model.script.append("NO_REPLY")
    async with rig.open() as host:
        reply = await host.ask("a", "chatter")
        assert (reply.text, reply.ending) == ("", "silent")


async def test_cancelling_ends_the_turn_and_the_queue_goes_on(rig, autojump_clock):
    async with rig.open() as host:
        assert not await host.cancel("a")
        await rig.start_turn()
        await host.send("a", "next", id="next")
        assert await host.cancel("a")
        assert (await host.wait_for_reply("a", "start")).ending == "cancelled"
        assert (await host.wait_for_reply("a", "next")).text == "Done."


async def test_waiting_on_a_retracted_write_ends(rig, autojump_clock):
    async with rig.open() as host:
        await host.quiesce()
        await host.send("a", "oops", id="x", coalesce=tarry.Coalesce("k"))
        await host.send("a", coalesce=tarry.Coalesce("k", retract=True))
        with pytest.raises(tarry.ConflictError, match="retracted"):
            await host.wait_for_reply("a", "x")


@pytest.mark.parametrize(
    ("address", "options", "cause"),
    [
        ("b", {"text": "x"}, "no agent 'b'"),
        ("a:", {"text": "x"}, "after its colon"),
        ("a:x\n", {"text": "x"}, "control characters"),
        ("a", {"text": " \n"}, "empty"),
        ("a", {"text": 5}, "must be a string"),
        ("a", {"text": "x", "id": ""}, "id must"),
        ("a", {"text": "x", "wake": "false"}, "wake must"),
        ("a", {"text": "x", "tags": "urgent"}, "list"),
        ("a", {"content": [call("quick")]}, "only text, image and"),
        ("a", {"text": "x", "coalesce": tarry.Coalesce("é" * 129)}, "256 bytes"),
        ("a", {"text": "x" * (16 << 20)}, "the limit is"),
    ],
)
async def test_a_bad_write_is_refused_with_its_cause(rig, autojump_clock, address, options, cause):
    async with rig.open() as host:
        with pytest.raises(tarry.TarryError, match=cause):
            await host.send(address, **options)
        assert host.status().counters.writes == 0


async def test_a_list_with_one_bad_write_sends_none(rig, autojump_clock):
    async with rig.open() as host:
        with pytest.raises(tarry.InvalidInputError, match=r"\[1\]"):
            await host.send_many("a", [tarry.Draft("good"), tarry.Draft("")])
        await trio.sleep(1)
        assert await rig.texts() == []


async def test_a_watcher_that_stalls_misses_events_and_is_told(rig, autojump_clock):
    async with rig.open() as host:
        with host.events("turn:reply") as watcher:
            for number in range(1_030):
                host.wiring.events.publish("turn:reply", number)
            events = aiter(watcher)
            for _ in range(1_024):
                await anext(events)
            await host.ask("a", "hello")
            assert (await anext(events)) == tarry.Event("events:dropped", {"count": 6})


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError, ZeroDivisionError])
async def test_whatever_a_tool_raises_becomes_its_result(autojump_clock, error):
    async def broken() -> str:
        raise error

    agent = tarry.AgentConfig(model="offline", tools=[broken])
    async with open_test_host(tarry.Config(agents={"a": agent})) as host:
        assert error.__name__ in (await host.ask("a", "/tool broken {}")).text
