"""What is particular to Telegram: offsets, topics, commands, drafts and its refusals."""

import logging
import re
import time
from contextlib import aclosing, asynccontextmanager

import pytest
import trio

from tarry.chats.adapter import ChatError, Inbox, Missed, Post, Said
from tarry.chats.telegram import TelegramAdapter
from tarry.chats.web import Web
from tarry.messages.config.chat import ChatConfig
from tarry.testing import call
from tests.chats.driver import eventually
from tests.chats.telegram_driver import TOKEN, Refusal, Telegram, user
from tests.processes import HostProcess

DAY = 24 * 3600


class Bot:
    """The adapter alone, with an inbox in memory and a clock that a test can move."""

    def __init__(self, driver, web):
        self.date = time.time()
        self.events, self.cursor = [], None
        self.takes = 0
        self.is_disk_full = False
        config = ChatConfig(agent="a", allow=["1001"], **driver.config())
        self.adapter = TelegramAdapter(config, web, lambda: self.date)

    async def _take(self, events, cursor):
        if events and self.is_disk_full:
            raise OSError("The disk is full.")
        self.events += events
        self.cursor = cursor or self.cursor
        self.takes += 1

    async def receive(self):
        await self.adapter.receive(
            self.cursor, Inbox(take=self._take, hears=None, threads_since=None)
        )

    @asynccontextmanager
    async def receiving(self):
        self.takes = 0
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.receive)
            await eventually(lambda: self.takes)
            yield
            nursery.cancel_scope.cancel()

    async def heard(self, text):
        def find():
            return next((e for e in self.events if isinstance(e, Said) and text in e.text), None)

        return await eventually(find)


@pytest.fixture
def unstarted_driver():
    return Telegram()


@pytest.fixture
async def bot(driver):
    async with aclosing(Web()) as web:
        yield Bot(driver, web)


@pytest.fixture
async def room(driver):
    return await driver.direct_room("alice")


async def test_a_new_chat_leaves_alone_what_was_said_before(bot, driver, room):
    await driver.say(room, "alice", "old")
    await driver.say(room, "alice", "older")
    async with bot.receiving():
        await driver.say(room, "alice", "new")
        assert [await bot.heard("new")] == bot.events


async def test_an_update_that_was_not_stored_is_not_confirmed(bot, driver, room):
    async with bot.receiving():
        bot.is_disk_full = True
    await driver.say(room, "alice", "hello")
    with pytest.raises(OSError, match="full"):
        await bot.receive()
    bot.is_disk_full = False
    async with bot.receiving():
        await bot.heard("hello")
        await eventually(lambda: not driver.updates)


async def test_a_backlog_of_several_pages_comes_in_order(bot, driver, room):
    async with bot.receiving():
        pass
    ids = [await driver.say(room, "alice", f"number {number}") for number in range(250)]
    async with bot.receiving():
        await bot.heard("number 249")
    assert [event.id for event in bot.events] == ids


async def test_a_lower_id_after_a_quiet_week_is_read(bot, driver, room):
    async with bot.receiving():
        await driver.say(room, "alice", "first")
        await bot.heard("first")
        await eventually(lambda: not driver.updates)
        for _ in range(20):
            polls = len(driver.called("getUpdates"))
            bot.date += 0.4 * DAY
            driver.end_poll()
            await eventually(lambda polls=polls: len(driver.called("getUpdates")) > polls)
    driver.next_update_id = 7
    await driver.say(room, "alice", "second")
    async with bot.receiving():
        await bot.heard("second")
    assert [type(event) for event in bot.events] == [Said, Said]


@pytest.mark.parametrize(("days", "kinds"), [(0.9, [Said]), (8, [Missed, Said])])
async def test_more_than_a_day_down_is_reported(bot, driver, room, days, kinds):
    await driver.say(room, "alice", "old")
    async with bot.receiving():
        await eventually(lambda: not driver.updates)
    bot.date += days * DAY
    if days > 7:
        driver.next_update_id = 7
    await driver.say(room, "alice", "new")
    async with bot.receiving():
        await bot.heard("new")
    assert [type(event) for event in bot.events] == kinds


async def test_another_bots_token_is_reported(bot, driver):
    async with bot.receiving():
        driver.me["id"] = 7001
    async with bot.receiving():
        [missed] = bot.events
    assert "new name" in missed.why


@pytest.mark.parametrize(
    ("refusal", "kind", "words"),
    [
        (
            Refusal(409, "Conflict: terminated by other getUpdates request"),
            "unreachable",
            "polling",
        ),
        (Refusal(409, "Conflict: webhook is active"), "refused", "deleteWebhook"),
        (Refusal(404, f"No /bot{TOKEN}/getUpdates here"), "refused", "BotFather"),
        (Refusal(502, "Bad Gateway"), "unreachable", "502"),
    ],
)
async def test_a_refusal_is_named_without_the_token(bot, driver, caplog, refusal, kind, words):
    caplog.set_level(logging.DEBUG)
    driver.refusals["getUpdates"] = refusal
    with pytest.raises(ChatError, match=words) as error:
        await bot.receive()
    assert error.value.kind == kind
    assert "AAsecret" not in f"{error.value} {caplog.text}"


async def test_mentions_and_commands(bot, driver):
    mentions = {
        "/stop@Tarry_Bot": True,
        "/start@tarry_bot now": True,
        "😀😀 ask @tarry_bot": True,
        "ask @tarry_bot2": False,
        "/start": False,
    }
    room = await driver.shared_room()
    async with bot.receiving():
        for text in ("/stop@other_bot", *mentions, "last"):
            await driver.say(room, "alice", text)
        await bot.heard("last")
    assert {said.text: said.mentions_us for said in bot.events[:-1]} == mentions


async def test_photos_links_and_what_cannot_be_read(bot, driver, room):
    driver.files["large"] = b"jpeg" * 10
    sizes = [{"file_id": "large", "width": 800}, {"file_id": "small", "width": 90}]
    link = {"type": "text_link", "offset": 0, "length": 3, "url": "https://x.example/"}
    async with bot.receiving():
        for fields in (
            {"new_chat_members": [user("bob")]},
            {"photo": sizes, "caption": "See this", "caption_entities": [link]},
            {"voice": {"file_id": "voice"}, "sender_chat": {"id": -5, "type": "channel"}},
        ):
            driver.deliver(message=driver.add(room, user("alice"), **fields))
        await bot.heard("a voice message")
    photo, voice = bot.events
    assert photo.text == "See (https://x.example/) this"
    assert (voice.author.id, voice.author.is_bot) == ("-5", True)
    assert await bot.adapter.download(photo.files[0], 40) == b"jpeg" * 10
    with pytest.raises(ChatError, match="larger"):
        await bot.adapter.download(photo.files[0], 39)


async def test_formatting_that_is_refused_goes_as_plain_text(bot, driver, room):
    driver.refusals["sendMessage"] = Refusal(400, "Bad Request: wrong HTTP URL")
    await bot.adapter.post(Post(room=room, text="[a](http://b) `@alice_a`", key="k"))
    [post] = await driver.posts(room)
    assert post.text.replace("\u200b", "") == "[a](http://b) `@alice_a`" and not post.pings


async def test_posts_follow_a_group_that_becomes_a_supergroup(bot, driver):
    old, new = await driver.shared_room("group"), await driver.shared_room()
    driver.room_refusals[int(old)] = Refusal(400, "Bad Request", migrate_to_chat_id=int(new))
    async with bot.receiving():
        driver.deliver(message=driver.add(old, user("alice"), migrate_to_chat_id=int(new)))
        [missed] = await eventually(lambda: bot.events)
    assert new in missed.why
    id = await bot.adapter.post(
        Post(room=old, text="Ok?", key="k", thread="1", approval_id="x" * 70)
    )
    for _ in range(2):
        await bot.adapter.replace(id, Post(room=old, text="**Approved**", key="k"))
    [post] = await driver.posts(new)
    assert (post.text, post.thread, post.has_buttons) == ("Approved", None, False)


async def test_a_drafts_button_stops_the_turn(team, bot, driver, room):
    team.hold_next_answer()
    async with team.open():
        await driver.say(room, "alice", "q1")
        await eventually(lambda: team.model.requests)
        await bot.adapter.show_draft(room, None, 9, "**So** far")
        [draft] = driver.called("sendMessageDraft")
        assert (draft["text"], draft["can_stop"]) == ("So far", True)
        driver.deliver(stopped_message_generation={"chat": driver.chats[1001], "draft_id": 9})
        await team.post_with(room, "Stopped")


async def test_whoever_presses_a_button_is_told_what_came_of_it(team, driver, room):
    team.model.script.append(call("deploy", version="v2"))
    async with team.open():
        await driver.say(room, "alice", "q1")
        request = await team.post_with(room, "deploy")
        await driver.press(room, "mallory", request.id, "approve")
        [notice] = await eventually(lambda: driver.called("answerCallbackQuery"))
    assert "Only an approver" in notice["text"]


async def test_the_check_names_a_webhook_and_notes_privacy_mode(bot, driver):
    assert not await bot.adapter.check()
    driver.webhook, driver.me["can_read_all_group_messages"] = "https://x.example/secret", False
    webhook, privacy = await bot.adapter.check()
    assert webhook.is_problem and "deleteWebhook" in webhook.text and "secret" not in webhook.text
    assert not privacy.is_problem and "/setprivacy" in privacy.text
    assert {name for name, _ in driver.calls} == {"getMe", "getWebhookInfo"}


async def test_the_check_names_a_username_in_allow(driver):
    async with aclosing(Web()) as web:
        config = ChatConfig(agent="a", allow=["@alice", "10*"], **driver.config())
        [finding] = await TelegramAdapter(config, web, time.time).check()
    assert "'@alice' matches nobody" in finding.text


async def test_a_forum_topic_is_one_address(team, driver):
    room = await driver.shared_room()
    topic = driver.add(room, user("alice"), forum_topic_created={"name": "Ops"})["message_id"]
    async with team.open():
        await driver.say(room, "bob", "q1", topic=topic)
        await team.ask(room, "q2", mention=True, topic=topic)
        assert await team.read(room, f"topic-{topic}") == ["q1", "q2"]
    assert [each["message_thread_id"] for each in driver.called("sendMessage")] == [topic]


async def test_a_chain_of_replies_in_a_basic_group_is_one_address(team, driver):
    room = await driver.shared_room("group")
    async with team.open():
        first, answer = await team.ask(room, "q1", mention=True)
        _, answer = await team.ask(room, "q2", to=answer.id)
        await team.ask(room, "q3", to=answer.id)
        assert await team.read(room, first) == ["q1", "q2", "q3"]


async def test_each_message_is_read_once_through_a_sigkill(driver, room, tmp_path):
    config = f"""
        [agents.a]
        model = "offline"
        [chats.team]
        platform = "telegram"
        agent = "a"
        url = "{driver.url}"
        token = "{TOKEN}"
        allow = ["1001"]
    """
    host, sent = HostProcess(tmp_path, config), []

    async def say(count):
        for _ in range(count):
            sent.append(f"q{len(sent)}")
            await driver.say(room, "alice", sent[-1])
            await trio.lowlevel.checkpoint()

    async def read():
        entries = await trio.to_thread.run_sync(host.history, f"a:team/{room}")
        texts = [str(entry["content"]) for entry in entries if entry["role"] == "user"]
        return re.findall(r"\bq\d+\b", " ".join(texts))

    async def has_read_all():
        return sent[-1] in await read()

    with await trio.to_thread.run_sync(host.start):
        await driver.host_started(None)
        await say(20)
        await eventually(lambda: len(driver.updates) < 20)
        await say(20)
    await say(20)
    with await trio.to_thread.run_sync(host.start):
        await eventually(has_read_all)
        assert await read() == sent
    assert "AAsecret" not in host.log
