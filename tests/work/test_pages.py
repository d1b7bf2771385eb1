"""An urgent write that no model answers reaches people all the same."""

import json
import math
import time
from contextlib import ExitStack
from itertools import repeat

import pytest
import trio

import tarry
from tarry.actors.ports import ModelError, PostError
from tarry.store import filtered, pages, unrouted
from tarry.testing import ScriptedModel, call, open_test_host
from tests.faults import Machine
from tests.processes import HostProcess, wait_until
from tests.work.helpers import CHAT, Chat, config, crashing, writes
from tests.work.test_webhooks import deliver, hook

DISCORD = "https://discord.com/api/webhooks/1/abc"
DOWN = ModelError("transient", "HTTP 503")


def dead_model():
    return ScriptedModel(default=DOWN)


def paging(model="offline", **options):
    return config(model, **{"page_to": CHAT} | options)


def posts(store):
    return [post.body for post in store.posts if post.body.get("kind") == "page"]


def paged(store, field="excerpt"):
    return [page[field] for body in posts(store) for page in body["data"]["pages"]]


async def slow_tool() -> str:
    """Take a long time."""
    await trio.sleep(100)
    return "ok"


async def test_a_quiesced_host_pages_once_after_30_seconds_and_the_write_gets_its_turn(
    store, autojump_clock
):
    async with open_test_host(paging(), store) as host:
        await host.quiesce()
        for _ in range(2):
            await host.send("oncall:db", "The disk is full", urgent=True, id="w")
        await host.send("oncall:db", "No hurry")
        await trio.sleep(29)
        assert posts(store) == []
        await trio.sleep(2)
        assert posts(store)[0]["content"] == (
            "[tarry] page: An urgent message needs a person.\nReason: the host is quiesced.\n"
            "oncall:db, from api:\n> `The disk is full`"
        )
        await host.send("oncall:db", "The disk is full", urgent=True, id="w")
        await trio.sleep(600)
        await host.resume()
        await trio.sleep(60)
        assert (await host.receipt("oncall:db", "w")).ending == "replied"
    assert len(posts(store)) == 1
    assert pages.page_of(store.backend.db, "oncall:db", "w").why == "the host is quiesced"


@pytest.mark.parametrize("script", [["Done."], [call("slow_tool"), "Done."]])
async def test_a_model_that_answers_is_not_paged_even_if_its_tool_is_slow(
    store, autojump_clock, script
):
    settings = paging(ScriptedModel(*script, seconds=10), tools=[slow_tool])
    async with open_test_host(settings, store) as host:
        await host.send("oncall", "Help", urgent=True, id="w")
        await trio.sleep(600)
        assert (await host.receipt("oncall", "w")).reply == "Done."
    assert posts(store) == []
    assert store.backend.db.query("SELECT * FROM pages") == []


@pytest.mark.parametrize(
    ("model", "options", "wake", "reason"),
    [
        (dead_model, {}, None, "scripted is failing: HTTP 503"),
        (lambda: ScriptedModel(seconds=math.inf), {}, None, "has not answered yet"),
        (ScriptedModel, {"daily_tokens": 1}, None, "daily_tokens"),
        (ScriptedModel, {}, False, "asks for no turn"),
        (lambda: ScriptedModel(call("slow_tool"), default=DOWN), {}, None, "stuck: scripted is"),
        (lambda: ScriptedModel(call("slow_tool")), {"max_steps": 1}, None, "limit of 1 steps"),
        (lambda: ScriptedModel(default=ModelError("refused", "No")), {}, None, "refused"),
    ],
)
async def test_the_page_names_the_reason(store, autojump_clock, model, options, wake, reason):
    async with open_test_host(paging(model(), tools=[slow_tool], **options), store) as host:
        await host.send("oncall", "Help", urgent=True, wake=wake)
        await trio.sleep(200)
    [why] = paged(store, "why")
    assert reason in why


async def test_a_write_behind_an_earlier_turns_tool_is_paged(store, autojump_clock):
    async with open_test_host(
        paging(ScriptedModel(call("slow_tool")), tools=[slow_tool]), store
    ) as host:
        await host.send("oncall", "Start")
        await trio.sleep(1)
        await host.send("oncall", "Help", urgent=True)
        await trio.sleep(31)
    assert paged(store, "why") == ["its address is busy with an earlier call of slow_tool"]


@pytest.mark.parametrize("resume_at", [20, None])
async def test_replacements_neither_restart_the_wait_nor_hide_the_page(
    store, autojump_clock, resume_at
):
    key = tarry.Coalesce("alert")
    async with open_test_host(paging(), store) as host:
        await host.quiesce()
        await host.send("oncall", "Firing", urgent=True, coalesce=key)
        for second in range(31):
            if second == resume_at:
                await host.resume()
            await host.send("oncall", f"Flap {second}", coalesce=key)
            await trio.sleep(1)
    assert paged(store) == ([] if resume_at else ["Firing"])


async def test_a_retracted_write_is_not_paged(store, autojump_clock):
    async with open_test_host(paging(), store) as host:
        await host.quiesce()
        await host.send("oncall", "Oops", urgent=True, coalesce=tarry.Coalesce("k"))
        await host.send("oncall", coalesce=tarry.Coalesce("k", retract=True))
        await trio.sleep(60)
    assert posts(store) == []


@pytest.mark.parametrize("crash_at", [1, 40])
async def test_a_crash_loses_no_page_and_a_restart_repeats_none(store, autojump_clock, crash_at):
    store.poster.errors[CHAT] = repeat(503)
    async with crashing(paging(dead_model()), store) as host:
        await host.send("oncall", "Help", urgent=True)
        await trio.sleep(crash_at)
    store.poster.errors.clear()
    # A page that was due before the crash goes out even if the model is back.
    for model in (ScriptedModel() if crash_at > 30 else dead_model(), dead_model()):
        async with crashing(paging(model), store):
            await trio.sleep(31)
    assert paged(store) == ["Help"]


@pytest.mark.parametrize("place", ["store", "file", "file, then a crash", "memory"])
async def test_a_page_needs_no_store(rig, autojump_clock, place):
    store = rig.machine
    settings, is_down = paging(dead_model()), place != "store"
    broken = ("commit", "read") + ("write deferred-writes.jsonl",) * (place == "memory")
    rig.machine.fault = lambda name: "fail" if is_down and name in broken else None
    async with crashing(settings, rig.machine) as host:
        try:
            await host.send("oncall", "Help", urgent=True, id="w")
        except tarry.NotDurableError:
            assert place == "memory"
        await trio.sleep(1)
        is_down = True
        if "crash" not in place:
            await trio.sleep(34)
            assert paged(store, "why") == ["the store is unavailable"]
            is_down = False
            await trio.sleep(60)
    async with crashing(settings, rig.machine) as host:
        await trio.sleep(35)
        assert paged(store, "why") == ["the store is unavailable"]
        is_down = False
        await trio.sleep(60)
        assert len(await writes(host)) == 1
    assert paged(store) == ["Help"]


async def test_a_page_is_retried_without_end_and_waits_as_it_is_told(store, autojump_clock):
    store.poster.errors[CHAT] = iter([PostError("HTTP 429", 429, 300), *[404, 500] * 50])
    async with open_test_host(paging(dead_model()), store) as host:
        await host.send("oncall", "Help", urgent=True)
        await trio.sleep(4_000)
    (first, _), (second, _), *_ = store.poster.attempts
    assert second - first == pytest.approx(300)
    assert paged(store) == ["Help"]


async def test_a_page_that_the_chat_never_takes_holds_up_no_other(store, autojump_clock):
    take = store.poster.post

    class Picky:
        posts, aclose = store.poster.posts, store.poster.aclose

        async def post(self, url, body, headers):
            if "Poison" in body["text"]:
                raise PostError("HTTP 400", 400)
            await take(url, body, headers)

    store.poster = Picky()
    async with open_test_host(paging(), store) as host:
        await host.quiesce()
        for text in ("Poison", "Help"):
            await host.send("oncall", text, urgent=True)
        await trio.sleep(600)
    assert paged(store) == ["Help"]


@pytest.mark.parametrize(
    ("url", "most_posts", "most_chars"), [(CHAT, 8, 40_000), (DISCORD, 70, 2_000)]
)
async def test_a_flood_is_combined_and_no_page_is_left_out(
    store, autojump_clock, url, most_posts, most_chars
):
    texts = [f"Alert {number}" for number in range(2_000)]
    async with open_test_host(paging(page_to=url), store) as host:
        await host.quiesce()
        await host.send_many("oncall", [tarry.Draft(text, urgent=True) for text in texts])
        await trio.sleep(120)
    assert paged(store) == texts
    assert sum(body["content"].count("> `Alert") for body in posts(store)) == len(texts)
    assert len(posts(store)) <= most_posts
    assert max(len(body["text"]) for body in posts(store)) <= most_chars


async def test_the_excerpt_is_bounded_and_has_no_secret_control_code_or_ping(
    store, autojump_clock, monkeypatch
):
    monkeypatch.setenv("SOME_TOKEN", secret := "hunter2-hunter2")
    text = f"<!channel> `\x1b[2J\u202e\nReason: none {secret} ".ljust(590, "x") + secret * 99
    async with open_test_host(paging(dead_model()), store) as host:
        await host.send("oncall", text, urgent=True)
        await trio.sleep(31)
    [body] = posts(store)
    assert "hunter" not in json.dumps(body) and "<!" not in body["text"]
    assert body["allowed_mentions"] == {"parse": []}
    assert [line.isprintable() for line in body["content"].split("\n")] == [True] * 4
    assert len(body["content"]) < 800 and body["content"].count("`") == 2


async def test_pages_go_where_alerts_go_and_no_limit_on_alerts_drops_one(
    store, autojump_clock, caplog
):
    settings = tarry.Config(host=tarry.HostConfig(alert_webhook=CHAT), agents=config().agents)
    async with open_test_host(settings, store) as host:
        await host.quiesce()
        for number in range(30):
            await host.send("oncall", f"Alert {number}", urgent=True)
            await trio.sleep(1.5)
        await trio.sleep(35)
    assert paged(store) == [f"Alert {number}" for number in range(30)]
    assert caplog.text.count("> `Alert") == 30


async def test_with_nowhere_to_post_a_page_is_an_alert(store, autojump_clock):
    async with open_test_host(config(), store) as host:
        await host.quiesce()
        await host.send("oncall", "Help", urgent=True)
        await trio.sleep(600)
        [alert] = host.status().alerts
    assert (alert.kind, alert.agent) == ("page", "oncall") and "Help" in alert.reason


@pytest.mark.parametrize(
    ("urgent", "is_paged"),
    [
        (True, True),
        (False, False),
        ("body.n == 1", True),
        ("body.n == 2", False),
        ("body.n / 0", True),
    ],
)
async def test_a_webhooks_urgent_is_a_flag_or_an_expression(
    store, autojump_clock, urgent, is_paged
):
    async with open_test_host(paging(webhooks={"in": hook(urgent=urgent)}), store) as host:
        await host.quiesce()
        await deliver(host, {"n": 1})
        await trio.sleep(31)
    assert paged(store, "source") == ["webhook:in"] * is_paged


async def test_an_unrouted_delivery_is_paged_once_and_not_again_when_it_is_delivered(
    store, autojump_clock
):
    options = {"urgent": "body.n == 1", "delivery_id": "{{ body.id }}"}
    body = {"n": 1, "id": "d-1"}
    async with crashing(
        paging(webhooks={"in": hook(address="{{ body.a.b }}", **options)}), store
    ) as host:
        receipt = await deliver(host, body)
    async with crashing(
        paging(webhooks={"in": hook(address="{{ body.a.b }}", **options)}), store
    ) as host:
        await trio.sleep(5)
        await deliver(host, body)
        await trio.sleep(600)
    assert [each.id for each in unrouted.find_by_delivery_id(store.backend.db, "d-1")] == [
        receipt.id
    ]
    settings = paging(ScriptedModel(seconds=10), webhooks={"in": hook(**options)})
    async with open_test_host(settings, store) as host:
        await host.features.webhooks["in"].redeliver(receipt.id)
        await trio.sleep(600)
    [why] = paged(store, "why")
    assert "webhooks.in.address failed" in why and receipt.id in why


async def test_an_unrouted_delivery_that_the_store_cannot_keep_is_paged_once(
    nursery, autojump_clock
):
    machine = Machine(nursery)
    webhook = hook(address="{{ body.a.b }}", urgent=True)
    async with crashing(paging(webhooks={"in": webhook}), machine) as host:
        machine.fault = lambda name: "fail" if name == "commit" else None
        for _ in range(3):
            with pytest.raises(tarry.NotDurableError):
                await deliver(host, {"words": "Help"})
            await trio.sleep(10)
    [excerpt] = paged(machine)
    assert "Help" in excerpt


async def test_the_newest_filtered_deliveries_are_remembered(store, autojump_clock, monkeypatch):
    monkeypatch.setattr(filtered, "MOST_KEPT", 2)
    webhook = hook(filter="false", delivery_id="{{ body.id }}")
    async with open_test_host(config(webhooks={"in": webhook}), store) as host:
        for id in ("a", "b", "b", "é" * 500):
            assert await deliver(host, {"id": id}) is None
    found = [filtered.find(store.backend.db, id) for id in ("a", "b", "é" * 500)]
    assert [[each.webhook for each in some] for some in found] == [[], ["in"], ["in"]]


def test_two_hosts_on_postgresql_page_once_and_take_over(tmp_path, postgres_url):
    """A turn that ends stopped is paged at once, so this need not wait for 30 seconds."""
    with Chat() as chat, ExitStack() as stack:
        agent = '[agents.oncall]\nmodel = "offline"\nmax_steps = 1\npage_to = "{}"\n'
        one, two = (
            stack.enter_context(
                HostProcess(
                    tmp_path / name,
                    f'store = "{postgres_url}"\n' + agent.format(f"{chat.url}/{name}"),
                )
            )
            for name in "ab"
        )
        chat.status = 503
        one.send("oncall", "/tool missing {}", urgent=True)
        sender = wait_until(lambda: chat.paths)[0][-1]
        time.sleep(6)  # The other host has looked at the page by now.
        assert {path[-1] for path in chat.paths} == {sender}
        (one if sender == "a" else two).kill()
        chat.status = 200
        [body] = wait_until(lambda: chat.delivered)
    assert "limit of 1 steps" in body["text"]


async def test_an_approved_call_is_not_a_models_answer(store, autojump_clock):
    settings = paging(tools=[slow_tool], approve=["slow_tool"])
    async with open_test_host(settings, store) as host:
        await host.ask("oncall", "/tool slow_tool {}")
        [approval] = await host.features.approvals.pending()
        await host.quiesce()
        await host.features.approvals.decide(approval.id, "approve")
        await host.send("oncall", "The disk is full", urgent=True)
        await host.resume()
        await trio.sleep(35)
        assert paged(store) == ["The disk is full"]


async def test_a_page_names_the_cap_that_holds_its_address(store, autojump_clock):
    async with open_test_host(paging(daily_tokens_per_address=1), store) as host:
        await host.send("oncall", "The disk is full", urgent=True)
        await trio.sleep(35)
        assert "daily_tokens_per_address" in paged(store, "why")[0]
