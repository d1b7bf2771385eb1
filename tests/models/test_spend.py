"""What each call costs, and the ceilings on a day's calls."""

import pytest
import trio

from tarry import AgentConfig, Config, ConfigError, HostConfig
from tarry.messages.config.agent import Price
from tarry.messages.config.token import TokenConfig
from tarry.messages.history import Usage
from tarry.models import prices
from tarry.testing import open_test_host
from tests.models.conftest import alerts, state
from tests.models.fakes import Call, Say

THOUSAND = Say(["Done."], input_tokens=993)  # With its 7 tokens of output.
DOLLAR_A_CALL = Price(input_usd=1_000, output_usd=1_000)
HOURS_TO_MIDNIGHT = 16


async def test_usage_is_recorded_however_a_turn_ends(world, autojump_clock):
    async def note() -> str:
        return "noted"

    world.fake.will(Call("note"), Call("note"), Say(["One chunk"], breaks="stall"))
    async with world.host(tools=[note], max_steps=2) as host:
        assert (await host.ask("a", "Loop")).ending == "stopped"
        await host.send("a", "Stall", id="1")
        await trio.sleep(1)
        await host.cancel("a")
        await host.wait_for_reply("a", "1")
        used = state(host).tokens
    calls = world.calls()
    assert [call["outcome"] for call in calls] == ["answered", "answered", "cancelled"]
    assert all(call["input"] and call["output"] for call in calls)
    assert used == sum(call["input"] + call["output"] for call in calls)


async def test_summaries_are_recorded(world, autojump_clock):
    async with world.host(context_tokens=2_000) as host:
        for _ in range(15):
            await host.ask("a", "words " * 50)
    purposes = ["summary" if request.is_summary else "turn" for request in world.fake.requests]
    assert "summary" in purposes and [call["purpose"] for call in world.calls()] == purposes


@pytest.mark.parametrize(
    "ceiling",
    [
        {"daily_tokens": 3_000},
        {"daily_usd": 3.0, "price_per_million": DOLLAR_A_CALL},
        {"host": HostConfig(daily_tokens=3_000)},
        {"host": HostConfig(daily_usd=3.0), "price_per_million": DOLLAR_A_CALL},
    ],
)
async def test_a_ceiling_holds_work_across_a_restart_until_the_next_day(
    openai, autojump_clock, ceiling
):
    openai.fake.default = THOUSAND
    async with openai.host(**ceiling) as host:
        for n in range(10):
            await host.send(f"a:{n}", "Heartbeat", id="1")
            await trio.sleep(1)
        assert (
            alerts(host) == ["spend-warning", "spend-ceiling"]
            and "daily_" in state(host, "a:9").why
        )
        assert (await host.quiesce(timeout=1)).drained
        await host.resume()
    async with openai.host(**ceiling) as host:
        await trio.sleep(HOURS_TO_MIDNIGHT * 3_600 - 100)
        assert len(openai.fake.requests) == 3 and host.status().spend[0]["tokens"] == 3_000
        await trio.sleep(200)
        assert len(openai.fake.requests) == 6


async def test_the_hosts_ceiling_counts_all_its_agents(openai, autojump_clock):
    openai.fake.default = THOUSAND
    async with openai.host(HostConfig(daily_tokens=2_000), {"b": openai.agent()}) as host:
        await host.ask("a", "One")
        await host.ask("b", "Two")
        await host.send("b", "Three")
        await trio.sleep(60)
        assert len(openai.fake.requests) == 2 and "host's" in state(host, "b").why


async def test_a_request_that_would_pass_the_ceiling_is_not_sent(world, autojump_clock):
    async with world.host(daily_tokens=1_000) as host:
        await host.send("a", "words " * 5_000)
        await trio.sleep(60)
        assert world.fake.requests == [] and state(host).state == "parked"


async def test_calls_made_at_once_cannot_pass_a_ceiling_together(world, autojump_clock):
    world.fake.default = Say(["Done."], input_tokens=993, seconds=1)
    async with world.host(daily_tokens=5_000, max_output_tokens=1_000) as host:
        for n in range(50):
            await host.send(f"a:{n}", "Hello")
        await trio.sleep(600)
    assert len(world.fake.requests) == 5


async def test_an_unknown_price_is_not_zero(world, autojump_clock):
    async with world.host() as host:
        await host.ask("a", "Hello")
        (spend,) = host.status().spend
    assert spend["usd"] is None and spend["unpricedTokens"] == spend["tokens"] > 0
    with pytest.raises(ConfigError, match=r"agents\.a\.price_per_million"):
        async with world.host(daily_usd=5):
            pass


async def test_the_offline_model_is_free_under_a_money_ceiling(openai, autojump_clock):
    others = {"b": AgentConfig(model="offline", daily_usd=0)}
    async with openai.host(others=others) as host:
        assert "Hello" in (await host.ask("b", "Hello")).text


@pytest.mark.parametrize("input_tokens", [10_000, 300_000])
@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-4-5", "openai:gpt-4o"])
def test_rates_agree_with_the_price_library(model, input_tokens):
    import genai_prices

    provider, name = model.split(":")
    counts = genai_prices.Usage(
        input_tokens=input_tokens, output_tokens=500, cache_read_tokens=4_000, cache_write_tokens=90
    )
    expected = genai_prices.calc_price(counts, name, provider_id=provider).total_price
    rates = prices.look_up(provider, name, "http://proxy.test/v1")
    assert rates.usd(Usage(input_tokens, 500, 4_000, 90)) == pytest.approx(float(expected))
    assert prices.look_up(provider, "no-such-model", "http://proxy.test/v1") is None


async def test_a_listed_model_is_priced_with_no_config(openai, autojump_clock):
    async with openai.host(model="openai:gpt-4o") as host:
        await host.ask("a", "Hello")
        assert host.status().spend[0]["usd"] > 0


async def send_each(host, addresses):
    for address in addresses:
        await host.send(address, "Hello")
        await trio.sleep(1)


async def test_each_ceiling_warns_once_a_day_at_four_fifths(openai, autojump_clock):
    openai.fake.default = THOUSAND
    async with openai.host(daily_tokens=10_000) as host:
        await send_each(host, [f"a:{n}" for n in range(7)])
        assert alerts(host) == []
        await send_each(host, ["a:7", "a:8", "a:9"])
        (warning,) = host.status().alerts
        assert warning.kind == "spend-warning" and "8,000 of 10,000" in warning.reason
        assert len(openai.fake.requests) == 10  # With no urgent sender, no reserve is kept.
        await trio.sleep(86_400)
        await send_each(host, [f"a:{n}" for n in range(8)])
        assert alerts(host) == ["spend-warning"] * 2


@pytest.mark.parametrize("ceiling", ["daily_tokens", "daily_tokens_per_address"])
async def test_an_urgent_write_frees_its_turn_to_use_the_reserve(openai, autojump_clock, ceiling):
    openai.fake.default = THOUSAND
    async with openai.host(**{ceiling: 40_000}) as host:
        await host.ask("a", "Page", urgent=True)
        await send_each(host, ["a"] * 40)
        assert 34 <= len(openai.fake.requests) <= 36 and state(host).state == "parked"
        with trio.fail_after(1):
            assert (await host.ask("a", "Page", urgent=True)).text == "Done."
        for _ in range(10):
            await host.send("a", "Page", urgent=True)
            await trio.sleep(1)
        assert 38 <= len(openai.fake.requests) <= 40  # The ceiling holds for urgent turns too.


@pytest.mark.parametrize(("reaches", "calls"), [("a:*", 9), ("b:*", 10)])
async def test_a_token_that_may_be_urgent_has_a_reserve_kept(
    openai, autojump_clock, reaches, calls
):
    openai.fake.default = THOUSAND
    token = TokenConfig(secret="s" * 40, may=["send", "urgent"], agents=[reaches])
    agents = {"a": openai.agent(daily_tokens=10_000), "b": openai.agent()}
    config = Config(
        host=HostConfig(alert_webhook="http://alerts.test/"), agents=agents, tokens={"t": token}
    )
    async with open_test_host(config, openai.store) as host:
        await send_each(host, [f"a:{n}" for n in range(12)])
    assert len(openai.fake.requests) == calls


@pytest.mark.parametrize(
    "cap",
    [
        {"daily_tokens_per_address": 2_000},
        {"daily_usd_per_address": 2.0, "price_per_million": DOLLAR_A_CALL},
    ],
)
async def test_an_addresss_cap_holds_that_address_alone(openai, autojump_clock, cap):
    openai.fake.default = THOUSAND
    async with openai.host(**cap) as host:
        await send_each(host, ["a:stranger"] * 3)
        await trio.sleep(600)
        assert alerts(host) == ["spend-warning", "spend-ceiling"] and host.problems() == []
        assert "per_address" in state(host, "a:stranger").why
        assert (await host.ask("a:other", "Hello")).text == "Done."
    async with openai.host(**cap) as host:
        await trio.sleep_until(HOURS_TO_MIDNIGHT * 3_600 - 100)
        assert len(openai.fake.requests) == 3
        await trio.sleep(200)
        assert len(openai.fake.requests) == 4


async def test_a_tiny_ceiling_is_not_shown_as_nothing(openai, autojump_clock):
    async with openai.host(daily_usd=0.00025, price_per_million=DOLLAR_A_CALL) as host:
        await send_each(host, ["a"])
        assert "$0.00 of $0.00025 used" in host.status().alerts[-1].reason


async def test_addresses_at_their_caps_keep_no_other_from_waking(openai, autojump_clock):
    openai.fake.default = THOUSAND
    async with openai.host(daily_tokens_per_address=1_000, max_awake=2) as host:
        await send_each(host, [f"a:{n}" for n in range(10)] * 2)
        with trio.fail_after(1):
            await host.ask("a:other", "Hello")
            assert await host.cancel("a:0")
        await trio.sleep(600)
        assert host.problems() == [] and "per_address" in state(host, "a:1").why
    async with openai.host(daily_tokens_per_address=5_000, max_awake=2):
        await trio.sleep(10)
        assert len(openai.fake.requests) == 11 + 9


async def test_an_addresss_cap_in_dollars_needs_a_price(openai, autojump_clock):
    with pytest.raises(ConfigError, match="price_per_million"):
        async with openai.host(daily_usd_per_address=5):
            pass
