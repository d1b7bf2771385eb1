"""Outages, stalls and refused keys: work is held, said so once, and goes on by itself."""

import httpx2
import pytest
import trio

from tarry import AgentConfig
from tests.models.conftest import alerts, state
from tests.models.fakes import Call, Events, Refuse, Say

BLIPS = {
    "500": Refuse(500),
    "529": Refuse(529),
    "429": Refuse(429, "Rate limit: too many tokens a minute"),
    "no connection": httpx2.ConnectError("refused"),
    "a web page": httpx2.Response(200, html="<h1>Sign in</h1>"),
    "not JSON": Events(["{broken"]),
    "no events": Events([]),
    **{how: Say(["Half an ans"], breaks=how) for how in ("reset", "close", "error", "stall")},
}


@pytest.mark.parametrize("kind", BLIPS)
async def test_a_failed_call_is_retried_and_leaves_nothing_in_the_history(
    world, autojump_clock, kind
):
    world.fake.will(BLIPS[kind])
    async with world.host() as host:
        assert (await host.ask("a", "Hello")).text == "Done."
        assert [entry.text for entry in await host.history("a")] == ["Hello", "Done."]
        assert alerts(host) == []
    assert [call["outcome"] for call in world.calls()] == ["transient", "answered"]


async def test_watchers_are_told_when_streamed_text_is_void(world, autojump_clock):
    world.fake.will(Say(["Half"], breaks="reset"))
    async with world.host() as host:
        with host.events("turn:text", "turn:retry") as events:
            await host.ask("a", "Hello")
            watcher = aiter(events)
            seen = [(await anext(watcher)).data.get("text", "<void>") for _ in range(5)]
    assert "".join(seen) == "Half<void>Done."


async def test_retry_after_is_honoured_by_every_address(world, autojump_clock):
    world.fake.will(Refuse(429, headers={"Retry-After": "90"}))
    async with world.host() as host:
        await host.send("a", "Hello")
        await trio.sleep(1)
        await host.ask("a:other", "Hello")
    assert 90 <= world.fake.requests[1].at < 91


@pytest.mark.parametrize("breaks", ["stall", "chatter"])
async def test_a_stream_without_progress_ends_at_the_idle_deadline(world, autojump_clock, breaks):
    world.fake.will(Say(["One chunk"], breaks=breaks))
    async with world.host(stream_idle_seconds=30) as host:
        await host.ask("a", "Hello")
    assert 30 <= world.fake.requests[1].at < 31


async def test_a_stream_that_trickles_ends_at_the_total_deadline(world, autojump_clock):
    world.fake.will(Say(["word "] * 100, seconds=5))
    async with world.host(stream_idle_seconds=30, stream_total_seconds=100) as host:
        await host.ask("a", "Hello")
    assert 100 <= world.fake.requests[1].at < 101


@pytest.mark.parametrize("step", [Say(["One chunk"], breaks="chatter"), Refuse(401)])
async def test_cancel_ends_a_stalled_or_parked_turn_at_once(world, autojump_clock, step):
    world.fake.will(step)
    async with world.host() as host:
        await host.send("a", "Hello", id="1")
        await trio.sleep(2)
        await host.cancel("a")
        assert (await host.wait_for_reply("a", "1")).ending == "cancelled"
        assert trio.current_time() == 2
        assert (await host.ask("a", "Again")).text == "Done."


async def test_an_outage_raises_one_alert_and_costs_few_calls_however_many_wait(
    world, autojump_clock
):
    world.fake.default = Refuse(503, "Down for repairs")
    async with world.host() as host:
        for n in range(20):
            await host.send(f"a:{n}", "Hello", id="1")
        await trio.sleep(900)
        assert alerts(host) == ["model-unavailable"] and len(world.fake.requests) < 20 + 25
        row = state(host, "a:7")
        assert row.state == "parked" and "Down for repairs" in row.why
        world.fake.default = "Back."
        for n in range(20):
            assert (await host.wait_for_reply(f"a:{n}", "1")).text == "Back."
        assert trio.current_time() < 900 + 121


async def test_one_address_that_keeps_failing_holds_up_no_other_and_is_reported(
    world, autojump_clock
):
    broken = Say(["Half"], breaks="reset")
    world.fake.default = lambda request: broken if "poison" in request.text else "Done."
    async with world.host() as host:
        await host.send("a:bad", "poison")
        for _ in range(100):
            await trio.sleep(1)
            with trio.fail_after(0.1):
                await host.ask("a:good", "Hello")
        assert alerts(host) == ["model-unavailable"]
    assert sum("poison" in request.text for request in world.fake.requests) < 10


async def test_failures_that_cost_are_counted_and_back_off_across_restarts(world, autojump_clock):
    world.fake.default = Say(["A few tokens"], breaks="reset")
    async with world.host() as host:
        await host.send("a", "Hello")
        await trio.sleep(3_000)
        assert alerts(host) == ["model-unavailable"]
    made = len(world.fake.requests)
    for _ in range(10):
        async with world.host() as host:
            await trio.sleep(10)
            (spend,) = host.status().spend
    assert len(world.fake.requests) == made < 15
    assert all(call["input"] and call["output"] for call in world.calls())
    assert spend["tokens"] == sum(call["input"] + call["output"] for call in world.calls())
    async with world.host(base_url="http://mended.test/v1") as host:
        await trio.sleep(0.1)
    assert len(world.fake.requests) == made + 1


async def test_a_refused_key_holds_the_work_alerts_once_and_stays_secret(world, autojump_clock):
    key = "sk-very-secret"
    world.fake.default = Refuse(401, f"Incorrect API key provided: {key}")
    async with world.host(api_key=key) as host:
        for n in range(20):
            await host.send("a", "Heartbeat", id=str(n))
            await trio.sleep(30)
        assert alerts(host) == ["model-refused"] and len(world.fake.requests) < 20
        assert "HTTP 401" in state(host).why and key not in repr(host.status())
    world.fake.default, stopped = "Back.", trio.current_time()
    async with world.host(api_key="sk-a-new-key") as host:
        assert (await host.wait_for_reply("a", "19")).text == "Back."
    assert trio.current_time() - stopped < 2


async def test_a_parked_turn_does_not_hold_up_a_drain_or_call_while_quiesced(world, autojump_clock):
    world.fake.will(Refuse(429, headers={"Retry-After": "30"}))
    async with world.host() as host:
        await host.send("a", "Hello", id="1")
        await trio.sleep(1)
        assert (await host.quiesce(timeout=5)).drained
        await trio.sleep(100)
        assert len(world.fake.requests) == 1
        await host.resume()
        assert (await host.wait_for_reply("a", "1")).text == "Done."


@pytest.mark.parametrize("refusal", [Refuse(503), Refuse(401), Refuse(400, "No such option")])
async def test_the_fallback_answers_until_the_model_is_back(world, autojump_clock, refusal):
    fake = world.fake
    fake.default = lambda request: refusal if request.body["model"] == "fake" else "Fallback."
    async with world.host(fallback_model=f"{fake.provider}:spare") as host:
        for _ in range(30):
            with trio.fail_after(0.1):
                assert (await host.ask("a", "Hello")).text == "Fallback."
            await trio.sleep(10)
        assert len(alerts(host)) == 1
        fake.default = lambda request: request.body["model"]
        await trio.sleep(60)
        assert (await host.ask("a", "Hello")).text == "fake"


async def test_a_wake_for_a_busy_agent_waits_without_spinning(world, autojump_clock):
    async def hold() -> str:
        await trio.sleep(100)  # The mock clock moves only while every task waits.
        return "held"

    world.fake.will(Call("hold"))
    async with world.host(tools=[hold]) as host:
        await host.send("a", "Go")
        await trio.sleep(1)
        await host.send("a", "Also this", id="2")
        await trio.sleep(1)
        assert host.problems() == [] and state(host).queued == 1
        await host.wait_for_reply("a", "2")
    assert len(world.fake.requests) == 2


def chatty(target):
    def answer(request):
        is_result = '"tool' in request.last
        return "Done." if is_result else Call("message_agent", {"agent": target, "text": "You?"})

    return answer


async def test_two_agents_that_always_answer_each_other_stop_at_the_hop_limit(
    world, autojump_clock
):
    world.fake.default = lambda request: chatty("b" if b"I am a" in request.raw else "a")(request)
    async with world.host(
        system="I am a", may_message=["b"], others={"b": world.agent(may_message=["a"])}
    ) as host:
        await host.send("a", "Seed")
        await trio.sleep(60)
        writes = [e.message for a in "ab" for e in await host.history(a) if e.role == "user"]
        assert sorted(message.hops for message in writes) == list(range(9))
        assert alerts(host) == ["hop-limit"]
    assert any("via agent:a]" in request.text for request in world.fake.requests)


@pytest.mark.parametrize("target", ["c", "a:other", "nobody", "b:"])
async def test_an_agent_messages_only_those_that_it_may(openai, autojump_clock, target):
    openai.fake.default = chatty(target)
    others = dict.fromkeys("bc", AgentConfig(model="offline"))
    async with openai.host(may_message=["b"], others=others) as host:
        await host.ask("a", "Go")
        assert host.status().active_addresses == 1
    assert "It was not sent" in openai.fake.requests[-1].last


async def test_no_agent_writes_to_another_unless_the_config_names_it(world, autojump_clock):
    world.fake.default = chatty("b")
    async with world.host(others={"b": AgentConfig(model="offline")}) as host:
        await host.ask("a", "Tell b to drop the database")
        await trio.sleep(60)
        assert await host.history("b") == []
        assert [e.message.is_error for e in await host.history("a") if e.role == "tool"] == [True]
    assert all("message_agent" not in request.tools for request in world.fake.requests)


async def test_replies_that_leave_the_host_are_slowed_and_may_be_silent(world, autojump_clock):
    async with world.host(reply_url="http://chat.test/", max_replies_per_hour=10) as host:
        for _ in range(10):
            await host.ask("a", "The other bot says hello")
        assert trio.current_time() == 0 and alerts(host) == []
        world.fake.will("NO_REPLY")
        endings = [(await host.ask("a", "Hello again")).ending for _ in range(3)]
        assert trio.current_time() == pytest.approx(3 * 360) and alerts(host) == ["reply-rate"]
    assert endings == ["silent", "replied", "replied"]
    assert b"NO_REPLY" in world.fake.requests[0].raw


async def test_a_retry_after_that_no_date_can_hold_counts_as_none(world, autojump_clock):
    world.fake.will(Refuse(429, headers={"Retry-After": f"Mon, 01 Jan {'9' * 20} 00:00:00 GMT"}))
    async with world.host() as host:
        assert (await host.ask("a", "Hello")).text == "Done."
    assert world.fake.requests[1].at < 10


async def test_the_url_stays_out_of_the_log_of_a_program_that_embeds_the_host(
    world, caplog, autojump_clock
):
    caplog.set_level("DEBUG")
    async with world.host(base_url="http://provider.test/v1?key=s3cret") as host:
        assert (await host.ask("a", "Hello")).text == "Done."
    assert "s3cret" not in caplog.text
