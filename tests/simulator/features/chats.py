"""A chat platform: each message is read once and in order, and each reply is posted once."""

from unittest import mock

import trio

import tarry
from tarry.chats import plugin
from tarry.chats.adapter import Adapter, ChatError, Person, Said
from tests.simulator.feature import Feature
from tests.simulator.features.outbox import Outbox
from tests.simulator.features.rejections import POISON
from tests.simulator.features.writes import Writes
from tests.simulator.hosts import LIFE

ROOM = "room"
_TROUBLES = {None: "unreachable", 500: "unreachable", 429: "too_fast", 400: "rejected"}


class _Adapter(Adapter):
    """One host's way to the platform, whose cursor is a count of events."""

    part_chars, typing_seconds = 30_000, 20

    def __init__(self, platform):
        self._platform = platform

    async def receive(self, cursor, inbox):
        platform, position = self._platform, int(cursor or 0)
        while True:
            arrived = platform.arrived
            if events := platform.events_from(position):
                position += len(events)
                await inbox.take(events, str(position))
            else:
                await arrived.wait()

    async def post(self, post):
        return await self._platform.post(post)

    async def replace(self, message_id, post):
        self._platform.world.saw("chat request shows its outcome")

    async def show_typing(self, room, thread, is_typing):
        """Nobody looks."""


class Chats(Feature):
    """Plays a platform that keeps its events, and that knows a post by its key, as Matrix does."""

    chance = 0.25
    needs = (Outbox,)
    checks = ("chat",)
    events = ("chat message", "chat connection breaks", "chat request shows its outcome")

    def __init__(self, world):
        super().__init__(world)
        self.arrived = trio.Event()
        self._said = []
        self._writes = []
        self._keys = {}  # The key of each letter's posts.

    def configure(self, setup):
        setup.chats["team"] = tarry.ChatConfig(
            platform="telegram", url="http://chat.invalid", agent="a", token="t", allow=["*"]
        )
        made = mock.patch.object(plugin, "make_adapter", lambda *_: _Adapter(self))
        self.world.exits.enter_context(made)

    def actions(self):
        return {self.say: 8}

    async def say(self, life):
        writes, thread = self.world.get(Writes), self.rng.choice(["one", "two"])
        write = writes.new(f"a:team/{ROOM}/{thread}", origins=((ROOM, thread),))
        write.wakes = self.rng.random() < 0.7
        writes.homes[write.name] = write.address
        self._writes.append(write)
        self._said.append(
            Said(
                room=ROOM,
                id=write.name,
                author=Person("someone"),
                text=write.text,
                thread=thread,
                mentions_us=write.wakes,
            )
        )
        self.world.saw("chat message", write.name)
        self.arrived.set()
        self.arrived = trio.Event()

    def events_from(self, position):
        if self.world.healing_since is None and self.rng.random() < 0.1:
            self.world.saw("chat connection breaks")
            raise ChatError("unreachable", "no answer")
        return self._said[position : position + self.rng.choice([1, 100])]

    async def post(self, post):
        if post.key.startswith(("approved_", "denied_", "expired_")):
            return post.key  # The request itself was refused, so its outcome stands alone.
        outbox = self.world.get(Outbox)
        if letter := outbox.receive(LIFE.get(), post.text, (post.room, post.thread)):
            is_same = self._keys.setdefault((letter.kind, letter.name), post.key) == post.key
            self.check("chat", is_same, f"{letter.name} was posted under two keys")
        if (status := await outbox.answer(letter)) != 200:
            raise ChatError(_TROUBLES[status], "it failed")
        return post.key

    def unfinished(self):
        landed = self.world.get(Writes).landed()
        for write in self._writes:
            if write not in landed and POISON not in write.text:
                yield "chat", f"the chat's {write.name} never reached {write.address}"

    def judge(self):
        """Hosts import their recovery files independently, so only a lone one keeps the order."""
        landed, last = self.world.get(Writes).landed(), {}
        for write in filter(landed.__contains__, self._writes):
            in_order = landed[write].seq > last.get(write.address, 0)
            is_alone = len(self.world.machines) == 1
            self.check("chat", in_order or not is_alone, f"{write.name} came out of order")
            last[write.address] = landed[write].seq
