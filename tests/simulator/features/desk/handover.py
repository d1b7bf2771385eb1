"""Pause, say, unpause and nudge: a person takes a conversation over, and gives it back."""

from itertools import takewhile

import trio

from tests.simulator import adapter
from tests.simulator.features.desk.base import DeskPart
from tests.simulator.features.desk.forks import Forks
from tests.simulator.features.desk.managing import Managing


class Handover(DeskPart):
    """Plays the person. `Managing` checks that the model reads all that happened meanwhile."""

    needs = (Managing,)
    checks = ("pause-holds", "say", "answered-once")
    events = ("pause", "unpause", "say", "say again", "nudge", "write during a pause")

    def __init__(self, world):
        super().__init__(world)
        self._paused = set()  # These were in no turn when their pause was confirmed.
        self._nudged = set()
        self._said = {}  # The address of each acknowledged reply.
        self._to_post = set()

    def steps(self):
        return {self.take_over: 1.5, self.say: 1, self.nudge: 0.7}

    async def take_over(self, life):
        desk = self.desk
        async with desk.operating(life) as address:
            with desk.command(life, "pause", address):
                turns = await life.host.pause(address)
            if not turns.in_turn and self.world.healing_since is None:
                self._paused.add(address)
        for step in self.rng.choices([self._write, self._say], k=self.rng.randint(1, 3)):
            await trio.sleep(self.rng.choice([0, 0.3]))
            if life.host:
                await step(life, address)
        if self.rng.random() < 0.8:
            async with desk.operating(life):
                self._paused.discard(address)
                with desk.command(life, "unpause", address):
                    await life.host.unpause(address)

    async def _write(self, life, address):
        if await self.desk.send(life, address):
            self.world.saw("write during a pause")

    async def say(self, life):
        await self._say(life, self.desk.pick())

    async def _say(self, life, address):
        desk, forks = self.desk, self.world.get(Forks)
        name = desk.new_name(address)
        for verb in ["say", "say again"][: self.rng.choice([1, 1, 2])]:
            async with desk.operating(life):
                with desk.command(life, verb, address):
                    await life.host.say(address, name, id=name)
            self._said[name] = address
            self._to_post |= set() if forks and address in forks.silent else {name}

    async def nudge(self, life):
        async with self.desk.operating(life) as address:
            self._nudged.add(address)
            with self.desk.command(life, "nudge", address):
                await life.host.nudge(address)

    def on_desk_request(self, request):
        desk, address = self.desk, request.address
        if desk.is_known(address):
            is_held = address in self._paused
            desk.check_request(request, "pause-holds", not is_held, f"{address} ran while paused")
        if address not in self._nudged and desk.is_known(address):
            turn = takewhile(lambda entry: not entry.message.ending, reversed(request.history))
            is_asked = any(entry.wakes for entry in turn)
            complaint = f"{address} takes a turn, and no write since the last reply asks for one"
            desk.check_request(request, "answered-once", is_asked, complaint)

    async def tend(self, life):
        self._paused.clear()
        for address in self.desk.addresses:
            if adapter.is_paused(self.desk.db, address) and life.host:
                with self.desk.command(life, "unpause", address):
                    await life.host.unpause(address)

    def unfinished(self):
        for name in sorted(self._to_post - self.desk.posted):
            if not self.desk.is_doomed(self._said[name]):
                yield "say", f"the person's reply {name} never arrived"

    def judge(self):
        for name, address in self._said.items():
            if not self.desk.is_doomed(address):
                times = sum(it.text == name for it in self.desk.history(address))
                self.check("say", times == 1, f"the person's reply {name} is stored {times} times")
