"""Undo, redo, hide, fork, pause, say and nudge, at the addresses of an agent that is kept apart.

The other features count on every reply and reminder, which an undo withdraws. So they do not see
this agent's entries, though its work meets all their faults.
"""

import re
from collections import defaultdict
from contextlib import suppress

import trio

import tarry
from tarry.testing import ScriptedModel, call
from tests.simulator import adapter
from tests.simulator.feature import Feature
from tests.simulator.features.turns import Turns
from tests.simulator.hosts import LIFE

AGENT = adapter.AGENT_APART
_NAME = re.compile(r"m\d{4}")


class Managing(Feature):
    """Plays a help desk's operator, and the model. A write's text ends with its address."""

    chance = 0.25
    checks = ("hidden", "pause-holds")
    events = ("undo", "redo", "hide", "fork", "pause", "say", "nudge", "request of a fork")

    def __init__(self, world):
        super().__init__(world)
        self._addresses = [AGENT]
        self._hidden = defaultdict(set)  # The names that each address is known to have hidden.
        self._undone = defaultdict(set)
        self._paused = set()  # These were in no turn when their pause was confirmed.
        self._owed = []
        self._busy = trio.Lock()

    def configure(self, setup):
        async def echo(name: str) -> str:
            await trio.sleep(self.rng.choice([0, 0.3]))
            return name

        setup.agents[AGENT] = {"model": ScriptedModel(default=self._answer), "tools": [echo]}

    def actions(self):
        return {self.send: 7, self.manage: 9}

    async def send(self, life):
        address, name = self.rng.choice(self._addresses), self.world.new_name("m")
        await life.host.send(address, f"{name} to {address}", id=name)
        if life.alive and adapter.has_write(life.machine.db, address, name):
            self._owed.append((address, name))

    async def manage(self, life):
        """The operator does one thing at a time, and so knows what stands."""
        if self._busy.locked():
            return
        action = self.rng.choice(
            [
                self.undo,
                self.undo,
                self.redo,
                self.hide,
                self.fork,
                self.pause,
                self.say,
                self.nudge,
            ]
        )
        async with self._busy:
            with trio.move_on_after(30):
                if not life.host:
                    return
                await action(life, self.rng.choice(self._addresses))
                self.world.saw(action.__name__)

    def _names(self, life, address, change, *, writes_too):
        entries = adapter.history_of(life.machine.db, address)
        taken = [it for it in entries if change.first <= it.seq <= change.through]
        own = [it for it in taken if writes_too or not it.write_id]
        return set(_NAME.findall(" ".join(entry.text for entry in own))) if life.alive else set()

    async def undo(self, life, address):
        change = await life.host.undo(address, self.rng.choice([1, 2]))
        self._undone[address] |= self._names(life, address, change, writes_too=False)

    async def redo(self, life, address):
        self._undone[address].clear()
        await life.host.redo(address)

    async def hide(self, life, address):
        ends = [it.seq for it in adapter.history_of(life.machine.db, address) if it.message.ending]
        if ends:
            first = self.rng.randint(1, ends[-1])
            change = await life.host.hide(address, first, self.rng.randint(first, ends[-1]))
            self._hidden[address] |= self._names(life, address, change, writes_too=True)

    async def fork(self, life, address):
        to = f"{AGENT}:{self.world.new_name('f')}"
        await life.host.fork(address, to, self.rng.choice([None, self.rng.randint(1, 6)]))
        self._hidden[to] = set(self._hidden[address])
        self._addresses.append(to)

    async def pause(self, life, address):
        if address in self._paused:
            self._paused.remove(address)
            await life.host.unpause(address)
        elif not (await life.host.pause(address)).in_turn and life.alive:
            self._paused.add(address)

    async def say(self, life, address):
        await life.host.say(address, self.world.new_name("m"))

    async def nudge(self, life, address):
        await life.host.nudge(AGENT)

    async def _answer(self, messages):
        if not LIFE.get().alive:
            await trio.sleep_forever()
        asked = [message.text for message in messages if message.role == "user"]
        address = asked[-1].split()[-1] if asked else AGENT
        self.world.seen["request of a fork"] += address != AGENT
        self.world.get(Turns).check_whole(messages)
        roles = [message.role for message in messages]
        pairs = zip(["assistant", *roles], [*roles, "assistant"], strict=True)
        self.check("whole-turns", ("assistant",) * 2 not in pairs, "nothing comes before an answer")
        if len(self.world.machines) == 1:  # A host that has lost its turn may ask with an old view.
            shown = set(_NAME.findall(" ".join(message.text for message in messages)))
            for name in shown & (self._hidden[address] | self._undone[address]):
                self.check("hidden", False, f"{address} was shown {name}")
            self.check("pause-holds", address not in self._paused, f"{address} ran while paused")
        await trio.sleep(self.rng.choice([0, 0.05]))
        name = self.world.new_name("m")
        return call("echo", name=name) if self.rng.random() < 0.3 else name

    def heal(self):
        self._paused.clear()

    async def tend(self, life):
        self._paused.clear()
        for address in self._addresses:
            if adapter.is_paused(life.machine.db, address):
                await life.host.unpause(address)
        for write in self._owed[:]:
            with suppress(tarry.NotFoundError):
                if (await life.host.receipt(*write)).ending and write in self._owed:
                    self._owed.remove(write)

    def unfinished(self):
        for address, name in self._owed:
            yield "wake", f"{name} never had its turn at {address}"
