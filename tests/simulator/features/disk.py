"""A store and files that fail, stall, tear writes, and report failure after succeeding."""

from tests.simulator.feature import Feature


class DiskFaults(Feature):
    """Changes the rates at which a machine's operations go wrong."""

    chance = 0.7
    events = (
        *("store fail", "store lie", "store limbo"),
        *("files fail", "files lie", "files tear", "stall"),
    )

    def actions(self):
        return {self.change_weather: 3.5}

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
