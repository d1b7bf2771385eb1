"""The desk itself: its agent and model, its customers, and what its operator knows for certain.

Every text at the desk has a name such as `m0012`, by which the checks follow it.
"""

import re
from collections import Counter
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs
import trio

import tarry
from tarry.messages.access import OWNER
from tarry.messages.writes import agent_of
from tarry.testing import ScriptedModel
from tests.simulator import adapter, desk_adapter
from tests.simulator.feature import DivertedPoster, Feature
from tests.simulator.features.quiesce import Quiesce
from tests.simulator.features.turns import Turns
from tests.simulator.hosts import LIFE
from tests.simulator.records import Work

AGENT = adapter.AGENT_APART
URL = "https://desk.invalid/"
NAME = re.compile(r"m\d{4}")
_STEPS_IN_A_VISIT = 5
_PATIENCE_SECONDS = 30
_REFUSALS = tarry.ConflictError | tarry.NotFoundError  # These change nothing.


def names_in(*messages):
    texts = (f"{it.text} {[call.arguments for call in it.calls]}" for it in messages)
    return set(NAME.findall(" ".join(texts)))


def name_in(text):
    found = NAME.search(text)
    return found and found[0]


def is_quotation(message):
    """Whether it only repeats other entries, as a summary and a search of the history do."""
    return message.role == "summary" or message.text.startswith("Entries that match")


@attrs.define(eq=False)
class Request:
    """A request to a model of the desk, with the history that its address had at that moment."""

    life: object
    address: str
    model: str
    system: str
    tools: tuple
    messages: list
    history: list
    name: str  # The answer's text has this name.
    names: list  # These are that name and those of the answer's calls.
    shown: set  # These names are in the messages.


@attrs.frozen
class DeskModel:
    """Passes on the system prompt and the tools too, which a `ScriptedModel` does not."""

    name: str
    answer: object
    _messages: list = attrs.field(factory=list, eq=False)

    def start(self):
        return DeskModel(self.name, self.answer)

    def append(self, message, header=""):
        self._messages.append(message)

    async def complete(self, system, tools, on_text):
        answer = partial(self.answer, self.name, system, tuple(tools))
        return await ScriptedModel(answer).answer(self._messages[:])

    async def aclose(self):
        """It holds nothing."""


class Desk(Feature):
    """Plays the customers, the model and the receiver of posts, and runs the steps of the parts."""

    chance = 0

    def __init__(self, world):
        super().__init__(world)
        self.addresses = [AGENT]  # Customers write to these, and the operator manages them.
        self.homes = {}  # The address at which each name arose.
        self.written = {}  # The grant with which each write was sent, by its name.
        self.requests = []
        self.padding = ""  # Each answer of the desk's own agent ends with this.
        self.parents = {}  # For each fork and each task's child, which go with it if it is erased.
        self.apart = set()  # Somebody other than the operator manages these addresses.
        self.stored = set()  # These addresses are known to have had something in the store.
        self.posted = set()  # These names have arrived.
        self.erasures = Counter()  # Of each address, leaving out those that were refused.
        self.changes = Counter()  # How many writes and commands each address has been sent.
        self.unsettled = Counter()  # So many of those may yet take effect.
        self._in_doubt = set()  # A command for these got no answer.
        self._plans = {}
        self._owed = []
        self._if_stored = []
        self._operator = trio.Lock()

    @property
    def parts(self):
        return [it for it in self.world.features.values() if isinstance(it, DeskPart)]

    @property
    def db(self):
        return self.world.machines[0].db

    def tell(self, hook, *arguments):
        for part in self.parts:
            getattr(part, hook)(*arguments)

    def configure(self, setup):
        self.world.exits.enter_context(desk_adapter.naming_who_asks())
        self.add_agent(setup, AGENT)
        for machine in self.world.machines:
            machine.poster = DivertedPoster(URL, self._receive, machine.poster)

    def add_agent(self, setup, name, **options):
        setup.agents[name] = {
            "model": self.model("usual"),
            "reply_url": URL + name,
            "idle_seconds": self.rng.choice([0.05, 60]),
            **options,
        }

    def model(self, name):
        return DeskModel(name, self._answer)

    def new_folder(self):
        """A real folder, which lasts as long as the run."""
        return Path(self.world.exits.enter_context(TemporaryDirectory()))

    def new_name(self, address):
        name = self.world.new_name("m")
        self.homes[name] = address
        return name

    def new_address(self):
        return f"{AGENT}:{self.world.new_name('c')}"

    def history(self, address):
        return adapter.history_of(self.db, address)

    # What is certain.

    def lineage(self, address):
        """The address, and those that it stems from."""
        parent = self.parents.get(address)
        return [address, *self.lineage(parent)] if parent else [address]

    def is_doomed(self, address):
        """Whether an erasure has taken the address, or may."""
        return any(self.erasures[each] for each in self.lineage(address))

    def is_known(self, address):
        """Whether the address is as the acknowledged commands have left it.

        One host keeps its commands in order, but one that another host has not answered may
        take effect at any later time. A fork inherits that doubt.
        """
        if address in self.apart:
            return False
        is_in_doubt = not self._in_doubt.isdisjoint(self.lineage(address))
        return not ((is_in_doubt and len(self.world.machines) > 1) or self.is_doomed(address))

    def check_request(self, request, name, holds, complaint):
        """A host that has lost its turn may ask with an old view, but cannot store the answer."""
        if len(self.world.machines) == 1:
            self.check(name, holds, complaint)
        elif not holds:
            self._if_stored.append((request, name, complaint))

    # People.

    def actions(self):
        return {self.visit_the_desk: 12}

    async def visit_the_desk(self, life):
        steps = {self.write_in: 4 + len(self.parts) / 2}
        for part in self.parts:
            steps |= part.steps()
        for step in self.rng.choices(list(steps), list(steps.values()), k=_STEPS_IN_A_VISIT):
            if not life.host:
                return
            started = trio.current_time()
            try:
                with trio.move_on_after(_PATIENCE_SECONDS):
                    await step(life)
            except tarry.TarryError as error:
                self.world.note(f"{step.__name__} raised {error!r}")
                is_calm = self.world.was_calm(started, trio.current_time(), lingers_seconds=40)
                has_cause = isinstance(error, _REFUSALS) or not is_calm
                self.check("bounded", has_cause, f"{step.__name__} raised {error!r} for no cause")
            await trio.sleep(self.rng.choice([0, 0.1, 0.5]))

    def pick(self):
        """An address that no erasure threatens."""
        if not (spared := [it for it in self.addresses if not self.is_doomed(it)]):
            self.addresses += (spared := [self.new_address()])
        return self.rng.choice(spared)

    async def write_in(self, life):
        await self.send(life, self.pick())

    async def send(self, life, address, name=None, *, grant=OWNER):
        """Returns whether the write was acknowledged, and is in the store."""
        name = name or self.new_name(address)
        if not life.host:
            return False
        self.world.note(f"send {name} to {address} on {life.machine.name}")
        self.written[name] = grant
        self.changes[address] += 1
        self.unsettled[address] += 1
        [slot] = await life.host.submit(address, [tarry.Draft(name, id=name)], grant)
        receipt = await slot.wait()
        # Only a receipt from the store itself knows whether the write is a duplicate.
        if is_stored := life.alive and receipt.durable and receipt.duplicate is False:
            self.unsettled[address] -= 1
            self.stored.add(address)
            self._owed.append((address, name))
        return is_stored

    def plan(self, address, *tools):
        """Have the address's model call these tools, one at a time, and then reply."""
        self._plans[address] = [*tools, None]

    async def have_it_call(self, life, address, *tools, grant=OWNER):
        """Write, and wait a while for a turn that calls these tools and then replies.

        Chance alone would seldom line up a certain tool with what is to happen to it.
        """
        self.plan(address, *tools)
        await self.send(life, address, grant=grant)
        for _ in range(10):
            if self._plans[address] or desk_adapter.is_in_turn(self.db, address):
                await trio.sleep(0.15)

    @asynccontextmanager
    async def operating(self, life, address=None):
        """The operator does one thing at a time, and so knows what stands. Gives an address."""
        async with self._operator:
            if not life.host:
                raise tarry.HostStoppedError("The host has gone meanwhile.")
            yield address or self.pick()

    @contextmanager
    def command(self, life, verb, address, if_in_doubt=None):
        """Goes around one command. The code after it runs only if that was acknowledged."""
        self.world.note(f"{verb} {address} on {life.machine.name}")
        self.changes[address] += 1
        self.unsettled[address] += 1
        try:
            yield
            if not life.alive:
                raise tarry.HostStoppedError("Nobody has heard the answer.")
        except BaseException as error:
            if isinstance(error, _REFUSALS) and life.alive:
                self.unsettled[address] -= 1
                raise
            self._in_doubt.add(address)
            if if_in_doubt:
                if_in_doubt()
            if isinstance(error, tarry.TarryError):  # A dead host's refusal tells nothing.
                raise tarry.StoreUnavailableError(str(error)) from None
            raise
        self.unsettled[address] -= 1
        self.world.saw(verb, address)

    # The model and the receiver.

    async def _answer(self, model, system, tools, messages):
        life, address, rng = LIFE.get(), desk_adapter.ASKING.get(), self.rng
        if not life.alive:
            await trio.sleep_forever()
        if adapter.asks_for_summary(messages):
            return " ".join(sorted(names_in(*messages)))
        name, shown, history = self.new_name(address), names_in(*messages), self.history(address)
        request = Request(
            life, address, model, system, tools, messages, history, name, [name], shown
        )
        calls = self._choose_calls(request)
        made = [(it.name, *it.arguments.values()) for it in calls if it.name != "read_skill_file"]
        self.world.note(f"{address} is shown {sorted(shown)}, and answers {name} {made}")
        self.requests.append(request)
        self._check_sound(request)
        self.tell("on_desk_request", request)
        await trio.sleep(rng.choice([0, 0.05, 0.4] if agent_of(address) == AGENT else [0, 0.4, 1]))
        if any(part.refuses(request) for part in self.parts):
            return tarry.ModelError("refused", "no")
        return [name + self.padding * (agent_of(address) == AGENT), *calls]

    def _choose_calls(self, request):
        """Once the storm is over, the model makes only the calls that are planned."""
        plan = self._plans.get(request.address)
        if plan:
            tools = [plan.pop(0)]
        elif self.world.healing_since is not None or self.rng.random() > 0.45:
            return []
        else:
            tools = [tool.name for tool in request.tools]
        request.names.append(name := self.new_name(request.address))
        offers = [it for part in self.parts for it in part.desk_calls(request, name)]
        possible = [it for it in offers if it.name in tools]
        return [self.rng.choice(possible)] if possible else []

    def _check_sound(self, request):
        self.world.get(Turns).check_whole(request.messages)
        roles = [message.role for message in request.messages]
        pairs = zip(["assistant", *roles], [*roles, "assistant"], strict=True)
        self.check("whole-turns", ("assistant",) * 2 not in pairs, "nothing comes before an answer")
        if quiesce := self.world.get(Quiesce):
            quiesce.on_request(Work(request.life, "", 0, self.world.tick(), trio.current_time()))

    async def _receive(self, url, body):
        name, life = name_in(body["text"]), LIFE.get()
        if name and life.alive:
            kind = "request" if "Approval needed" in body["text"] else "reply"
            self.world.note(f"{life.machine.name} posts the {kind} {name} to {url}")
            self.tell("on_post", kind, name, url.removeprefix(URL))
        await trio.sleep(self.rng.choice([0, 0.3]))
        if self.world.healing_since is None and self.rng.random() < 0.3:
            raise adapter.PostError("HTTP 503", 503)
        self.posted.add(name)

    # Judging.

    async def tend(self, life):
        for write in self._owed[:]:
            with suppress(tarry.NotFoundError):
                is_over = self.is_doomed(write[0]) or (await life.host.receipt(*write)).ending
                if is_over and write in self._owed:
                    self._owed.remove(write)

    def unfinished(self):
        for address, name in self._owed:
            yield "wake", f"{name} never had its turn at {address}"

    def judge(self):
        for request, name, complaint in self._if_stored:
            stored = names_in(*[entry.message for entry in self.history(request.address)])
            self.check(name, request.name not in stored, complaint)


class DeskPart(Feature):
    """A feature of the desk. A seed has them all, through `BusyDesk`, or those it is given."""

    chance = 0
    needs = (Desk,)

    @property
    def desk(self):
        return self.world.get(Desk)

    def steps(self):
        """What people do at the desk, in the form of `Feature.actions`."""
        return {}

    def desk_calls(self, request, name):
        """Tool calls that the desk's model may answer with, which carry `name`."""
        return []

    def refuses(self, request):
        """Whether the model refuses to answer."""
        return False

    def on_desk_request(self, request):
        """A model of the desk is asked."""

    def on_tool(self, tool, name):
        """A tool of the desk starts."""

    def on_post(self, kind, name, agent):
        """A reply or a request for approval leaves for this agent's `reply_url`."""

    def on_fork(self, fork):
        """A fork has been acknowledged."""
