"""`undo`, `hide`, `nudge` and `unstick`, as a chat's server sends them."""

from contextlib import asynccontextmanager

import pytest
import trio

from tarry.actors.ports import ModelError
from tarry.testing import ScriptedModel, open_test_host
from tests.servers.fake import chat


async def command(server, name, /, **params):
    asked = {"command": name, "requesterId": "7", "requesterName": "Ada", **params}
    return (await server.call("host/command", asked))["result"]


@asynccontextmanager
async def talked(server, model, *texts):
    async with open_test_host(server.config(model, may=["manage"])) as host:
        await server.register("chat")
        for text in texts:
            await server.say(chat(f"id-{text}", text))
            await trio.sleep(30)
        yield host


@pytest.mark.parametrize("name", ["undo", "hide", "nudge", "unstick"])
async def test_allow_host_commands_gives_none_of_them(server, autojump_clock, name):
    async with open_test_host(server.config(allow_host_commands=True)):
        assert 'lacks the right "manage"' in (await command(server, name))["error"]


async def test_undo_takes_turns_or_messages_and_names_who_asked(server, autojump_clock):
    async with talked(server, ScriptedModel(), "one") as host:
        undone = await command(server, "undo", turns=3)
        assert (undone["undone"], undone["requested"]) == (1, 3)
        assert undone["lastVisible"]["preview"] == "one"
        assert (await host.actions())[0].by == "server:s for Ada (7)"
        assert (await command(server, "undo"))["undone"] == 0
        await host.ask("a", "two")
        assert (await command(server, "undo", messages=50))["messagesRemoved"] == 2
        assert "one message must remain" in (await command(server, "undo", messages=1))["error"]
        assert not (await command(server, "undo", messages=51))["ok"]


async def test_hide_takes_a_range_of_message_ids_and_nudge_runs_a_turn(server, autojump_clock):
    async with talked(server, model := ScriptedModel(), "one", "two", "three"):
        hidden = await command(server, "hide", fromMessageId="id-three", toMessageId="id-two")
        assert hidden["hidden"] == 3
        assert hidden["hiddenRefs"] == [
            {"channelId": "chat", "messageId": id} for id in ("id-two", "id-three")
        ]
        assert "'absent'" in (await command(server, "hide", fromMessageId="absent"))["error"]
        assert await command(server, "nudge") == {"ok": True, "agentStatus": "idle"}
        await trio.sleep(1)
    assert len(model.requests) == 4
    assert {"one", "two", "three"} & {each.text for each in model.requests[-1]} == {"one"}


async def test_unstick_hides_turns_until_the_model_answers(server, autojump_clock):
    refuses = set()

    def answer(request):
        return ModelError("refused", "No.") if refuses & {m.text for m in request} else "Fine."

    async with talked(server, ScriptedModel(default=answer), "one", "bad") as host:
        assert "not stuck" in (await command(server, "unstick"))["error"]
        refuses.add("bad")
        await host.ask("a", "three")
        started = await command(server, "unstick", channelId="chat")
        assert started == {"ok": True, "started": True, "cap": 3}
        await trio.sleep(60)
        assert (await host.history("a"))[-1].text == "Fine."
    assert server.got("channels/publish")[-1]["content"][0]["text"].startswith("Unstuck.")
