"""Model calls wait in one fair line for each account, which finds the provider's limit."""

import json

import httpx2
import pytest
import trio

import tarry
from tarry.actors.agent.provider_line import FIRST_PLACES
from tarry.testing import ScriptedModel, open_test_host
from tests.models.conftest import alerts
from tests.models.fakes import Refuse


class Provider:
    """Makes a fake take a while over each answer, and refuse the calls past its limit."""

    def __init__(self, fake, monkeypatch, seconds=1.0):
        self.limit, self.refusal, self.is_up = 1 << 30, Refuse(429), True
        self.at_once = self.peak = self.refused = 0
        self.started = []  # Each is a time and a request's bytes.
        handle = fake.handle_async_request

        async def handle_slowly(request):
            if not self.is_up or self.at_once >= self.limit:
                self.refused += 1
                await trio.sleep(0.01)
                status = self.refusal.status if self.is_up else 503
                return httpx2.Response(status, headers=self.refusal.headers, json={"error": "No."})
            self.started.append((trio.current_time(), request.content))
            self.at_once += 1
            self.peak = max(self.peak, self.at_once)
            try:
                await trio.sleep(seconds)
            finally:
                self.at_once -= 1
            return await handle(request)

        monkeypatch.setattr(fake, "handle_async_request", handle_slowly)


@pytest.fixture
def provider(openai, monkeypatch):
    return Provider(openai.fake, monkeypatch)


async def ask_all(host, addresses):
    async with trio.open_nursery() as nursery:
        for address in addresses:
            nursery.start_soon(host.ask, address, "Hello")


def many(count, agent="a"):
    return [f"{agent}:{number}" for number in range(count)]


async def test_the_line_finds_the_providers_limit_and_sees_it_lifted(
    openai, provider, autojump_clock
):
    provider.limit = 20
    async with openai.host() as host:
        await ask_all(host, many(400))
        assert trio.current_time() < 25 and provider.refused < 200 and not alerts(host)
        provider.limit, provider.peak = 1 << 30, 0
        await trio.sleep(30)
        await ask_all(host, many(400))
    assert provider.peak == 400 and len(provider.started) == 800


async def test_calls_leave_gradually_after_an_outage_and_none_is_made_twice(
    openai, provider, autojump_clock
):
    provider.is_up = False
    async with openai.host() as host, trio.open_nursery() as nursery:
        nursery.start_soon(ask_all, host, many(500))
        await trio.sleep(60)
        assert provider.refused < 2 * FIRST_PLACES
        provider.is_up = True
    times = [at for at, _ in provider.started]
    assert len(times) == 500
    assert max(sum(at <= other < at + 0.04 for other in times) for at in times) < 2 * FIRST_PLACES


async def test_retry_after_holds_every_agent_of_the_account_and_no_other(
    openai, provider, autojump_clock
):
    provider.limit, provider.refusal = 1, Refuse(429, headers={"Retry-After": "60"})
    others = {"same": openai.agent(), "apart": openai.agent(api_key="another")}
    async with openai.host(others=others) as host, trio.open_nursery() as nursery:
        nursery.start_soon(ask_all, host, many(2))
        await trio.sleep(5)  # By now the call that was taken has succeeded.
        provider.limit = 100
        nursery.start_soon(host.ask, "same", "Hello")
        await host.ask("apart", "Hello")
        (line,) = [each for each in host.lines() if each.name.startswith("account")]
        assert (line.waiting, line.why) == (2, "the provider has asked for a pause")
    assert [round(at) for at, _ in provider.started][:3] == [0, 5, 60]


async def test_a_fallback_on_the_same_account_answers_during_a_pause(openai, autojump_clock):
    pause = Refuse(429, headers={"Retry-After": "600"})
    openai.fake.rejects = lambda request: pause if request.body["model"] == "fake" else None
    async with openai.host(fallback_model="openai:other") as host:
        await ask_all(host, many(3))
        await host.ask("a", "Hello")
    assert trio.current_time() < 1


async def test_one_request_that_is_always_refused_slows_no_other(openai, provider, autojump_clock):
    openai.fake.rejects = lambda request: Refuse(429) if "greedy" in request.text else None
    async with openai.host() as host:
        await host.send("a", "greedy")
        for _ in range(10):
            await ask_all(host, many(30))
    assert trio.current_time() < 20


async def test_an_agent_keeps_to_its_share_and_leaves_room(openai, provider, autojump_clock):
    others = {"b": openai.agent()}
    async with openai.host(others=others, max_calls_at_once=3) as host:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask_all, host, many(300))
            await trio.sleep(0.5)
            await host.ask("b", "Hello")
            assert trio.current_time() < 2
            (line,) = [each for each in host.lines() if each.name == "share of a"]
            assert (line.running, line.waiting) == (3, 294)
        assert provider.peak == 4


async def test_waiting_calls_hold_up_no_drain_and_a_cancel_frees_a_place(
    openai, provider, autojump_clock
):
    async with openai.host(max_calls_at_once=1) as host:
        for address in many(4):
            await host.send(address, "Hello", id="1")
        await trio.sleep(0.5)
        assert (await host.quiesce()).drained and len(provider.started) == 1
        for address in many(3)[1:]:
            assert await host.cancel(address)
        await host.resume()
        assert (await host.wait_for_reply("a:3", "1")).text == "Done."
        assert len(provider.started) == 2 and not any(it.running for it in host.lines())


def scripted(**keys):
    model = ScriptedModel(seconds=1)
    config = tarry.Config(agents={"a": tarry.AgentConfig(model=model, **keys)})
    return model, open_test_host(config)


@pytest.mark.parametrize("keys", [{"max_calls_at_once": 1}, {"max_awake": 1}])
@pytest.mark.parametrize("address", ["a:new", "a:15"])
async def test_an_urgent_write_puts_its_address_ahead_and_keeps_its_order(
    autojump_clock, keys, address
):
    _, opening = scripted(**keys)
    async with opening as host:
        for each in many(20):
            await host.send(each, "Routine")
        await trio.sleep(0.5)
        await host.ask(address, "Page", urgent=True)
        assert trio.current_time() < 4.5
        texts = [entry.text for entry in await host.history(address) if entry.write_id]
        assert texts == (["Page"] if address == "a:new" else ["Routine", "Page"])


async def test_addresses_that_wait_for_a_wake_rule_hold_no_place(autojump_clock):
    rule = tarry.WakeRule(wake="debounce", quiet_seconds=600, longest_wait_seconds=600)
    model, opening = scripted(max_awake=5, wake=[rule])
    async with opening as host:
        for each in many(50):
            await host.send(each, "Chatter")
        await host.ask("a:page", "Page")
        assert trio.current_time() < 2 and len(host.wiring.addresses.awake) <= 5
        waiting = [each for each in host.status(100).addresses if each.address != "a:page"]
        assert {each.why for each in waiting} == {"a wake rule is holding its turn back"}
        await trio.sleep(590)
        assert len(model.requests) == 1
        await trio.sleep(30)
        assert len(model.requests) == 51


async def test_a_long_wait_for_max_awake_shows_in_the_health(autojump_clock):
    _, opening = scripted(max_awake=1)
    async with opening as host:
        for each in many(100):
            await host.send(each, "Hello")
        await trio.sleep(70.5)
        (line,) = [each for each in host.lines() if each.name.startswith("awake")]
        assert (line.waiting, line.oldest_wait_seconds) == (29, 70.5)
        assert "max_awake" in host.problems()[0]


def pause_the_first_model(openai, monkeypatch):
    handle = openai.fake.handle_async_request

    async def refuse_the_first(request):
        if json.loads(request.content)["model"] == "other":
            return await handle(request)
        await trio.sleep(0.02)
        return httpx2.Response(429, headers={"Retry-After": "600"}, json={"error": "No."})

    monkeypatch.setattr(openai.fake, "handle_async_request", refuse_the_first)


@pytest.mark.parametrize(("asks", "limit"), [(3 * FIRST_PLACES, 1_000), (20, 5)])
async def test_the_fallback_answers_all_while_the_first_model_is_paused(
    openai, provider, monkeypatch, autojump_clock, asks, limit
):
    provider.limit = limit
    pause_the_first_model(openai, monkeypatch)
    async with openai.host(fallback_model="openai:other") as host:
        await ask_all(host, many(asks))
        assert trio.current_time() < 60


async def test_a_line_does_not_widen_during_a_quiesce(openai, provider, autojump_clock):
    provider.limit = 20
    async with openai.host() as host, trio.open_nursery() as nursery:
        nursery.start_soon(ask_all, host, many(300))
        await trio.sleep(3)
        await host.quiesce()
        await trio.sleep(60)
        refused = provider.refused
        await host.resume()
        await trio.sleep(0.005)
        assert provider.at_once == 20
        assert provider.refused - refused < 40


async def test_idle_addresses_give_way_after_an_urgent_one_has_passed_max_awake(
    openai, autojump_clock
):
    async with openai.host(max_awake=2) as host:
        await ask_all(host, many(2))
        await host.quiesce()
        await host.send("a:urgent", "Hello", urgent=True)
        await host.resume()
        await trio.sleep(1)
        with trio.fail_after(5):
            assert await host.ask("a:other", "Hello")


async def test_a_long_line_that_moves_is_healthy(openai, provider, autojump_clock):
    async with openai.host(max_calls_at_once=1) as host, trio.open_nursery() as nursery:
        nursery.start_soon(ask_all, host, many(80))
        await trio.sleep(70.5)
        assert max(line.oldest_wait_seconds for line in host.lines()) > 70
        assert not host.problems()


async def test_turns_that_wait_out_an_outage_show_as_a_line(openai, provider, autojump_clock):
    provider.is_up = False
    async with openai.host() as host, trio.open_nursery() as nursery:
        nursery.start_soon(ask_all, host, many(20))
        await trio.sleep(70.005)
        (line,) = [each for each in host.lines() if each.name == "parked turns of a"]
        assert line.waiting >= 19 and line.oldest_wait_seconds > 60
        assert host.problems()
        provider.is_up = True
