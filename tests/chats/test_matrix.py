"""What only Matrix has, tried on the adapter alone against a real Synapse."""

import time
from contextlib import asynccontextmanager

import attrs
import pytest
import trio

from tarry.chats.adapter import (
    ChatError,
    Echo,
    Edited,
    Encrypted,
    File,
    Inbox,
    Malformed,
    Missed,
    Post,
    Said,
)
from tarry.chats.matrix import MatrixAdapter, sync, timeline
from tarry.chats.web import Web
from tarry.messages import json, limits
from tarry.messages.config.chat import ChatConfig
from tests.chats.driver import eventually
from tests.chats.synapse import text_content

ENCRYPTION = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}


class Bot:
    """An account with an adapter, and all that the adapter has handed in."""

    def __init__(self, synapse, people):
        self.user = synapse.new_user("Tarry")
        self.heard = {people["alice"].id}
        self.web = Web()
        self.events, self.cursor = [], None
        self.restart()

    def restart(self, **changes):
        keys = {"url": self.user.server.url, "token": self.user.token} | changes
        config = ChatConfig(platform="matrix", agent="a", allow=["*"], **keys)
        self.adapter = MatrixAdapter(config, self.web, time.time)

    def join_new_room(self, creator, **options):
        room = creator.create_room(invite=[self.user.id], **options)
        self.user.join(room)
        return room

    async def _take(self, events, cursor):
        self.events += events
        self.cursor = cursor or self.cursor

    @asynccontextmanager
    async def receiving(self):
        inbox = Inbox(take=self._take, hears=lambda it: it.id in self.heard, threads_since=None)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.adapter.receive, self.cursor, inbox)
            yield
            nursery.cancel_scope.cancel()
        self.restart()

    async def connect_once(self):
        async with self.receiving():
            await eventually(lambda: self.cursor)

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def texts(self):
        return [said.text for said in self.all(Said)]

    async def said(self, text):
        return await eventually(lambda: next((it for it in self.all(Said) if it.text == text), 0))


@pytest.fixture
def alice(matrix_people):
    return matrix_people["alice"]


@pytest.fixture
async def bot(synapse, matrix_people):
    bot = Bot(synapse, matrix_people)
    yield bot
    await bot.web.aclose()


async def test_a_new_chat_skips_history_but_not_what_came_before_its_first_sync(bot, alice):
    room = bot.join_new_room(alice)
    alice.say(room, "old")
    await trio.sleep(0.2)
    bot.restart()
    for text in ("one", "two"):
        alice.say(room, text)
    async with bot.receiving():
        await bot.said("two")
    assert bot.texts == ["one", "two"]


async def test_a_gap_of_several_pages_is_filled_in_order(bot, alice, monkeypatch):
    monkeypatch.setattr(sync, "SYNC_EVENTS", 2)
    monkeypatch.setattr(timeline, "PAGE_EVENTS", 3)
    room, texts = bot.join_new_room(alice), [str(number) for number in range(10)]
    await bot.connect_once()
    for text in texts:
        alice.say(room, text)
    async with bot.receiving():
        await bot.said(texts[-1])
    assert bot.texts == texts


@pytest.mark.parametrize("crashed_after_joining", [False, True])
async def test_a_new_room_is_read_from_the_invitation_on(
    bot, alice, monkeypatch, crashed_after_joining
):
    monkeypatch.setattr(sync, "SYNC_EVENTS", 2)
    await bot.connect_once()
    room = alice.create_room(name="Team")
    alice.say(room, "before")
    alice.invite(room, bot.user)
    alice.say(room, "one")
    if crashed_after_joining:
        bot.user.join(room)
    for text in ("two", "three"):
        alice.say(room, text)
    async with bot.receiving():
        await bot.said("three")
    assert bot.texts == ["one", "two", "three"]


async def test_a_strangers_invitation_waits_until_the_stranger_is_allowed(bot, matrix_people):
    mallory = matrix_people["mallory"]
    room = mallory.create_room(invite=[bot.user.id])
    mallory.say(room, "hello")
    async with bot.receiving():
        welcome = matrix_people["alice"].create_room(invite=[bot.user.id])
        matrix_people["alice"].say(welcome, "welcome")
        await bot.said("welcome")
    assert bot.user.call("GET", "joined_rooms")["joined_rooms"] == [welcome]
    bot.heard.add(mallory.id)
    async with bot.receiving():
        assert (await bot.said("hello")).room == room


async def test_being_put_out_loses_no_earlier_message_and_reports_no_gap(bot, alice, matrix_people):
    mallory = matrix_people["mallory"]
    left, kept = bot.join_new_room(alice), bot.join_new_room(alice)
    never_joined = mallory.create_room(invite=[bot.user.id])
    await bot.connect_once()
    alice.say(left, "goodbye")
    for user, room in ((alice, left), (mallory, never_joined)):
        user.call("POST", "rooms", room, "kick", body={"user_id": bot.user.id})
    alice.say(kept, "hello")
    async with bot.receiving():
        await bot.said("hello")
        await bot.said("goodbye")
    assert not bot.all(Missed) and never_joined not in bot.cursor


async def test_which_rooms_are_direct_also_after_a_restart(bot, alice, matrix_people):
    invite = [bot.user.id]
    rooms = {
        "made direct": alice.create_room(invite=invite, is_direct=True, name="Ours"),
        "unnamed": alice.create_room(invite=invite),
        "named": alice.create_room(invite=invite, name="Ours"),
    }

    async def direct_ones(round):
        for name, room in rooms.items():
            alice.say(room, f"{name} {round}")
        return [name for name in rooms if (await bot.said(f"{name} {round}")).is_direct]

    async with bot.receiving():
        assert await direct_ones(1) == ["made direct", "unnamed"]
    # A new name replaces the bot's member event, which was the room's own record of `is_direct`.
    path = ["rooms", rooms["made direct"], "state", "m.room.member", bot.user.id]
    bot.user.call("PUT", *path, body={"membership": "join", "displayname": "Renamed"})
    async with bot.receiving():
        assert await direct_ones(2) == ["made direct", "unnamed"]
        alice.invite(rooms["made direct"], matrix_people["bob"])
        assert await direct_ones(3) == ["unnamed"]


async def test_an_edit_stays_in_its_thread_and_bad_events_stop_nothing(bot, alice):
    room, deep = bot.join_new_room(alice), {}
    for _ in range(limits.JSON_DEPTH):
        deep = {"a": deep}
    async with bot.receiving():
        first = alice.say(room, "first")
        second = alice.say(room, "second", thread=first)
        alice.edit(room, second, "changed")
        alice.send(room, text_content("deep") | {"extra": deep})
        alice.say(room, "last")
        await bot.said("last")
    [edited] = bot.all(Edited)
    assert (edited.said.id, edited.said.thread, edited.said.text) == (second, first, "changed")
    assert len(bot.all(Malformed)) == 1 and bot.texts == ["first", "second", "last"]


async def test_a_cursor_that_the_server_refuses_is_reported_and_replaced(bot, alice):
    room = bot.join_new_room(alice)
    await bot.connect_once()
    bot.cursor = json.to_text(json.loads(bot.cursor) | {"since": "nonsense"})
    async with bot.receiving():
        alice.say(room, "hello")
        await bot.said("hello")
    assert len(bot.all(Missed)) == 1


async def test_a_post_is_sent_once_even_from_another_device_and_echoes(bot, alice):
    room = bot.join_new_room(alice)
    post = Post(room=room, text="hello", key="reply_1")
    async with bot.receiving():
        id = await bot.adapter.post(post)
        assert await bot.adapter.post(post) == id
        await bot.adapter.replace(id, attrs.evolve(post, text="changed"))
        alice.say(room, "last")
        await bot.said("last")
    assert bot.all(Echo) == [Echo(room, id, "reply_1")]
    bot.restart(token=bot.user.log_in_again())
    assert await bot.adapter.post(attrs.evolve(post, maybe_sent_since=time.time() - 5)) == id


async def test_any_text_of_a_whole_part_fits_in_a_post_and_in_an_edit(bot, alice):
    room, size = bot.join_new_room(alice), bot.adapter.part_chars
    pieces = ["\x01", '"', "語", "@room", "<", "|a\n|-\n", "\ud800"]
    for number, piece in enumerate(pieces):
        post = Post(room=room, text=(piece * size)[:size], key=str(number))
        await bot.adapter.replace(await bot.adapter.post(post), post)
    assert len(alice.messages_of(room, bot.user)) == 2 * len(pieces)


async def test_an_encrypted_room_is_named(bot, alice):
    [note] = await bot.adapter.check()
    assert not note.is_problem and bot.user.id in note.text
    async with bot.receiving():
        room = alice.create_room(invite=[bot.user.id], initial_state=[ENCRYPTION])
        assert await eventually(lambda: bot.events) == [Encrypted(room)]
    [problem] = await bot.adapter.check()
    assert problem.is_problem and room in problem.text


async def failure_of(call):
    with pytest.raises(ChatError) as raised:
        await call
    return raised.value


async def test_each_failure_has_its_kind(bot, alice, matrix_people):
    room, adapter = bot.join_new_room(alice), bot.adapter
    large = File(alice.upload("text/plain", b"x" * 2_000), "text/plain")
    assert (await failure_of(adapter.download(large, 1_000))).kind == "rejected"
    closed = Post(room=alice.create_room(), text="hello", key="closed")
    assert (await failure_of(adapter.post(closed))).kind == "gone"

    async def flood():
        for number in range(100):
            await adapter.post(Post(room=room, text="hello", key=str(number)))

    path = f"/_synapse/admin/v1/users/{bot.user.id}/override_ratelimit"
    matrix_people["admin"].request("POST", path, {"messages_per_second": 1, "burst_count": 1})
    limited = await failure_of(flood())
    assert limited.kind == "too_fast" and limited.retry_after_seconds is not None
    bot.restart(token="syt_wrong")
    assert (await failure_of(bot.adapter.check())).kind == "refused"
