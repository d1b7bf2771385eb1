"""A whole host in this process, with the chat `team` on a driver's platform."""

import re
import socket
import time
from contextlib import asynccontextmanager

import trio

import tarry
from tarry.http import hooks
from tarry.http.app import App
from tarry.http.capacity import Capacity
from tarry.http.port import Port
from tarry.http.server import HttpServer
from tarry.http.tokens import Tokens
from tarry.messages.config.chat import ChatConfig
from tarry.store import outbox
from tarry.testing import MemoryStore, ScriptedModel, open_test_host
from tests.chats.driver import eventually


def tags_in(messages):
    """Tests put a tag such as `q1` in each message, so as to follow it."""
    return [tag for each in messages for tag in re.findall(r"\bq\d+\b", each.text)]


def name_new_tags(request):
    last = max((n for n, each in enumerate(request) if each.role == "assistant"), default=-1)
    return " ".join(["Heard", *tags_in(request[last + 1 :])])


class Team:
    """Owns a store that outlasts each host. The agent `a` answers with the tags it has read."""

    def __init__(self, driver):
        self.driver = driver
        self.store = MemoryStore(start_time=time.time() - trio.current_time())
        self.model = ScriptedModel(default=name_new_tags)
        self.release = trio.Event()
        self.deployed = []
        self.chat_options = {}
        self.agent_options = {"approve": ["deploy"]}
        self.tables = {}

    def config(self):
        async def deploy(version: str) -> str:
            self.deployed.append(version)
            return "deployed"

        id_of = self.driver.id_of
        robot = id_of("robot")
        people = {
            "allow": [id_of("alice"), id_of("bob"), f"{robot[:-1]}*"],
            "approvers": [id_of("alice")],
        }
        chat = ChatConfig(agent="a", **people | self.driver.config() | self.chat_options)
        agent = tarry.AgentConfig(model=self.model, tools=[deploy], **self.agent_options)
        return tarry.Config(agents={"a": agent}, chats={"team": chat}, **self.tables)

    @asynccontextmanager
    async def open(self, *, has_posts_waiting=False):
        """Leaving the block cancels the host, which is like a crash.

        The outbox is left to empty first, since some platforms double a post that is cut off.
        """
        failure = None
        with socket.create_server(("127.0.0.1", 0)) as listener, trio.CancelScope() as power:
            async with (
                open_test_host(self.config(), self.store) as self.host,
                trio.open_nursery() as nursery,
            ):
                port = Port(listener)
                app = App(hooks.routes(self.host), Tokens(self.config(), "t" * 32))
                nursery.start_soon(HttpServer(app.answer, port, Capacity(100)).run)
                try:
                    await self.driver.host_started(f"{port.url}/hooks/team")
                    yield self.host
                    if not has_posts_waiting:
                        await eventually(lambda: not outbox.backlog(self.store.backend.db)[0])
                except Exception as error:
                    error.add_note(f"The alerts were: {self.host.status().alerts}")
                    failure = error
                power.cancel()
                await trio.sleep_forever()
        await self.driver.host_stopped()
        if failure:
            raise failure

    def hold_next_answer(self):
        """Keep the model's next answer back until `release` is set."""

        async def answer(request):
            await self.release.wait()
            return name_new_tags(request)

        self.model.script.append(answer)

    async def post_with(self, room, text):
        """Wait for the first of the bot's messages that has a text."""

        async def find():
            return next((p for p in await self.driver.posts(room) if text in p.text), None)

        return await eventually(find)

    async def ask(self, room, tag, person="alice", **options):
        """Say a tag, and wait for the answer. What the room had before is then stored too."""
        id = await self.driver.say(room, person, tag, **options)
        return id, await self.post_with(room, tag)

    async def answered(self, room):
        return tags_in(await self.driver.posts(room))

    async def read(self, *place):
        """The tags of the messages in the history of a room, or of a room's thread."""
        entries = await self.host.history("/".join(["a:team", *place]))
        return tags_in(entry for entry in entries if entry.write_id)

    async def alert(self, kind):
        def find():
            return next((each for each in self.host.status().alerts if each.kind == kind), None)

        return await eventually(find)
