"""Chat servers: where the reply to a push goes, and that it is posted once."""

import pytest
import trio

from tarry.actors.agent.context.prompt import header_of
from tarry.testing import MemoryStore, ScriptedModel, call, open_test_host
from tests.servers.fake import SILENT, chat, event, text
from tests.work.helpers import CHAT

OPS = {
    "id": "d:g:1",
    "label": "#ops (Acme)",
    "address": {"channelId": "1"},
    "metadata": {"recipientId": "u1", "recipientName": "Ada"},
}
MENTION = {"mcplChannelId": "d:g:1", "channelId": "1", "messageId": "m1", "authorName": "Ada"}


def published(server):
    return [each["content"][0]["text"] for each in server.got("channels/publish")]


async def register(server, **members):
    await server.call("channels/register", {"channels": [OPS | members]})


async def mention(server, **origin):
    await server.push("e1", "hello", tags=["chat:mention"], origin=MENTION | origin)
    await trio.sleep(1)


async def test_a_mention_in_a_closed_channel_is_answered_there(server, autojump_clock):
    async with open_test_host(server.config(ScriptedModel("Hi."))) as host:
        await register(server)
        await mention(server, threadId="t")
        header = header_of((await host.history("a"))[0])
    [post] = server.got("channels/publish")
    assert (post["channelId"], post["threadId"]) == ("d:g:1", "t")
    assert 'from "Ada"' in header and 'message "m1"' in header
    assert "is closed" in header and "channel_open" in header
    assert server.got("channels/open") == []


async def test_a_push_from_an_open_channel_has_no_note(server, autojump_clock):
    async with open_test_host(server.config(open_channels=["*"])) as host:
        await register(server)
        await trio.sleep(1)
        await mention(server)
        assert "closed" not in header_of((await host.history("a"))[0])


async def test_a_channel_counts_from_where_it_is_named_on_the_wire(server, autojump_clock):
    async with open_test_host(server.config("offline")):
        await register(server, id="other")
        server.notify("push/event", event("e0", "early", origin=MENTION))
        server.notify("channels/changed", {"added": [OPS]})
        await mention(server)
    assert published(server) == ["[offline model] hello"]


@pytest.mark.parametrize(
    ("origin", "tag", "options"),
    [
        ({"mcplChannelId": None, "channelId": "d:g:1"}, "chat:mention", {}),
        ({"mcplChannelId": "unknown"}, "chat:mention", {}),
        ({"mcplChannelId": ["d:g:1"]}, "chat:mention", {}),
        ({"threadId": {"ts": 1}}, "chat:mention", {}),
        ({}, "chat:mention", {"channels": ["other"]}),
        ({}, "chat:mention", {"grant": ["pushEvents", "channels.register"]}),
        *[({}, f"chat:{it}", {}) for it in ("reaction", "reaction-remove", "edited", "deleted")],
    ],
)
async def test_a_push_without_a_route_keeps_its_message_id(
    server, origin, tag, options, autojump_clock, caplog
):
    store = MemoryStore()
    async with open_test_host(server.config(None, {"reply_url": CHAT}, **options), store) as host:
        await register(server)
        for name in ("e1", "e2"):
            await server.push(name, "hello", tags=[tag], origin=MENTION | origin)
            await trio.sleep(1)
        message = (await host.history("a"))[0].message
    assert (message.channel, message.message_id) == (None, "m1")
    assert (published(server), len(store.posts)) == ([], 2)
    assert caplog.text.count("gives no route") == (tag == "chat:mention")


async def test_an_edit_that_replaces_an_unread_mention_is_answered_there(server, autojump_clock):
    async with open_test_host(server.config("offline")) as host:
        await register(server)
        await host.quiesce()
        await server.push("e1", "helo", origin=MENTION, coalesce={"key": "m1"})
        await server.push("e2", "hello", tags=["chat:edited"], coalesce={"key": "m1"})
        await host.resume()
        await trio.sleep(1)
    assert published(server) == ["[offline model] hello"]


@pytest.mark.parametrize(
    ("target", "thread", "sent"),
    [
        ("exact", "t", "t"),
        ("exact", None, None),
        ("root", "t", "absent"),
        (None, "t", "t"),
        (None, None, "absent"),
    ],
)
async def test_a_publish_names_its_place_as_the_channel_declares(
    server, target, thread, sent, autojump_clock
):
    async with open_test_host(server.config()):
        await register(server, capabilities={"publish": {"target": target}})
        await mention(server, threadId=thread)
    assert [each.get("threadId", "absent") for each in server.got("channels/publish")] == [sent]


@pytest.mark.parametrize(("target", "is_retried"), [("exact", False), (None, True)])
async def test_a_refusal_on_an_exact_channel_is_final(server, target, is_retried, autojump_clock):
    server.handlers["channels/publish"] = {"delivered": False, "reason": "archived"}
    async with open_test_host(server.config()):
        await register(server, capabilities={"publish": {"target": target}})
        await mention(server)
        await trio.sleep(60)
    assert (len(published(server)) > 1) == is_retried


def lend_send_tools(server, **result):
    names = ("send_message", "reply_message", "reply_to_message", "send_dm", "search")
    server.handlers["tools/list"] = {"tools": [{"name": name} for name in names]}
    server.handlers["tools/call"] = {"content": text("sent")} | result


SEND = call("send_message", channelId="1")


@pytest.mark.parametrize(
    ("script", "thread", "posts"),
    [
        ([SEND, "Done."], None, []),
        ([call("send_message", channelId="#ops"), "Done."], None, []),
        ([call("send_dm", userId="@Ada"), "Done."], None, []),
        ([call("reply_to_message", messageId="m1"), "Done."], "t", []),
        ([call("channel_publish", channel="d:g:1", text="Hi."), "Done."], None, ["Hi."]),
        ([["I will send it.", SEND], ""], None, []),
        ([["I will send it.", SEND], "NO_REPLY"], None, []),
        ([SEND, call("search"), "Done."], None, ["Done."]),
        ([SEND, "Done."], "t", ["Done."]),
        ([call("send_message", channelId="1", threadId="t"), "Done."], None, ["Done."]),
        ([call("send_message", channelId="2"), "Done."], None, ["Done."]),
        ([call("send_dm", userId="Bob"), "Done."], None, ["Done."]),
        ([call("search", channelId="1"), "Done."], None, ["Done."]),
        ([call("channel_publish", channel="d:g:1", text="Hi."), "Done."], "t", ["Hi.", "Done."]),
    ],
)
async def test_a_reply_straight_after_a_send_to_its_place_is_only_kept(
    server, script, thread, posts, autojump_clock
):
    lend_send_tools(server)
    model = ScriptedModel(*script)
    async with open_test_host(server.config(model)) as host:
        await register(server)
        await mention(server, threadId=thread)
        last = (await host.history("a"))[-1]
    assert (published(server), len(model.requests)) == (posts, len(script))
    assert script[-1] != "Done." or last.text == "Done."


async def test_a_reply_is_published_after_a_send_that_failed(server, autojump_clock):
    lend_send_tools(server, isError=True)
    async with open_test_host(server.config(ScriptedModel(SEND, "Done."))):
        await register(server)
        await mention(server)
    assert published(server) == ["Done."]


async def test_a_question_that_came_during_a_send_gets_its_reply(server, autojump_clock):
    lend_send_tools(server)
    server.handlers["tools/call"] = SILENT
    async with open_test_host(server.config(ScriptedModel(SEND, "Yes."))):
        await register(server)
        await mention(server)
        await server.say(chat("m2", "Really?", "d:g:1"))
        server.reply(server.messages("tools/call")[0], {"content": text("sent")})
        await trio.sleep(1)
    assert published(server) == ["Yes."]


async def test_a_restart_after_a_send_does_not_publish_the_reply(server, autojump_clock):
    lend_send_tools(server)
    server.handlers["tools/call"] = SILENT
    store, model = MemoryStore(), ScriptedModel(SEND, "Done.")
    async with open_test_host(server.config(model), store) as host:
        await register(server)
        await mention(server)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(host.quiesce)
            await trio.sleep(1)
            server.reply(server.messages("tools/call")[0], {"content": text("sent")})
            await trio.sleep(0)
            nursery.cancel_scope.cancel()
    assert len(model.requests) == 1
    async with open_test_host(server.config(model), store) as host:
        await host.resume()
        await trio.sleep(5)
        assert (await host.history("a"))[-1].text == "Done."
    assert published(server) == []
