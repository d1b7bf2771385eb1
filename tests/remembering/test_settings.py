"""An address's own context and model."""

import pytest
import trio

from tarry.messages.config.agent import Price
from tarry.messages.errors import ConflictError, InvalidInputError
from tarry.messages.turns import Settings
from tests.models.conftest import alerts
from tests.models.fakes import Say, Think

PRICE = Price(input_usd=1, output_usd=1)


def change(host, address="a:1", **settings):
    return host.command("agent.settings", address=address, **settings)


async def test_settings_hold_for_one_address_until_each_is_cleared(world, autojump_clock):
    async def asked(host, address):
        await host.ask(address, "Go")
        body = world.fake.requests[-1].body
        return body["model"], "Be brief.\\n\\nA gold customer." in repr(body)

    async with world.host(system="Be brief.") as host:
        await change(host, context="A gold customer.")
        assert await change(host, model=f"{world.fake.provider}:other") == Settings(
            "A gold customer.", f"{world.fake.provider}:other"
        )
        assert await asked(host, "a:1") == ("other", True)
        assert await asked(host, "a:2") == ("fake", False)
    async with world.host(system="Be brief.") as host:
        assert await asked(host, "a:1") == ("other", True)
        await change(host, model="")
        assert await asked(host, "a:1") == ("fake", True)
        await change(host, context="")
        assert await asked(host, "a:1") == ("fake", False)
        assert await host.command("agent.get_settings", address="a:1") == Settings()


async def test_thinking_that_was_signed_with_the_old_prompt_is_dropped(anthropic, autojump_clock):
    anthropic.fake.will([Think("Old thought."), "One."], "Two.")
    async with anthropic.host() as host:
        await host.ask("a:1", "Go")
        await change(host, context="A gold customer.")
        await host.ask("a:1", "Again")
    _, second = anthropic.fake.requests
    assert "Old thought." not in second.text


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({}, "Give context, model or both"),
        ({"model": "gpt"}, "must be"),
        ({"model": "openai:x"}, "OPENAI_API_KEY"),
        ({"model": "anthropic:other"}, "price of anthropic:other is unknown"),
        ({"context": "Honk. " * 8_000}, "too long"),
    ],
)
async def test_what_cannot_run_is_refused(anthropic, autojump_clock, monkeypatch, settings, why):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    async with anthropic.host(daily_usd=5, price_per_million=PRICE, context_tokens=8_000) as host:
        with pytest.raises(InvalidInputError, match=why):
            await change(host, **settings)
        assert await host.command("agent.get_settings", address="a:1") == Settings()


async def test_a_turn_keeps_its_settings(anthropic, autojump_clock):
    anthropic.fake.will(Say([], breaks="stall"))
    async with anthropic.host() as host:
        await host.send("a:1", "Go")
        await trio.sleep(1)
        with pytest.raises(ConflictError, match="in a turn"):
            await change(host, context="Late.")
        await host.cancel("a:1")


async def test_the_agents_ceiling_holds_for_another_model(anthropic, autojump_clock):
    async with anthropic.host(daily_tokens=0) as host:
        await change(host, model="anthropic:other")
        await host.send("a:1", "Go")
        await trio.sleep(5)
        assert "spend-ceiling" in alerts(host) and not anthropic.fake.requests


async def test_a_model_that_a_new_config_cannot_run_gives_way(anthropic, autojump_clock):
    async with anthropic.host() as host:
        await change(host, model="anthropic:other")
    async with anthropic.host(daily_usd=5, price_per_million=PRICE) as host:
        await host.ask("a:1", "Go")
        assert alerts(host) == ["settings-unusable"]
    assert anthropic.fake.requests[-1].body["model"] == "fake"
