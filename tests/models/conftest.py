import json
from contextlib import asynccontextmanager

import pytest

from tarry import AgentConfig, Config, HostConfig
from tarry.models import prices
from tarry.testing import MemoryStore, open_test_host
from tests.models import fakes
from tests.models.fakes.sockets import plug_in


class World:
    """An agent `a` on a fake provider, and a store that outlasts each host."""

    def __init__(self, fake):
        self.fake = fake
        self.store = MemoryStore()

    def agent(self, **keys):
        usual = {"model": f"{self.fake.provider}:fake", "base_url": "http://provider.test/v1"}
        if self.fake.api and str(keys.get("model", "openai:")).startswith("openai:"):
            usual["api"] = self.fake.api
        return AgentConfig(**usual | keys)

    @asynccontextmanager
    async def host(self, host=None, others=None, **keys):
        agents = {"a": self.agent(**keys), **(others or {})}
        config = Config(host=host or HostConfig(), agents=agents)
        async with open_test_host(config, self.store) as opened:
            yield opened
            assert not any(actor.restarts for actor in opened.status().actors)

    def calls(self):
        """The stored record of each model call."""
        rows = self.store.backend.db.query("SELECT body FROM model_calls ORDER BY n")
        return [json.loads(body) for (body,) in rows]


class Fleet:
    """Fakes of real servers on one network, and a store that outlasts each host.

    The agent is told only a name, a URL and a key for each server.
    """

    def __init__(self):
        self.fakes = []
        self.store = MemoryStore()

    def add(self, server, *, is_behind_proxy=False, **where):
        """Behind a proxy, neither the URL nor the model's name tells which server it is."""
        number = len(self.fakes)
        if is_behind_proxy:
            where = {"url": f"http://proxy{number}.test/llm/v1", "name": f"house{number}"} | where
        self.fakes.append(fake := server(key=f"secret-key-{number}", **where))
        return fake

    @asynccontextmanager
    async def host(self, fake, fallback=None, **keys):
        for prefix, each in (("", fake), ("fallback_", fallback)):
            if each:
                keys[f"{prefix}model"] = f"{each.provider}:{each.name}"
                keys |= {f"{prefix}base_url": each.url, f"{prefix}api_key": each.key}
        async with open_test_host(Config(agents={"a": AgentConfig(**keys)}), self.store) as opened:
            yield opened
            assert not any(actor.restarts for actor in opened.status().actors)


def alerts(host):
    return [alert.kind for alert in host.status().alerts]


def state(host, address="a"):
    return next(row for row in host.status().addresses if row.address == address)


def _world(fake, monkeypatch):
    plug_in(fake, monkeypatch)
    look_up = prices.look_up  # Real names have a hyphen. Others need not pay for the import.
    monkeypatch.setattr(prices, "look_up", lambda *it: look_up(*it) if "-" in it[1] else None)
    yield World(fake)
    assert fake.invalid == []


@pytest.fixture(params=[fakes.Anthropic, fakes.OpenAI])
def world(request, monkeypatch):
    yield from _world(request.param(), monkeypatch)


@pytest.fixture
def anthropic(monkeypatch):
    yield from _world(fakes.Anthropic(), monkeypatch)


@pytest.fixture
def openai(monkeypatch):
    yield from _world(fakes.OpenAI(), monkeypatch)


@pytest.fixture
def responses(monkeypatch):
    yield from _world(fakes.Responses(), monkeypatch)


@pytest.fixture
def fleet(monkeypatch):
    fleet = Fleet()
    network = fakes.Network(fleet.fakes)
    plug_in(network, monkeypatch)
    monkeypatch.setattr(prices, "look_up", lambda *_: None)
    return fleet
