"""`message.trace`, `spend.list`, and the metrics that come from the store."""

import json
import re
from pathlib import Path

import attrs
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

import tarry as api
from tarry.cli.receipts import say_trace
from tarry.commands.command import Caller
from tarry.http.capacity import HttpStatus
from tarry.http.metrics import scrape
from tarry.messages.access import OWNER, Grant
from tarry.messages.config.agent import Price
from tarry.messages.config.triggers import WebhookConfig
from tarry.messages.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from tarry.store import filtered, schema
from tarry.store.sqlite import DIALECT, SqliteDatabase
from tarry.testing import MemoryStore, open_test_host
from tests.models.conftest import openai  # noqa: F401  (It is a fixture.)
from tests.models.fakes import Say

PRICE = Price(input_usd=1_000, output_usd=1_000)
ROLL_BACK = '/tool roll_back {"version": "7"}'


async def roll_back(version: str) -> str:
    """Roll production back."""
    return f"rolled back to {version}"


def open_host(store=None, **keys):
    agent = api.AgentConfig(
        model="offline",
        tools=[roll_back],
        approve=["roll_back"],
        price_per_million=PRICE,
        **keys,
    )
    hooks = {"git": WebhookConfig(agent="a", scheme="github", secret="s" * 32)}
    return open_test_host(api.Config(agents={"a": agent, "b": agent}, webhooks=hooks), store)


def limited(*globs):
    return Grant.of("desk", "token:desk", ["read", "metrics"], globs)


async def call(host, name, grant, **fields):
    command = host.commands.find(name)
    result, _ = await command.finish(await command.begin(fields, Caller(grant=grant)))
    return command.to_json(result)


async def metrics(host, grant=OWNER):
    http = HttpStatus(*[0] * len(attrs.fields(HttpStatus)))
    text = (await scrape(host, http, grant)).body.decode()
    return {
        (sample.name.removeprefix("tarry_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_a_trace_follows_a_delivery_through_its_approval(autojump_clock, capsys):
    async with open_host() as host:
        await host.ask("a:1", "An earlier turn")
        before = host.status().spend[0]["tokens"]
        await host.ask("a:1", ROLL_BACK, id="webhook:git:d-1")
        (approval,) = await host.features.approvals.pending()
        assert (await host.command("message.trace", id="d-1"))["laterTurns"] == []
        await trio.sleep(3_000)
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
        spent = host.status().spend[0]["tokens"] - before
        await host.ask("a:1", "A later turn")
        trace = await host.command("message.trace", id="d-1")
        assert trace == await host.command("message.trace", id="d-1", address="a:1")
    assert [(each["id"], each["state"]) for each in trace["approvals"]] == [
        (approval.id, "approved")
    ]
    assert "rolled back to 7" in trace["laterTurns"][0]["reply"]
    assert trace["cost"]["tokens"] == spent and trace["cost"]["usd"] == pytest.approx(spent / 1_000)
    say_trace(trace)
    out = capsys.readouterr().out
    places = [out.index(it) for it in ("model call", "roll_back: approved", "rolled back", "Cost:")]
    assert places == sorted(places)


async def test_a_trace_has_the_calls_that_failed(openai, autojump_clock):  # noqa: F811
    openai.fake.will(Say(["Half"], breaks="stall"))
    async with openai.host(price_per_million=PRICE) as host:
        await host.ask("a", "Hello", id="1")
        failed, answered = (await host.command("message.trace", id="1"))["modelCalls"]
    assert (failed["outcome"], answered["outcome"]) == ("transient", "answered")
    assert failed["usd"] > 0 and failed["estimated"]


async def test_a_trace_says_why_a_turn_is_parked(autojump_clock):
    async with open_host(daily_tokens=1) as host:
        await host.send("a", "Hello", id="1")
        await trio.sleep(1)
        assert "daily_tokens" in (await host.command("message.trace", id="1"))["why"]


async def test_a_trace_shows_a_grant_only_its_own_addresses(autojump_clock):
    async with open_host() as host:
        for address in ("a:1", "b:1"):
            await host.ask(address, "Hello", id="same")
        await host.wiring.writer.commit(filtered.NoteFiltered("git", "d-2", 0.0))
        with pytest.raises(ConflictError, match="a:1 same; b:1 same"):
            await host.command("message.trace", id="same")
        assert (await host.command("message.trace", id="d-2"))["state"] == "filtered"
        assert (await call(host, "message.trace", limited("b:*"), id="same"))["agent"] == "b:1"
        with pytest.raises(ForbiddenError):
            await call(host, "message.trace", limited("b:*"), id="same", address="a:1")
        for id in ("same", "d-2", "\0"):
            with pytest.raises(NotFoundError):
                await call(host, "message.trace", limited("b:2"), id=id)


@pytest.mark.parametrize(
    ("globs", "seen"),
    [
        (["*"], {"a", "a:1", "a:12", "a:2", "b:1"}),
        (["a"], {"a"}),
        (["a:1", "a:1*", "a:12"], {"a:1", "a:12"}),
        (["*:1"], {"a:1", "b:1"}),
        (["a:?", "b*"], {"a:1", "a:2", "b:1"}),
        ([], set()),
    ],
)
async def test_spend_adds_up_to_what_a_grant_may_see(autojump_clock, globs, seen):
    async with open_host() as host:
        for _ in range(2):
            await trio.sleep(86_400)
            for address in ("a", "a:1", "a:12", "a:2", "b:1"):
                await host.ask(address, "Hello")
        lists = {
            by: (await call(host, "spend.list", limited(*globs), by=by))["spend"]
            for by in ("day", "agent", "address")
        }
    assert {row["address"] for row in lists["address"]} == seen
    assert len(lists["address"]) == 2 * len(seen) and len(lists["day"]) == 2 * bool(seen)
    assert len({sum(row["tokens"] for row in rows) for rows in lists.values()}) == 1


async def test_spend_lists_the_newest_day_and_the_largest_first(autojump_clock):
    async with open_host() as host:
        await host.ask("a:old", "Hello")
        await trio.sleep(86_400)
        await host.ask("a:1", "Hello")
        await host.ask("a:2", "Hello " * 100)
        rows = await host.command("spend.list", by="address")
        assert [row.address for row in rows] == ["a:2", "a:1", "a:old"]
        assert await host.command("spend.list", by="address", limit=1) == rows[:1]
        assert await host.command("spend.list", by="address", until=rows[2].day) == rows[2:]
        for bad in ({"since": "yesterday"}, {"limit": 0}, {"by": "model"}):
            with pytest.raises(InvalidInputError):
                await host.command("spend.list", **bad)


def test_the_migration_adds_up_the_calls_of_format_1(monkeypatch):
    db = SqliteDatabase(":memory:")
    with monkeypatch.context() as older:
        older.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
        schema.migrate(db, 0, DIALECT)
    calls = [("a:1", 0.0, json.dumps({"input": 7, "output": 3, "usd": usd})) for usd in (0.5, None)]
    db.insert("model_calls (address, at, body)", calls)
    schema.migrate(db, 1, DIALECT)
    assert db.query("SELECT * FROM address_spend") == [("1970-01-01", "a:1", "a", 20, 0.5, 10)]


async def test_the_metrics_count_what_waits_for_each_grant(autojump_clock):
    async with open_host(daily_tokens_per_address=5_000, daily_usd=50) as host:
        await host.ask("a:1", ROLL_BACK)
        await host.send("b:1", "words " * 5_000)
        await trio.sleep(100)
        everything, own = await metrics(host), await metrics(host, limited("a:*"))
    assert (everything["oldest_wake_seconds",], own["oldest_wake_seconds",]) == (100, 0)
    assert everything["approvals_waiting",] == own["approvals_waiting",] == 1
    assert everything["spent_usd_total", "a"] == pytest.approx(own["spent_today_usd", "a"])
    assert everything["daily_ceiling_usd", "b"] == 50
    assert not any("b" in key for key in own) and ("writes_total",) not in own


async def test_the_metrics_count_replies_that_are_not_delivered(autojump_clock, monkeypatch):
    store = MemoryStore()
    monkeypatch.setattr(type(store.poster), "post", lambda *_: trio.sleep_forever())
    async with open_host(store, reply_url="http://replies.test/") as host:
        for address in ("a:1", "a:1", "b:1"):
            await host.ask(address, "Hello")
        assert (await metrics(host))["replies_undelivered",] == 3
        assert (await metrics(host, limited("a:*")))["replies_undelivered",] == 2


async def test_a_scrape_does_without_a_store_that_gives_no_answer(autojump_clock, monkeypatch):
    async with open_host() as host:
        monkeypatch.setattr(host.wiring.reader, "read_long", lambda *_: trio.sleep_forever())
        found = await metrics(host)
    assert found["store_readable",] == 0 and ("approvals_waiting",) not in found
    assert ("writes_total",) in found


async def test_the_example_rules_use_only_metrics_that_exist(autojump_clock):
    rules = await trio.Path(Path(__file__).parents[2] / "examples/prometheus/rules.yml").read_text()
    agents = {"a": api.AgentConfig(model="offline", daily_usd=1, daily_tokens=1)}
    config = api.Config(host=api.HostConfig(daily_usd=1, daily_tokens=1), agents=agents)
    async with open_test_host(config) as host:
        names = {key[0] for key in await metrics(host)}
    assert set(re.findall(r"tarry_(\w+)", rules)) <= names
