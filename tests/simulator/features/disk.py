"""A store and files that fail, stall, tear writes, and report failure after succeeding."""

import trio

from tests.simulator.feature import Feature
from tests.simulator.hosts import LIFE


class DiskFaults(Feature):
    """Changes the rates at which a machine's operations go wrong, and crashes a store's server."""

    chance = 0.7
    events = (
        *("store fail", "store lie", "store limbo"),
        *("files fail", "files lie", "files tear", "stall"),
    )

    def actions(self):
        crashes = {self.crash_server: 0.7} if self.world.database.has_server else {}
        return {self.change_weather: 3.5} | crashes

    async def crash_server(self, life):
        """A lease lasts 5 seconds, so some outages end before the leases do, and some after."""
        LIFE.set(None)  # The server comes back even if this host freezes.
        world, seconds = self.world, self.rng.choice([0.2, 3, 8])
        if not world.database.is_down and world.healing_since is None:
            world.saw("server crash", f"for {seconds} s")
            world.disturb(seconds)
            world.database.go_down()
            await trio.sleep(seconds)
            world.note("the server is back")
            world.database.come_up()

    async def change_weather(self, life):
        rates = {place: self.rng.choice([0, 0, 0.3, 1]) for place in ("store", "files")}
        self.set_rates(life.machine, rates | {"stall": self.rng.choice([0, 0, 0.2])})

    def heal(self):
        for machine in self.world.machines:
            self.set_rates(machine, {})

    def set_rates(self, machine, rates):
        machine.rates = rates if self.world.healing_since is None else {}
        self.world.note(f"the faults of {machine.name} are now {machine.rates}")
        self.world.set_trouble(("disk", machine), any(machine.rates.values()))
