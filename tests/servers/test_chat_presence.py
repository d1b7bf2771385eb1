"""Chat servers: typing, acknowledging, earlier messages, and channels that ask to be opened."""

import json

import pytest
import trio

from tarry.testing import MemoryStore, ScriptedModel, call, open_test_host
from tests.servers.fake import MANIFEST, chat, failing

OFFERS = {"history": {"maxMessages": 3}, "acknowledgment": {"supportsValue": True}}


@pytest.fixture(autouse=True)
def all_of_channels(server):
    server.manifest = MANIFEST | {"channels": True}


def typing(server):
    return [each["op"] for each in server.got("channels/typing")]


async def result_of(server, tool_call, capabilities=OFFERS):
    server.handlers["channels/list"] = {"channels": [{"id": "c", "capabilities": capabilities}]}
    model = ScriptedModel(tool_call, call("channel_list"))
    async with open_test_host(server.config(model)) as host:
        await trio.sleep(1)
        await host.ask("a", "go")
        result, listing = [it.message for it in await host.history("a") if it.role == "tool"]
    assert "server:s" in result.origins and "server:s" in listing.origins
    return result, json.loads(listing.text)["channels"][0]["open"]


async def test_typing_is_shown_at_once_renewed_and_stopped(server, autojump_clock):
    async with open_test_host(server.config(ScriptedModel(seconds=16))):
        await server.register("chat")
        await server.say(chat("1", "hello"))
        await trio.sleep(0.1)
        assert server.got("channels/typing") == [{"channelId": "chat", "op": "start"}]
        await trio.sleep(60)
    assert typing(server) == ["start", "start", "start", "stop"]


async def test_typing_stops_while_the_turn_is_parked(server, autojump_clock):
    model = ScriptedModel(call("channel_list"), seconds=3)
    async with open_test_host(server.config(model)) as host:
        await server.register("chat")
        await server.say(chat("1", "hello"))
        await trio.sleep(1)
        await host.quiesce()
        await trio.sleep(60)
        assert typing(server) == ["start", "stop"]


async def test_typing_needs_its_grant(server, autojump_clock):
    grant = ["channels.register", "channels.incoming", "channels.publish"]
    async with open_test_host(server.config(ScriptedModel(seconds=3), grant=grant)):
        await server.register("chat")
        await server.say(chat("1", "hello"))
        await trio.sleep(10)
    assert (typing(server), len(server.got("channels/publish"))) == ([], 1)


@pytest.mark.parametrize("takes_value", [True, False])
async def test_an_agent_acknowledges_without_opening(server, takes_value, autojump_clock):
    server.handlers["channels/acknowledge"] = {"acknowledged": True, "representation": "eyes"}
    tool_call = call("channel_acknowledge", channel="c", message="m", value="ok")
    offers = {"acknowledgment": {"supportsValue": takes_value}}
    result, is_open = await result_of(server, tool_call, offers)
    sent = {"channelId": "c", "messageId": "m", "intent": "seen-not-opening"}
    assert server.got("channels/acknowledge") == [sent | ({"value": "ok"} if takes_value else {})]
    assert (result.text, is_open) == ("Acknowledged with eyes", False)


@pytest.mark.parametrize(("offers", "why"), [(OFFERS, "gone"), ("bad", "takes no acknowledgments")])
async def test_an_acknowledgment_that_fails_says_why(server, offers, why, autojump_clock):
    server.handlers["channels/acknowledge"] = {"acknowledged": False, "reason": "gone"}
    tool_call = call("channel_acknowledge", channel="c", message="m")
    result, _ = await result_of(server, tool_call, offers)
    assert result.is_error and why in result.text


async def test_opening_gives_earlier_messages_up_to_the_channels_limit(server, autojump_clock):
    history = [chat("1", "one", "c"), "bad", chat("3", "three", "c")]
    server.handlers["channels/open"] = {"channel": {"id": "c"}, "history": history}
    tool_call = call("channel_open", channel="c", history=50, before="4")
    result, is_open = await result_of(server, tool_call)
    assert server.got("channels/open")[0]["history"] == {"limit": 3, "beforeMessageId": "4"}
    shown = json.loads(result.text.partition("\n")[2])
    assert [each.get("text") for each in shown["history"]] == ["one", None, "three"]
    assert shown["historyTruncated"] and is_open


@pytest.mark.parametrize("history", [2, -1, "2", True])
async def test_a_channel_stays_closed_if_its_history_cannot_be_had(server, history, autojump_clock):
    server.handlers["channels/open"] = failing(-32603)
    result, is_open = await result_of(server, call("channel_open", channel="c", history=history))
    assert result.is_error and not is_open
    assert len(server.got("channels/open")) == (history == 2)


@pytest.mark.parametrize(("patterns", "first"), [([], ["world"]), (["side"], ["side"])])
async def test_a_channel_that_asks_is_opened_unless_somebody_chose_otherwise(
    server, patterns, first, autojump_clock
):
    channels = [{"id": "world", "initiallyOpen": True}, {"id": "side", "initiallyOpen": False}]
    server.handlers["channels/list"] = {"channels": channels}
    store, model = MemoryStore(), ScriptedModel(call("channel_close", channel="world"))
    for expected in (first, patterns):
        server.received.clear()
        async with open_test_host(server.config(model, open_channels=patterns), store) as host:
            await trio.sleep(1)
            await host.ask("a", "go")
            await trio.sleep(1)
        assert [each["channelId"] for each in server.got("channels/open")] == expected
