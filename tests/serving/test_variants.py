"""What the host keeps for the models that addresses choose."""

import pytest

import tarry
from tarry.api.agents import AgentBuilder
from tarry.messages.errors import ConfigError, InvalidInputError
from tarry.testing import MemoryStore, ScriptedModel, open_test_host


def open_desk():
    config = tarry.Config(agents={"desk": tarry.AgentConfig(model=ScriptedModel())})
    return open_test_host(config, MemoryStore())


async def test_a_model_has_a_router_only_once_it_takes_a_turn(autojump_clock):
    async with open_desk() as host:
        await host.command("agent.settings", address="desk", model="offline")
        assert not host.wiring.variants.routers
        await host.ask("desk", "Hello.")
        assert list(host.wiring.variants.routers) == [("desk", "offline")]


async def test_a_model_that_cannot_be_used_gives_its_own_cause(autojump_clock, monkeypatch):
    def refuse(*_):
        raise ConfigError("another cause")

    async with open_desk() as host:
        monkeypatch.setattr(AgentBuilder, "_route", refuse)
        with pytest.raises(InvalidInputError, match="another cause"):
            await host.command("agent.settings", address="desk", model="offline")
