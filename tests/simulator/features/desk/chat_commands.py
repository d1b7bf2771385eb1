"""A person in a chat asks for `undo`, `hide`, `nudge` and `unstick`, through an MCPL server."""

import trio

import tarry
from tests.servers.fake import GRANT, FakeServer, chat
from tests.simulator import desk_adapter
from tests.simulator.features.desk.base import AGENT, DeskPart, names_in
from tests.simulator.features.quiesce import Quiesce
from tests.simulator.hosts import LIFE

ADDRESS = f"{AGENT}-chat"
URL = "ws://desk.invalid"


class ChatCommands(DeskPart):
    """Plays the server of an agent whose model refuses to go on after certain messages."""

    checks = ("chat-command", "unstick")
    events = tuple(f"{verb} from a chat" for verb in ("undo", "hide", "nudge", "unstick"))

    def __init__(self, world):
        super().__init__(world)
        self._servers = {}  # The latest connection of each life.
        self._taken = set()
        self._offensive = None  # The model refuses whenever it is shown this name.
        self._person = trio.Lock()

    def configure(self, setup):
        setup.servers["desk"] = tarry.ServerConfig(url=URL, grant=GRANT, may=["manage"])
        self.desk.add_agent(setup, ADDRESS, servers=["desk"])
        self.desk.apart.add(ADDRESS)
        self.world.exits.enter_context(desk_adapter.server_reached_by(URL, self._connect))

    def _connect(self):
        server = self._servers[LIFE.get()] = FakeServer(URL)
        server.handlers["channels/list"] = {"channels": [{"id": "chat"}]}
        return server.connect()

    def steps(self):
        return {self.talk_and_command: 3}

    async def talk_and_command(self, life):
        if self._person.locked() or life not in self._servers:
            return
        async with self._person:
            name, started = self.desk.new_name(ADDRESS), trio.current_time()
            command = self.rng.choice([self._undo, self._hide, self._nudge, *[self._unstick] * 2])
            self._offensive = name if command == self._unstick else None
            try:
                await self._call(life, "channels/incoming", messages=[chat(name, name)])
                await trio.sleep(self.rng.choice([0.1, 1.2, 1.2]))
                await command(life, name, started)
            finally:
                self._offensive = None

    async def _call(self, life, method, **params):
        """A host that has gone never answers, so the step ends when its patience does."""
        return (await self._servers[life].call(method, params)).get("result", {})

    async def _command(self, life, verb, **params):
        """The answer, if the command was carried out."""
        answer = await self._call(life, "host/command", command=verb, **params)
        if life.alive and answer.get("ok"):
            self.world.saw(f"{verb} from a chat")
            return answer
        return None

    def _is_undisturbed(self, since):
        is_calm = self.world.was_calm(since, trio.current_time(), lingers_seconds=40)
        quiesce = self.world.get(Quiesce)
        return is_calm and not (quiesce and quiesce.ever_asked)

    async def _undo(self, life, name, started):
        history = self.desk.history(ADDRESS)
        if (answer := await self._command(life, "undo")) and answer["undone"]:
            is_still = history == self.desk.history(ADDRESS) and history[-1].message.ending
            self._taken |= names_in(history[-1].message) if is_still else set()

    async def _hide(self, life, name, started):
        if await self._command(life, "hide", fromMessageId=name):
            self._taken.add(name)

    async def _nudge(self, life, name, started):
        before = len(self.desk.history(ADDRESS))
        if (answer := await self._command(life, "nudge")) and answer["agentStatus"] == "idle":
            await trio.sleep(1.5)
            has_run = len(self.desk.history(ADDRESS)) > before or not self._is_undisturbed(started)
            self.check("chat-command", has_run, "a nudge from a chat started no turn")

    async def _unstick(self, life, name, started):
        if await self._command(life, "unstick"):
            await trio.sleep(3)
            last = self.desk.history(ADDRESS)[-1].message
            # The turn that follows may still be making calls.
            is_free = last.ending != "refused" or not self._is_undisturbed(started)
            self.check("unstick", is_free, "after an unstick, the model still refuses")

    def refuses(self, request):
        return request.address == ADDRESS and self._offensive in request.shown

    def on_desk_request(self, request):
        shown = sorted(request.shown & self._taken)
        complaint = f"a person in a chat took {shown} away, and the model was shown it"
        self.desk.check_request(request, "chat-command", not shown, complaint)
