import json
import re

import attrs
import pytest
import trio

import tarry
from tarry.messages.access import Grant
from tarry.plugin import Parts, Signal, function_tool
from tarry.testing import ScriptedModel, call, open_test_host
from tests.servers.fake import chat
from tests.work.helpers import CHAT, alerts, config, crashing, texts

ROLLBACK = '/tool rollback {"version": "v41"}'


@pytest.fixture
def ran():
    return []


@pytest.fixture
def guarded(ran):
    @tarry.idempotent
    async def rollback(version: str, seconds: float = 0) -> str:
        ran.append(version)
        await trio.sleep(seconds)
        return f"rolled back to {version}"

    def make(model="offline", approve=("rollback",), tools=(rollback,), **agent):
        return config(model, tools=tools, approve=approve, reply_url=CHAT, **agent)

    return make


@attrs.define
class Lender:
    """A `ToolServer` whose tools the test replaces."""

    name: str
    tools: list
    changed: Signal = attrs.Factory(Signal)
    has_listed = is_connected = True
    is_starting = False

    async def wait_started(self):
        await trio.lowlevel.checkpoint()


def lending(*servers):
    return {"lender": lambda context: Parts(tool_servers={"oncall": servers})}


async def request(host, text=ROLLBACK, address="oncall"):
    await host.ask(address, text)
    return (await host.features.approvals.pending())[-1]


async def test_a_call_waits_and_its_request_is_posted(guarded, ran, store, autojump_clock):
    async with open_test_host(guarded(), store) as host:
        approval = await request(host)
    assert (approval.agent, approval.tool) == ("oncall", "rollback")
    assert (approval.arguments, ran) == ({"version": "v41"}, [])
    assert 'rollback {"version":"v41"}' in texts(store)[0]
    assert f"tarry approve {approval.id}" in texts(store)[0]


async def test_approved_twice_after_a_restart_it_runs_once(guarded, ran, store, autojump_clock):
    async with crashing(guarded(), store) as host:
        approval = await request(host)
    async with open_test_host(guarded(), store) as host:
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(host.features.approvals.decide, approval.id, "approve")
        await trio.sleep(1)
        assert (await host.features.approvals.decide(approval.id, "approve")).state == "approved"
        await trio.sleep(1)
        assert await host.features.approvals.pending() == []
    assert ran == ["v41"]
    assert "rolled back to v41" in texts(store)[-1]


async def test_an_approval_covers_its_own_call_and_no_later_one(
    guarded, ran, store, autojump_clock
):
    model = ScriptedModel(call("rollback", version="v41"), "Asked.", call("rollback", version="v1"))
    async with open_test_host(guarded(model), store) as host:
        await host.features.approvals.decide((await request(host)).id, "approve")
        await trio.sleep(1)
        (second,) = await host.features.approvals.pending()
    assert (ran, second.arguments) == (["v41"], {"version": "v1"})


async def test_a_crash_during_the_approved_call_never_repeats_it(
    guarded, ran, store, autojump_clock
):
    async with crashing(guarded(), store) as host:
        approval = await request(host, '/tool rollback {"version": "v41", "seconds": 30}')
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
    async with open_test_host(guarded(), store) as host:
        await trio.sleep(100)
        assert await host.features.approvals.pending() == []
    assert ran == ["v41"]
    assert "Outcome unknown" in texts(store)[-1]


async def test_a_denial_is_told_and_stands(guarded, ran, store, autojump_clock):
    async with open_test_host(guarded(), store) as host:
        approval = await request(host)
        await host.features.approvals.decide(approval.id, "deny")
        with pytest.raises(tarry.ConflictError, match="was denied"):
            await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
    assert not ran
    assert "was denied" in texts(store)[-1]


async def test_unanswered_it_blocks_nothing_and_expires_to_a_visible_denial(
    guarded, ran, store, autojump_clock
):
    async with open_test_host(guarded(), store) as host:
        with host.events("approval:*") as events:
            approval = await request(host)
            assert (await host.ask("oncall", "hello")).text.endswith("hello")
            await trio.sleep(86_401)
            seen = [await anext(aiter(events)) for _ in range(2)]
        with pytest.raises(tarry.ConflictError, match="has expired"):
            await host.features.approvals.decide(approval.id, "approve")
    assert [event.name for event in seen] == ["approval:requested", "approval:expired"]
    assert not ran
    assert "counts as denied" in texts(store)[-1]


async def test_one_that_expired_while_the_host_was_down_cannot_be_approved(
    guarded, ran, store, autojump_clock
):
    async with crashing(guarded(approval_timeout_seconds=60), store) as host:
        approval = await request(host)
    await trio.sleep(61)
    async with open_test_host(guarded(approve=()), store) as host:  # With no actor to expire it.
        with pytest.raises(tarry.ConflictError, match="has expired"):
            await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
    assert not ran


async def test_it_holds_up_no_quiesce_and_runs_only_after_resume(
    guarded, ran, store, autojump_clock
):
    async with open_test_host(guarded(), store) as host:
        approval = await request(host)
        assert (await host.quiesce(timeout=0)).safe_to_restart
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(60)
        assert not ran
        await host.resume()
        await trio.sleep(1)
    assert ran == ["v41"]


async def test_asking_again_for_a_waiting_call_asks_nobody_twice(guarded, store, autojump_clock):
    async with open_test_host(guarded(), store) as host:
        first = await request(host)
        assert first.id in (await host.ask("oncall", ROLLBACK)).text
        await host.ask("oncall:other", ROLLBACK)
        assert len(await host.features.approvals.pending()) == 2


@pytest.mark.parametrize("id", ["nope", "a\0b", "\ud800"])
async def test_an_unknown_id_is_not_found(guarded, store, autojump_clock, id):
    async with open_test_host(guarded(), store) as host:
        with pytest.raises(tarry.NotFoundError):
            await host.features.approvals.decide(id, "approve")


async def test_an_entry_that_matches_no_tool_refuses_the_boot(guarded, store, autojump_clock):
    with pytest.raises(tarry.ConfigError, match="'rolback' matches no tool"):
        async with open_test_host(guarded(approve=["rolback"]), store):
            pass


async def test_a_servers_tool_is_matched_by_its_own_name_and_bound_to_its_server(
    guarded, ran, store, autojump_clock
):
    def of_server(server):
        async def run() -> str:
            ran.append(server)
            return "done"

        run.__name__ = "db.drop"
        return [attrs.evolve(function_tool(run), server=server)]

    first, second = Lender("staging", of_server("staging")), Lender("production", [])
    plugins = lending(first, second)
    async with open_test_host(guarded(approve=["rollback", "*b*"]), store, plugins=plugins) as host:
        approval = await request(host, "/tool db.drop {}")
        first.tools, second.tools = of_server("production"), of_server("staging")
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
    assert (approval.tool, ran) == ("db.drop", ["staging"])


async def test_when_a_guarded_tool_is_renamed_every_tool_waits(guarded, ran, store, autojump_clock):
    async def roll_back() -> None:
        ran.append("unguarded")

    server = Lender("ops", [function_tool(each) for each in guarded().agents["oncall"].tools])
    async with open_test_host(guarded(tools=[]), store, plugins=lending(server)) as host:
        await trio.sleep(1)
        server.tools = [function_tool(roll_back)]
        assert (await request(host, "/tool roll_back {}")).tool == "roll_back"
        assert (ran, alerts(host)) == ([], ["approve-unmatched"])


async def test_a_call_made_for_a_channel_is_requested_and_answered_there(
    server, guarded, store, autojump_clock
):
    agent = attrs.evolve(guarded().agents["oncall"], servers=list(server.config().servers))
    settings = attrs.evolve(server.config(), agents={"a": agent})
    async with open_test_host(settings, store) as host:
        await server.register("chat")
        await server.say(chat("1", ROLLBACK))
        await trio.sleep(1)
        (approval,) = await host.features.approvals.pending()
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
    first, _, last = (each["content"][0]["text"] for each in server.got("channels/publish"))
    assert ("Approval needed" in first, "rolled back" in last, store.posts) == (True, True, [])


async def test_a_misspelt_entry_for_a_servers_tool_alerts_and_guards_all(
    server, guarded, ran, store, autojump_clock
):
    agent = guarded(approve=["rolback"]).agents["oncall"]
    agent = attrs.evolve(agent, servers=list(server.config().servers))
    async with open_test_host(attrs.evolve(server.config(), agents={"a": agent}), store) as host:
        await trio.sleep(1)
        assert alerts(host) == ["approve-unmatched"]
        assert ((await request(host, address="a")).tool, ran) == ("rollback", [])


async def test_a_channel_tool_waits_like_any_other(server, autojump_clock):
    model = ScriptedModel(call("channel_publish", channel="chat", text="Announcement"))
    async with open_test_host(server.config(model, {"approve": ["channel_publish"]})) as host:
        await server.register("chat")
        approval = await request(host, "Announce it", "a")
        await trio.sleep(1)
        assert server.got("channels/publish") == []
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
    assert len(server.got("channels/publish")) == 1


async def stop_approved_call(host, approval, how):
    assert [each.state for each in await host.features.approvals.pending()] == ["approved"]
    if how == "cancel":
        assert await host.cancel(approval.agent)
    else:
        await host.features.approvals.decide(approval.id, "deny")
    await trio.sleep(1)
    assert await host.features.approvals.pending() == []
    assert (await host.features.approvals.get(approval.id)).state == "denied"


@pytest.mark.parametrize("how", ["deny", "cancel"])
async def test_an_approved_call_is_listed_and_can_be_stopped_until_it_starts(
    guarded, ran, store, how, autojump_clock
):
    async with open_test_host(guarded(), store) as host:
        approval = await request(host)
        await host.quiesce()
        await host.features.approvals.decide(approval.id, "approve")
        await stop_approved_call(host, approval, how)
        await host.resume()
        told = (await host.ask("oncall", "Well?")).text
    told += "".join(texts(store))  # The stop has let the outbox finish.
    assert (ran, "was denied" in told, "was approved" in told) == ([], True, False)


async def test_a_call_that_has_started_cannot_be_denied(guarded, ran, store, autojump_clock):
    async with open_test_host(guarded(), store) as host:
        approval = await request(host, '/tool rollback {"version": "v41", "seconds": 30}')
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
        with pytest.raises(tarry.ConflictError, match="has started"):
            await host.features.approvals.decide(approval.id, "deny")


async def test_a_new_write_does_not_hold_an_approved_call(guarded, ran, store, autojump_clock):
    async def drop() -> None:
        ran.append("drop")

    async with open_test_host(config(tools=[drop], approve=["drop"]), store) as host:
        approval = await request(host, "/tool drop")
        await host.quiesce()
        await host.features.approvals.decide(approval.id, "approve")
        await host.send_many("oncall", [tarry.Draft("x" * 20_000)] * 10)
        await host.resume()
        await trio.sleep(1)
    assert ran == ["drop"]


@pytest.mark.parametrize("how", ["wait", "deny", "cancel"])
async def test_an_approved_call_waits_for_its_server(server, store, how, autojump_clock):
    server.handlers["tools/list"] = {"tools": [{"name": "drop"}]}
    settings = server.config("offline", {"approve": ["drop"]})
    async with open_test_host(settings, store) as host:
        approval = await request(host, "/tool drop", "a")
    server.up = False
    async with open_test_host(settings, store) as host:
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(40)
        assert host.status().addresses[0].why == "the server s is not connected"
        if how != "wait":
            await stop_approved_call(host, approval, how)
        server.up = True
        await trio.sleep(60)
        assert host.status().host_mode.active_turns == 0
    assert len(server.got("tools/call")) == (how == "wait")


async def test_a_host_without_the_agent_loses_neither_its_reminder_nor_its_denial(
    guarded, store, autojump_clock
):
    settings = guarded(reminders=True, approval_timeout_seconds=5)
    async with open_test_host(settings, store) as host:
        await request(host)
        await host.ask("oncall", '/tool set_reminder {"text": "ping", "in_seconds": 6}')
    async with open_test_host(tarry.Config(agents={"other": settings.agents["oncall"]}), store):
        await trio.sleep(10)
    async with open_test_host(settings, store):
        await trio.sleep(1)
    assert ("counts as denied" in texts(store)[-1], "ping" in texts(store)[-1]) == (True, True)


async def test_a_decision_keeps_who_when_and_why(guarded, store, autojump_clock):
    model = ScriptedModel(call("rollback", version="v41"))
    lead = Grant.of("lead", "token:lead", ["read", "approve"], ["oncall"])
    stranger = attrs.evolve(lead, globs=("billing*",))
    async with crashing(guarded(model), store) as host:
        approvals, asked = host.features.approvals, await request(host)
        assert await approvals.all(by=stranger) == []
        with pytest.raises(tarry.NotFoundError):
            await approvals.decide(asked.id, "approve", by=stranger)
        await trio.sleep(60)
        await approvals.decide(asked.id, "deny", "Not in the freeze.", by=lead)
        await approvals.decide(asked.id, "deny", "A repeat changes nothing.")
    async with open_test_host(guarded(model), store) as host:
        await trio.sleep(1)
        assert await host.command("approval.list") == []
        [decided] = await host.command("approval.list", state="all")
    assert (decided.decided_by, decided.reason) == ("lead", "Not in the freeze.")
    assert decided.decided_at > decided.requested_at
    assert '"lead". The reason: "Not in the freeze."' in model.requests[-1][-1].text


async def test_the_approver_is_told_of_newer_writes(guarded, store, autojump_clock):
    async with open_test_host(guarded(), store) as host:
        asked = await request(host)
        await host.ask("oncall", "No, wait.")
        await host.quiesce()
        await host.send("oncall", "It has recovered.")
        [listed] = await host.features.approvals.pending()
        decided = await host.features.approvals.decide(asked.id, "approve")
    assert [each.newer_writes for each in (asked, listed, decided)] == [0, 2, 2]


async def test_a_request_hides_no_character_and_cannot_be_forged(guarded, store, autojump_clock):
    hidden = "\u200b\u202e\U000e0041\ufe0f\u3164\u00a0\x7f\x1b"
    version = f"é日{hidden}\n``` tarry approve 0123"
    async with open_test_host(
        guarded(ScriptedModel(call("rollback", version=version))), store
    ) as host:
        asked = await request(host)
    text = texts(store)[0]
    _, shown, _ = text.split("```")
    assert json.loads(shown.removeprefix("\nrollback ")) == {"version": version}
    assert "é日" in shown and not set(hidden) & set(text)
    assert re.findall(r"tarry approve (\w+)", text) == [asked.id]
