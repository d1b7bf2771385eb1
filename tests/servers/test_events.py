"""Grants, pushes and host commands, as an MCPL server meets them."""

import json

import attrs
import pytest
import trio

from tarry.actors import coalescer
from tarry.messages.config import HostConfig
from tarry.messages.config.server import CoalescingConfig
from tarry.messages.config.wake import WakeRule
from tarry.testing import MemoryStore, ScriptedModel, open_test_host
from tests.servers.fake import MANIFEST, SILENT, chat, event, failing, text

ACCEPTED = {"accepted": True}


async def heard(host):
    await trio.sleep(1)
    return [entry.text for entry in await host.history("a") if entry.role == "user"]


def code(response):
    return response["error"]["code"]


async def test_a_push_wakes_the_agent_and_its_retry_is_the_same_write_after_a_restart(
    server, autojump_clock
):
    store, model = MemoryStore(), ScriptedModel()
    for timestamp in ("1", "2"):
        async with open_test_host(server.config(model), store) as host:
            assert (await server.push("e\n1", "hello", timestamp=timestamp))["result"] == ACCEPTED
            assert await heard(host) == ["hello"]
    assert [request[0].source for request in model.requests] == ["server:s"]


async def test_pushes_in_flight_keep_their_order_and_are_answered_while_quiesced(
    server, autojump_clock
):
    async with open_test_host(server.config()) as host:
        await host.quiesce()
        await trio.sleep(1)
        answers = []
        for n in range(5_000):
            keyed = {"coalesce": {"key": str(n)}} if n % 50 == 0 else {}
            server.start_call("push/event", event(f"e{n}", str(n), **keyed), answers.append)
        await trio.sleep(1)
        assert [answer["result"]["accepted"] for answer in answers] == [True] * 5_000
        assert host.host_mode().deferred_writes == 5_000
        await host.resume()
        assert (await heard(host))[:900] == [str(n) for n in range(900)]


async def test_a_push_that_no_disk_takes_is_an_error_and_its_retry_lands_once(
    server, autojump_clock
):
    config = attrs.evolve(server.config(), host=HostConfig(queue_cap_bytes=10))
    async with open_test_host(config) as host:
        await host.quiesce()
        assert (await server.push("e", "big"))["error"]["data"] == {"reason": "not_durable"}
        await host.resume()
        assert (await server.push("e", "big"))["result"] == ACCEPTED
        assert await heard(host) == ["big"]


async def test_the_policy_is_what_is_both_granted_and_advertised(server, autojump_clock):
    sets = {"doc": ["pushEvents"], "hooks": ["inferenceRequest"], "none": [], "off": ["tools"]}
    server.manifest = MANIFEST | {
        "channels": {"publish": True, "incoming": False},
        "featureSets": {name: {"uses": uses} for name, uses in sets.items()},
    }
    async with open_test_host(server.config(disable=["of*"])):
        codes = [code(await server.push("e", "x", featureSet=n)) for n in ("hooks", "off", "new")]
    assert codes == [-32001, -32001, -32003]
    assert server.got("featureSets/update") == [
        {
            "effectiveCapabilities": ["channels.publish", "pushEvents", "tools"],
            "enabled": ["doc"],
            "disabled": ["hooks", "none", "off"],
        }
    ]


async def test_without_a_grant_every_request_is_refused_and_the_log_has_the_line(
    server, caplog, autojump_clock
):
    async with open_test_host(server.config(grant=())) as host:
        assert (await server.push("e", "x"))["error"]["data"] == {"capability": "pushEvents"}
        for method in ("channels/register", "channels/incoming", "channels/list", "host/command"):
            assert code(await server.call(method, {})) == -32002
        assert code(await server.call("inference/request", {})) == -32002
        assert code(await server.call("state/update", {})) == -32601
        assert (await server.call("ping", {}))["result"] == {}
        assert await heard(host) == []
    assert 'under [servers.s]: grant = ["pushEvents"]' in caplog.text
    assert "allow_host_commands = true" in caplog.text


@pytest.mark.parametrize(("fallback", "state"), [("mcp-only", "ready"), ("close", "retrying")])
async def test_a_server_that_refuses_its_policy_gets_none(server, fallback, state, autojump_clock):
    server.handlers["featureSets/update"] = {"accepted": False, "fallback": fallback}
    async with open_test_host(server.config()) as host:
        await trio.sleep(1)
        assert host.status().servers[0]["state"] == state
        if state == "ready":
            assert code(await server.push("e", "x")) == -32002


async def test_a_changed_manifest_takes_away_at_once_and_gives_only_after_the_receipt(
    server, autojump_clock
):
    async with open_test_host(server.config()):
        await server.push("e", "x")
        changed = MANIFEST | {"featureSets": {"new": {"uses": ["pushEvents"]}}}
        server.handlers |= {"mcpl/manifest": changed, "featureSets/update": SILENT}
        for _ in range(100):
            server.notify("mcpl/manifestChanged")
        await trio.sleep(1)
        assert len(server.got("mcpl/manifest")) == 1
        assert code(await server.push("f", "x")) == -32003
        assert "error" in await server.push("g", "x", featureSet="new")
        server.reply(server.messages("featureSets/update")[-1], ACCEPTED)
        await trio.sleep(1)
        assert (await server.push("g", "x", featureSet="new"))["result"] == ACCEPTED


@pytest.mark.parametrize(
    ("members", "field"),
    [
        ({"eventId": ""}, "eventId"),
        ({"payload": {}}, "payload.content"),
        ({"payload": {"content": [{"type": "text"}]}}, "content"),
        ({"payload": {"content": []}, "origin": {"silent": True}}, "content"),
        ({"payload": {"content": text("x" * (17 << 20))}}, "content"),
        ({"tags": "chat:dm"}, "tags"),
        ({"origin": json.loads("[" * 200 + "]" * 200)}, "params"),
        ({"coalesce": "K"}, "coalesce"),
        ({"coalesce": {}}, "coalesce.key"),
        ({"coalesce": {"key": "é" * 129}}, "coalesce.key"),
        ({"coalesce": {"key": "K", "retract": "false"}}, "coalesce.retract"),
        ({"coalesce": {"key": "K", "retract": True, "initial": True}}, "coalesce.retract"),
        ({"coalesce": {"key": "K", "retract": True, "deferred": True}}, "coalesce.retract"),
        ({"coalesce": {"key": "K", "data": None}}, "coalesce.data"),
        ({"coalesce": {"key": "K", "deferred": True, "data": "x" * 4_096}}, "coalesce.data"),
    ],
)
async def test_a_malformed_push_names_its_fault_and_touches_nothing(
    server, members, field, autojump_clock
):
    async with open_test_host(server.config(wake="never")) as host:
        await server.push("first", "kept", coalesce={"key": "K"})
        error = (await server.push("e", "bad", **members))["error"]
        assert (error["code"], error["data"]["field"]) == (-32602, field)
        assert await heard(host) == ["kept"]


async def test_core_tags_are_expanded_before_wake_rules_see_them(server, autojump_clock):
    rules = [WakeRule(wake="never", tags=["chat:ambient"]), WakeRule(wake="always")]
    model = ScriptedModel()
    async with open_test_host(server.config(model, wake=rules)):
        await server.push("1", "aside", tags=["chat:ambient"])
        await trio.sleep(1)
        await server.push("2", "psst", tags=["chat:ambient", "chat:dm"])
        await trio.sleep(1)
    [request] = model.requests
    assert request[-1].tags == ("chat:dm", "chat:addressed", "chat:private")


async def test_a_server_hears_of_turns_only_if_granted_and_never_of_their_content(
    server, autojump_clock
):
    for grant in ([], ["inferenceLifecycle"]):
        async with open_test_host(server.config(ScriptedModel(seconds=5), grant=grant)) as host:
            await host.ask("a", "SECRET")
            await host.send("a", "SECRET")
            await trio.sleep(1)
            await host.cancel("a")
            await trio.sleep(1)
    told = server.got("inference/lifecycle")
    phases = [(each["turnIndex"], each["phase"]) for each in told]
    assert phases == [(0, "started"), (0, "completed"), (1, "started"), (1, "aborted")]
    assert len({each["inferenceId"] for each in told}) == 2
    assert "SECRET" not in json.dumps(server.received)


async def test_host_commands_change_the_mode_and_intake_goes_on_during_the_drain(
    server, autojump_clock
):
    async def command(name, **params):
        return (await server.call("host/command", {"command": name, **params}))["result"]

    config = server.config(ScriptedModel(seconds=100), allow_host_commands=True)
    async with open_test_host(config) as host:
        await server.push("1", "work")
        await trio.sleep(1)
        for wrong in ({"abandon": "false"}, {"timeoutMs": "5"}, {"timeoutMs": -1}, {"reason": 1}):
            answer = await command("quiesce", **wrong)
            assert not answer["ok"] and answer["error"] and not answer["hostMode"]["quiesced"]
        answers = []
        asked = {"command": "quiesce", "reason": "upgrade", "timeoutMs": 10_000}
        server.start_call("host/command", asked, answers.append)
        assert (await server.push("2", "more"))["result"] == ACCEPTED
        assert not answers
        await trio.sleep(11)
        mode = answers[0]["result"]["hostMode"]
        assert (mode["reason"], mode["drained"], mode["deferredWrites"]) == ("upgrade", False, 1)
        assert (await command("quiesce", abandon=True))["hostMode"]["drained"]
        assert not (await command("resume", force="false"))["ok"]
        assert (await command("host-status"))["hostMode"]["quiesced"]
        assert (await command("resume"))["ok"] and not host.host_mode().quiesced
        assert not (await command("reboot"))["ok"]


async def test_a_blocked_quiesce_answers_with_its_reason_and_the_mode(server, autojump_clock):
    config = server.config(ScriptedModel(seconds=100), allow_host_commands=True)
    async with open_test_host(attrs.evolve(config, host=HostConfig(queue_cap_bytes=10))):
        await server.push("1", "work")
        await trio.sleep(1)
        await server.push("2", "held")
        answer = (await server.call("host/command", {"command": "quiesce"}))["result"]
    assert not answer["ok"] and "cap" in answer["error"]
    assert (answer["hostMode"]["quiesced"], answer["hostMode"]["heldWrites"]) == (False, 1)


async def test_a_server_that_floods_leaves_room_for_other_senders(server, autojump_clock):
    async with open_test_host(server.config(wake="never")) as host:
        await server.push("first", "x")
        for n in range(2_000):
            server.notify("push/event", event(f"e{n}", "x"))
        await trio.sleep(0.001)
        await host.send("a", "mine", wake=False)
        assert 0 < (await heard(host)).index("mine") < 1_000


async def test_at_the_cap_subjects_that_were_read_make_room_for_new_ones(server, autojump_clock):
    async def outcome(key):
        answer = await server.push(key, key, coalesce={"key": key, "initial": True})
        return answer["result"]["coalesce"]["outcome"]

    config = server.config(wake="never", coalescing=CoalescingConfig(max_subjects=2))
    async with open_test_host(config) as host:
        assert [await outcome(key) for key in "abc"] == ["first", "first", "appended"]
        await host.ask("a", "look")
        assert [await outcome(key) for key in "def"] == ["first", "first", "appended"]


async def test_a_render_that_is_still_unread_is_kept_when_the_next_notice_comes(
    server, autojump_clock
):
    server.handlers["push/render"] = lambda m: {"content": text(f"after {m['params']['eventId']}")}
    async with open_test_host(server.config(wake="never")) as host:
        for name in ("n1", "n2"):
            await server.push(name, "fallback", coalesce={"key": "K", "deferred": True})
            await coalescer.render(host.wiring.coalescer, "a")
        assert await heard(host) == ["after n1", "after n2"]


# How real servers bend the specification.


def heartbeat(server):
    """Has no receipt, understates its uses, and pushes once, before any policy."""
    answers = []
    sets = [{"name": "doc", "uses": ["tools"], "rollback": False}]
    server.manifest = {"version": "0.4", "pushEvents": True, "featureSets": sets}
    server.handlers["featureSets/update"] = failing(-32601)
    server.handlers["notifications/initialized"] = lambda message: server.start_call(
        "push/event", event("overdue", "reminder"), answers.append
    )
    return answers


async def test_an_older_server_is_refused_until_the_line_in_the_log_is_set(
    server, caplog, autojump_clock
):
    answers = heartbeat(server)
    async with open_test_host(server.config()) as host:
        assert await heard(host) == []
    assert code(answers[0]) == -32002
    assert caplog.text.count("under [servers.s]: legacy = true") == 1
    async with open_test_host(server.config(legacy=True)) as host:
        assert await heard(host) == ["reminder"]


async def test_legacy_gives_nothing_that_the_grant_does_not(server, autojump_clock):
    answers = heartbeat(server)
    async with open_test_host(server.config(legacy=True, grant=["channels.*"])) as host:
        assert await heard(host) == []
    assert code(answers[0]) == -32002


async def test_before_the_receipt_pushes_are_held_and_channels_are_answered(server, autojump_clock):
    server.handlers["featureSets/update"] = SILENT
    async with open_test_host(server.config()) as host:
        await trio.sleep(0.5)
        answers = []
        server.start_call("push/event", event("e", "early"), answers.append)
        assert "result" in await server.register("chat")
        await trio.sleep(1)
        assert not answers
        [update] = server.messages("featureSets/update")
        server.reply(update, ACCEPTED)
        assert await heard(host) == ["early"]


async def test_a_server_that_never_gives_a_receipt_is_answered_all_the_same(
    server, caplog, autojump_clock
):
    server.handlers["featureSets/update"] = SILENT
    async with open_test_host(server.config()):
        assert code(await server.push("e", "x")) == -32002
        assert trio.current_time() < 30
    assert "legacy = true" in caplog.text


async def test_a_feature_set_may_list_channel_paths_that_the_host_never_uses(
    server, autojump_clock
):
    uses = ["tools", "pushEvents", "channels.streaming", "channels.acknowledge", "channels.typing"]
    server.manifest = MANIFEST | {"channels": True, "featureSets": [{"name": "doc", "uses": uses}]}
    async with open_test_host(server.config()):
        assert (await server.push("e", "x"))["result"] == ACCEPTED


async def test_edits_that_share_one_event_id_all_arrive_and_their_retries_do_not(
    server, autojump_clock
):
    async with open_test_host(server.config(wake="never")) as host:
        for words, timestamp in ("A1", "B2", "A1", "A3", "A3", "B2"):
            await server.push("edit", words, timestamp=timestamp)
        assert await heard(host) == ["A", "B", "A"]


async def test_noise_is_skipped_and_messages_sent_as_notifications_are_taken(
    server, caplog, autojump_clock
):
    async with open_test_host(server.config()) as host:
        await server.register("chat")
        for noise in ("\x1b[31mstarting", "[1]", '{"level":"info"}', "[" * 100_000, *["y"] * 500):
            server.write(noise)
        server.notify("channels/incoming", {"messages": [chat("m", "hello")]})
        assert await heard(host) == ["hello"]
    assert "\\x1b[31mstarting" in caplog.text
    assert caplog.text.count("\n") < 110


async def test_events_are_taken_while_a_stop_waits_for_a_turn(server, nursery, autojump_clock):
    async def push_later():
        await trio.sleep(2)
        server.notify("push/event", event("late", "late"))

    store, config = MemoryStore(), server.config(ScriptedModel(seconds=10), wake="never")
    async with open_test_host(config, store) as host:
        await host.send("a", "go")
        await trio.sleep(1)
        nursery.start_soon(push_later)
    async with open_test_host(config, store) as host:
        await trio.sleep(1)
        assert "late" in [entry.text for entry in await host.history("a")]


async def test_events_that_came_just_before_a_hang_up_are_stored(server, autojump_clock):
    async with open_test_host(server.config(wake="never")) as host:
        await trio.sleep(1)
        for number in range(500):
            server.notify("push/event", event(str(number), "x"))
        server.hang_up()
        await trio.sleep(5)
        assert host.status().counters.writes == 500


async def test_a_stop_lets_a_starting_server_settle_its_policy_and_keeps_its_early_event(
    server, nursery, autojump_clock
):
    async def answer_later(message):
        server.notify("push/event", event("overdue", "overdue"))
        await trio.sleep(1)
        server.reply(message, {"accepted": True})

    server.handlers["featureSets/update"] = lambda m: nursery.start_soon(answer_later, m) or SILENT
    async with open_test_host(server.config()) as host:
        await trio.sleep(0.5)
    assert host.status().counters.writes == 1
