"""Two hosts on one store, each with its own disk. Either may freeze, or die and stay away."""

import math

import trio

from tests.simulator import adapter
from tests.simulator.feature import Feature
from tests.simulator.hosts import LIFE


class TwoHosts(Feature):
    """Adds a machine. Every check of the other features then holds across both."""

    chance = 0.2
    events = ("freeze", "host stays away", "takeover")

    def __init__(self, world):
        super().__init__(world)
        self._frozen = set()
        self._tasks = adapter.TaskHolder(lambda task: task.context.get(LIFE) in self._frozen)
        self._last_to_ask = {}  # The machine, by address and turn.

    def configure(self, setup):
        self.world.add_machine("two")
        self._tasks.install()

    def actions(self):
        return {self.freeze: 0.8, self.kill_for_long: 0.5}

    async def freeze(self, life):
        """No task of the host runs, as after SIGSTOP, while its clock and its peers go on."""
        LIFE.set(None)
        seconds = self.rng.choice([1, 8, 8])
        self.world.saw("freeze", f"{life.machine.name} for {seconds} s")
        self.world.disturb(seconds)
        self._frozen.add(life)
        try:
            await trio.sleep(seconds)
        finally:
            self.world.note(f"{life.machine.name} thaws")
            self._frozen.discard(life)
            self._tasks.release()

    async def kill_for_long(self, life):
        """One that stays away for good must not keep the other from finishing the work."""
        if all(machine.down_until < math.inf for machine in self.world.machines):
            seconds = self.rng.choice([8, math.inf])
            self.world.saw("host stays away", f"{life.machine.name} for {seconds} s")
            life.machine.down_until = trio.current_time() + seconds
            life.machine.crash(power_cut=True)

    def heal_the_rest(self):
        for machine in self.world.machines:
            machine.down_until = 0.0

    def on_request(self, request):
        turn, machine = (request.address, request.turn), request.life.machine
        self.world.seen["takeover"] += self._last_to_ask.get(turn, machine) is not machine
        self._last_to_ask[turn] = machine
