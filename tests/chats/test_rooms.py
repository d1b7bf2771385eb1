"""What all platforms share and the suite leaves out, on the mock clock, with a fake adapter."""

import attrs
import pytest
import trio

import tarry
from tarry.chats import plugin
from tarry.chats.adapter import Adapter, ChatError, Edited, Person, Said
from tarry.testing import ScriptedModel, open_test_host
from tests.faults import Machine


class Platform(Adapter):
    part_chars, typing_seconds, has_drafts = 4_000, 5, True

    def __init__(self):
        self.posts, self.drafts, self.error = [], [], None

    async def receive(self, cursor, inbox):
        self.inbox = inbox
        await trio.sleep_forever()

    async def say(self, id, text, **fields):
        await trio.sleep(1)
        await self.inbox.take([Said(room="r", id=id, author=Person("p"), text=text, **fields)], id)
        await trio.sleep(5)

    async def post(self, post):
        if self.error:
            raise self.error
        self.posts.append(post)
        return f"post{len(self.posts)}"

    async def show_typing(self, room, thread, is_typing):
        """Nobody looks."""

    async def show_draft(self, room, thread, number, text):
        self.drafts.append(text)


@pytest.fixture
def platforms(monkeypatch):
    by_token = {"team": Platform(), "other": Platform()}
    monkeypatch.setattr(plugin, "make_adapter", lambda config, *_: by_token[config.token])
    return by_token


@pytest.fixture
def team(platforms):
    return platforms["team"]


def settings(model="offline", **keys):
    chat = {"platform": "telegram", "url": "http://chat.invalid", "agent": "a", "allow": ["*"]}
    return tarry.Config(
        agents={"a": tarry.AgentConfig(model=model, page_to="team:r")},
        chats={name: tarry.ChatConfig(token=name, **chat) for name in ("team", "other")},
        **keys,
    )


async def test_a_page_starts_the_thread_of_its_incident(team, autojump_clock):
    hook = tarry.WebhookConfig(
        agent="a:disk", scheme="bearer", secret="s", urgent=True, reply_to="team:r"
    )
    async with open_test_host(settings(webhooks={"am": hook})) as host:
        await host.quiesce()
        await host.features.webhooks["am"].receive({"authorization": "Bearer s"}, b"Disk full")
        await trio.sleep(35)
        await host.resume()
        await team.say("m1", "Which disk?", thread="post1")
        assert "Which disk?" in [entry.text for entry in await host.history("a:disk")]
    page, *replies = team.posts
    assert "Disk full" in page.text and page.thread is None
    assert [reply.thread for reply in replies] == ["post1", "post1"]


async def test_a_page_and_an_alert_reach_a_room_with_the_store_down(team, autojump_clock):
    machine = Machine()
    config = settings(host=tarry.HostConfig(alert_webhook="team:ops"))
    async with open_test_host(config, machine) as host:
        machine.broken = {"commit": "fail", "read": "fail"}
        await host.send("a:disk", "Disk full", urgent=True)
        await trio.sleep(40)
        machine.broken = {}
    texts = {post.room: post.text for post in reversed(team.posts)}
    assert "store-unavailable" in texts["ops"] and "Disk full" in texts["r"]


async def test_each_run_of_a_schedule_starts_a_thread(team, autojump_clock):
    report = tarry.ScheduleConfig(agent="a:daily", text="Go.", every_seconds=60, reply_to="team:r")
    async with open_test_host(settings(schedules={"report": report})) as host:
        await trio.sleep(125)
        await team.say("m1", "Why?", thread="post1")
        assert "Why?" in [entry.text for entry in await host.history("a:daily")]
    assert [post.thread for post in team.posts] == [None, None, "post1"]


async def test_an_oversized_message_is_set_aside(team, autojump_clock):
    async with open_test_host(settings()) as host:
        await team.say("m1", "x" * (17 << 20), is_direct=True)
        await team.say("m2", "Hello", is_direct=True)
        assert [alert.kind for alert in host.status().alerts] == ["chat-event-set-aside"]
        assert len(await host.command("delivery.list")) == 1
    assert [post.text for post in team.posts] == ["[offline model] Hello"]


async def test_a_chat_that_is_slowed_holds_up_no_other(platforms, team, autojump_clock):
    team.error = ChatError("too_fast", "slow down", 600)
    async with open_test_host(settings()):
        for platform in platforms.values():
            await platform.say("m1", "Hello", is_direct=True)
        assert [len(each.posts) for each in platforms.values()] == [0, 1]
        team.error = None
        await trio.sleep(601)
    assert len(team.posts) == 1


@attrs.define(eq=False)
class Slow:
    """A model that writes its answer at once, and takes three seconds more to end it."""

    text: str
    name = "slow"

    def start(self):
        return self

    def append(self, message, header=""):
        """It has no use for the history."""

    async def complete(self, system, tools, on_text):
        await trio.sleep(0.1)
        on_text(self.text)
        await trio.sleep(3)
        return await ScriptedModel(self.text).answer([])

    async def aclose(self):
        """It holds nothing."""


@pytest.mark.parametrize(
    ("text", "is_direct", "drafts"),
    [("Hi", True, ["Hi"]), ("Hi", False, []), ("NO_REPLY", True, [])],
)
async def test_only_what_may_be_posted_in_private_is_drafted(
    team, autojump_clock, text, is_direct, drafts
):
    async with open_test_host(settings(Slow(text))):
        await team.say("m1", "Hello", is_direct=is_direct, mentions_us=True)
    assert team.drafts == drafts


async def test_a_question_that_ends_like_a_control_is_a_question(team, autojump_clock):
    async with open_test_host(settings()):
        await team.say("m1", "@bot why does this fail: /status", mentions_us=True)
        await team.say("m2", "@bot /status", mentions_us=True, thread="m1")
    assert ["offline model" in post.text for post in team.posts] == [True, False]


async def test_no_edit_of_an_answered_message_gets_another_reply(team, autojump_clock):
    async with open_test_host(settings()):
        await team.say("m1", "Helo", is_direct=True)
        for text in ("Hello", "Hello!"):
            said = Said(room="r", id="m1", author=Person("p"), text=text, is_direct=True)
            await team.inbox.take([Edited(said, text)], None)
            await trio.sleep(5)
    assert len(team.posts) == 1
