"""An MCPL server with channels, threads and a tool, which now and then hangs up."""

from contextlib import suppress
from functools import partial

import attrs
import trio

import tarry
from tarry.testing import call
from tests.servers.fake import GRANT, SILENT, FakeServer, chat, event
from tests.simulator import adapter
from tests.simulator.feature import Feature
from tests.simulator.features.outbox import Letter, Outbox
from tests.simulator.features.turns import Turns
from tests.simulator.features.writes import Writes
from tests.simulator.hosts import LIFE

URL = "ws://chat.invalid"
CHANNELS = ("public", "private")
ORIGINS = (("public", None), ("public", "thread"), ("private", None))
_INVALID_PARAMS, _INTERNAL_ERROR = -32602, -32603


@attrs.frozen
class Event:
    """One request of the server, which makes a write for each agent that lists the server."""

    method: str
    params: dict
    writes: list


class Channels(Feature):
    """Plays the server. Each connection has a `FakeServer` of its own, so no answer strays."""

    chance = 0.35
    needs = (Outbox,)
    events = (
        *("chat", "thread", "edit", "push", "routed push", "reaction"),
        *("event retried", "hang-up", "publish", "remote"),
    )

    def __init__(self, world):
        super().__init__(world)
        self.handlers = {"channels/publish": self._publish, "tools/call": self._run_tool}
        self._servers = {}  # The latest connection of each life.
        self._events = []
        self._down_until = 0.0

    def configure(self, setup):
        self.agents = self.rng.choice([("a",), ("a", "b")])
        setup.servers["chat"] = tarry.ServerConfig(url=URL, grant=GRANT)
        for name in self.agents:
            setup.agents[name]["servers"] = ["chat"]
        kinds = self.world.get(Outbox).kinds
        kinds["publish"] = self._published
        kinds["reply"] = partial(self._reply, kinds["reply"])
        self.world.exits.enter_context(adapter.servers_reached_by(self._connect))

    def actions(self):
        hang_up = {self.hang_up: 1} if self.rng.random() < 0.5 else {}
        return {self.say: 9, self.push: 2, self.mention: 3, self.retry: 1} | hang_up

    def calls(self, address, name):
        publish = call("channel_publish", channel=self.rng.choice(CHANNELS), text=name)
        return [publish, call("remote", name=name)] if address in self.agents else []

    # The connection.

    def _connect(self):
        life, server = LIFE.get(), FakeServer(URL)
        server.up = life.alive and trio.current_time() >= self._down_until
        server.handlers["channels/list"] = {"channels": [{"id": each} for each in CHANNELS]}
        server.handlers["tools/list"] = {"tools": [{"name": "remote"}]}
        for method, handler in self.handlers.items():
            server.handlers[method] = self._in_background(life, server, handler)
        self._servers[life] = server
        return server.connect()

    def _in_background(self, life, server, handler):
        """`handler(life, params)` acts at once, and gives an async function for the answer."""

        async def respond(message, finish):
            LIFE.set(None)  # The server goes on while the host is frozen.
            if answer := await finish():
                server.write({"jsonrpc": "2.0", "id": message["id"], **answer})

        def handle(message):
            if life.alive and (finish := handler(life, message["params"])):
                self.world.nursery.start_soon(respond, message, finish)
            return SILENT

        return handle

    async def hang_up(self, life):
        seconds = self.rng.choice([0, 2, 14])
        self.world.saw("hang-up", f"for {seconds} s")
        self.world.disturb(seconds)
        self._down_until = trio.current_time() + seconds
        with suppress(KeyError, AttributeError):  # It may not be connected.
            self._servers[life].hang_up()

    # From the server to the host.

    async def say(self, life):
        channel, thread = origin = self.rng.choice(ORIGINS)
        key = self.rng.choice("xy") if self.rng.random() < 0.25 else None
        writes = self.new_writes(key=key and (channel, key), origins=(origin,))
        name = writes[0].name
        self.world.saw("edit" if key else "thread" if thread else "chat")
        message = chat(name, writes[0].text, channel, tags=writes[0].tags)
        message |= {"threadId": thread} if thread else {}
        message |= {"eventId": name, "coalesce": {"key": key}} if key else {}
        self.send(life, Event("channels/incoming", {"messages": [message]}, writes))

    async def push(self, life, **coalesce):
        """A push under a channel's key goes to the thread of that key's last message."""
        rng, channel = self.rng, self.rng.choice([None, None, *CHANNELS])
        key = rng.choice("xy") if coalesce or channel or rng.random() < 0.3 else None
        origins = tuple(each for each in ORIGINS if each[0] == channel) or (None,)
        kind = "notice" if coalesce.get("deferred") else "retract" if coalesce else "plain"
        writes = self.new_writes(kind=kind, key=key and (channel, key), origins=origins)
        self.world.saw("push")
        params = event(writes[0].name, writes[0].text, tags=writes[0].tags)
        if key:
            params["coalesce"] = (
                {"key": key} | coalesce | ({"channelId": channel} if channel else {})
            )
        self.send(life, Event("push/event", params, writes))

    async def mention(self, life):
        """A push that names its channel is answered there, unless it only refers to a message."""
        channel, thread = origin = self.rng.choice(ORIGINS)
        is_reaction = self.rng.random() < 0.25
        writes = self.new_writes(origins=(None if is_reaction else origin,))
        self.world.saw("reaction" if is_reaction else "routed push")
        name, tags = writes[0].name, [*writes[0].tags, *["chat:reaction"] * is_reaction]
        place = {"mcplChannelId": channel, "messageId": name, "threadId": thread}
        params = event(name, writes[0].text, tags=tags, origin=place)
        self.send(life, Event("push/event", params, writes))

    async def retry(self, life):
        if self._events:
            self.world.saw("event retried")
            self.send(life, self.rng.choice(self._events))

    def new_writes(self, **details):
        writes = self.world.get(Writes)
        first = writes.new(self.agents[0], **details)
        copies = [attrs.evolve(first, address=agent, sent_to=set()) for agent in self.agents[1:]]
        writes.all += copies
        return [first, *copies]

    def send(self, life, event):
        writes, started = self.world.get(Writes), trio.current_time()

        def on_answer(response):
            result = response.get("result", {})
            if life.alive:
                self.world.note(f"{event.writes[0].name} is answered: {result or response}")
                writes.note_wait(started)
                for write in (
                    event.writes if result.get("results", [result])[0].get("accepted") else ()
                ):
                    writes.note_acknowledged(write, life)

        self._events.append(event)
        if life in self._servers:
            if "origin" in event.params:  # As for a first DM, the channel is named just before.
                added = [{"id": event.params["origin"]["mcplChannelId"]}]
                self._servers[life].notify("channels/changed", {"added": added})
            self.world.note(f"the server sends to {life.machine.name}: {event.params}")
            for write in event.writes:
                write.sent_to.add(life.machine)
            self._servers[life].start_call(event.method, event.params, on_answer)

    # From the host to the server.

    def _publish(self, life, params):
        outbox, destination = self.world.get(Outbox), (params["channelId"], params.get("threadId"))
        letter = outbox.receive(life, params["content"][0]["text"], destination)
        self.world.seen["publish"] += bool(letter and letter.kind == "publish")

        async def finish():
            status = await outbox.answer(letter)
            if status in (None, 200):
                return status and {"result": {"delivered": True}}
            code = _INVALID_PARAMS if status == 400 else _INTERNAL_ERROR
            return {"error": {"code": code, "message": "It failed"}}

        return finish

    def _published(self, name):
        calls = self.store.calls.get(name)
        if calls and calls[-1].call.name.endswith("channel_publish") and calls[-1].succeeded:
            stored = calls[-1]
            if "on its way" in stored.result.message.text:
                destination = stored.call.arguments["channel"], None
                return Letter("publish", name, stored.result, destination)
        return None

    def _reply(self, letter_of, name):
        """No reply is owed if the last round has published in its place, and nobody asked since."""
        letter = letter_of(name)
        if not letter or not letter.destination:
            return letter
        channel, thread = letter.destination
        sends, has_posted = set(), False
        for entry in self.store.turn(letter.source.address, letter.source.turn):
            message = entry.message
            if entry.seq >= letter.source.seq:
                break
            if entry.wakes:
                has_posted = False
            elif message.calls:
                sends = {it.id for it in message.calls if it.arguments.get("channel") == channel}
                has_posted = False
            elif message.call_id in sends and "on its way" in message.text:
                has_posted = not thread
        return None if has_posted else letter

    def _run_tool(self, life, params):
        turns = self.world.get(Turns)
        run = turns.start_run(life, params["arguments"]["name"], remote=True)
        self.world.seen["remote"] += 1

        async def finish():
            return {"result": {"content": [{"type": "text", "text": await turns.finish_run(run)}]}}

        return run and finish
