"""Readers of streams, who come and go: each gets its turn's calls once, and the reply's text."""

import attrs
import trio

import tarry
from tarry.api.streams import START, Position
from tests.simulator.feature import Feature
from tests.simulator.features.writes import Writes


@attrs.define(eq=False)
class Follower:
    address: str
    write_id: str
    position: Position = START
    text: str = ""  # It has this much since the last call.
    calls: list = attrs.Factory(list)
    reply: tarry.Reply | None = None


class Streams(Feature):
    """Follows writes from any host, and goes on from the same position after a break."""

    chance = 0.3
    checks = ("stream",)
    events = ("stream resumed", "stream with calls")

    def __init__(self, world):
        super().__init__(world)
        self._resting = []

    def actions(self):
        return {self.follow_a_write: 3, self.go_on: 3}

    async def follow_a_write(self, life):
        writes = self.world.get(Writes).all
        if sent := [write for write in writes if write.draft and write.id and write.acknowledged]:
            await self._read(life, Follower(sent[-1].address, sent[-1].id))

    async def go_on(self, life):
        if self._resting:
            self.world.saw("stream resumed")
            await self._read(life, self._resting.pop(0))

    async def tend(self, life):
        await self.go_on(life)

    async def _read(self, life, follower):
        streams = life.host.wiring.streams
        events = streams.follow(follower.address, follower.write_id, follower.position)
        try:
            with trio.move_on_after(self.rng.choice([0.05, 1, 5])):
                async for event in events:
                    if not life.alive:
                        return
                    follower.position = events.position
                    self._take(follower, event)
        finally:
            if not follower.reply:
                self._resting.append(follower)

    def _take(self, follower, event):
        match event:
            case tarry.TextDelta(text):
                follower.text += text
            case tarry.TextVoid():
                follower.text = ""
            case tarry.ToolStarted(call):
                follower.text = ""
                follower.calls.append(call.id)
            case tarry.Reply():
                follower.reply = event
                self._judge(follower)

    def _judge(self, follower):
        history = self.store.histories[follower.address]
        messages = [entry.message for entry in history]
        start = [entry.write_id for entry in history].index(follower.write_id)
        end = next(at for at in range(start, len(messages)) if messages[at].ending)
        calls = [call.id for message in messages[start:end] for call in message.calls]
        if calls:
            self.world.saw("stream with calls")
        name = follower.write_id
        self.check("stream", follower.calls == calls, f"{name} was given {follower.calls}")
        is_whole = follower.text == follower.reply.text
        self.check("stream", is_whole, f"the text of {name} is {follower.text!r}")
