"""An MCPL server in memory, behind the host's real JSON-RPC, for tests on the mock clock."""

import itertools
import json
import math
from contextlib import asynccontextmanager

import trio

import tarry
from tarry.actors.mailbox import ReplyTo
from tarry.mcp.rpc import ServerError
from tarry.messages.config import ServerConfig
from tarry.testing import ScriptedModel

SILENT = object()  # A handler's result, for a request that gets no answer.
GRANT = ("pushEvents", "channels.*")
TIMESTAMP = "2026-01-01T00:00:00Z"
MANIFEST = {
    "version": "0.5",
    "pushEvents": True,
    "inferenceRequest": True,
    "inferenceLifecycle": True,
    "channels": {"incoming": True, "register": True, "lifecycle": True, "publish": True},
    "featureSets": {
        name: {"description": name, "uses": ["pushEvents"]} for name in ("doc", "other")
    },
}


class Error(Exception):
    """Raised by a handler, with a JSON-RPC code."""


def failing(code):
    def handler(message):
        raise Error(code)

    return handler


def text(words):
    return [{"type": "text", "text": words}]


def event(event_id, words, **members):
    params = {"featureSet": "doc", "eventId": event_id, "timestamp": TIMESTAMP}
    return params | {"payload": {"content": text(words)}} | members


def chat(message_id, words, channel="chat", **members):
    author = {"id": "u", "name": "Ada"}
    params = {"channelId": channel, "messageId": message_id, "author": author}
    return params | {"timestamp": TIMESTAMP, "content": text(words)} | members


class FakeServer:
    """Outlasts connections and hosts. A handler is a result, or a function of the message."""

    def __init__(self, url):
        self.url = url
        self.manifest = MANIFEST
        self.up = True
        self.attempts = 0
        self.received = []
        self.handlers = {
            "initialize": self._initialize,
            "tools/list": {"tools": []},
            "featureSets/update": {"accepted": True},
            "channels/open": lambda message: {"channel": {"id": message["params"]["channelId"]}},
            "channels/close": {"closed": True},
            "channels/publish": {"delivered": True},
        }
        self._ids = itertools.count(1)
        self._callbacks = {}
        self._to_host = None

    def config(self, model=None, agent=None, **server):
        """One agent, `a`, which has this server under the name `s`."""
        agent = tarry.AgentConfig(model=model or ScriptedModel(), servers=["s"], **(agent or {}))
        server = ServerConfig(url=self.url, **{"grant": GRANT} | server)
        return tarry.Config(agents={"a": agent}, servers={"s": server})

    def messages(self, method):
        return [each for each in self.received if each.get("method") == method]

    def got(self, method):
        """The params of each message of this method."""
        return [each.get("params") for each in self.messages(method)]

    def write(self, frame):
        if self._to_host:
            self._to_host.send_nowait(frame if isinstance(frame, str) else json.dumps(frame))

    def notify(self, method, params=None):
        self.write({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def reply(self, request, result):
        self.write({"jsonrpc": "2.0", "id": request["id"], "result": result})

    def start_call(self, method, params, callback):
        number = next(self._ids)
        self._callbacks[number] = callback
        self.write({"jsonrpc": "2.0", "id": number, "method": method, "params": params})

    async def call(self, method, params):
        """The host's whole response."""
        response = ReplyTo()
        with trio.fail_after(900):
            while not self._to_host:
                await trio.sleep(0.01)
            self.start_call(method, params, response.answer)
            return await response.wait()

    async def push(self, *arguments, **members):
        return await self.call("push/event", event(*arguments, **members))

    async def say(self, *messages):
        return (await self.call("channels/incoming", {"messages": messages}))["result"]["results"]

    async def register(self, *ids):
        channels = [{"id": each, "type": "discord", "label": f"#{each}"} for each in ids]
        return await self.call("channels/register", {"channels": channels})

    def hang_up(self):
        self._to_host.close()
        self._to_host = None

    # As the host's wire.

    @asynccontextmanager
    async def connect(self):
        self.attempts += 1
        if not self.up:
            raise ServerError("it is down")
        self._to_host, self._frames = trio.open_memory_channel(math.inf)
        try:
            yield self
        finally:
            self._to_host = None

    async def receive(self):
        async for frame in self._frames:
            more = self._frames.statistics().current_buffer_used
            return [frame, *[self._frames.receive_nowait() for _ in range(more)]]
        raise ServerError("it hung up")

    async def close(self):
        if self._to_host:
            self.hang_up()

    async def watch(self):
        await trio.sleep_forever()

    async def send(self, frames):
        for message in map(json.loads, frames):
            self.received.append(message)
            if "method" in message:
                self._handle(message)
            else:
                self._callbacks.pop(message["id"])(message)

    def _handle(self, message):
        handler = self.handlers.get(message["method"], {})
        try:
            result = handler(message) if callable(handler) else handler
            answer = {"result": result}
        except Error as error:
            result, answer = None, {"error": {"code": error.args[0], "message": "It failed"}}
        if "id" in message and result is not SILENT:
            self.write({"jsonrpc": "2.0", "id": message["id"], **answer})

    def _initialize(self, message):
        capabilities = {"tools": {}} | (
            {"experimental": {"mcpl": self.manifest}} if self.manifest else {}
        )
        info = {"name": "fake", "version": "1"}
        return {"protocolVersion": "2024-11-05", "capabilities": capabilities, "serverInfo": info}
