"""A wall clock that jumps. The other features' work must finish in time all the same."""

from tests.simulator.feature import Feature

YEAR_SECONDS = 365 * 86_400
NOTICE_SECONDS = 300  # A host may take about five minutes to notice that the date has changed.


class ClockJumps(Feature):
    """Moves a machine's date. At the end all machines agree again, on the true date or another."""

    chance = 0.2
    events = ("clock forward", "clock back", "clock corrected")

    def actions(self):
        return {self.jump: 2}

    async def jump(self, life):
        if self.world.healing_since is None:
            error = life.machine.clock_error_seconds
            choices = [YEAR_SECONDS, YEAR_SECONDS, 3_600, 20, -20, -3_600]
            self._set(life.machine, self.rng.choice([0, 0, *choices] if error else choices))

    def heal(self):
        error = self.rng.choice([0, 0, self.world.machines[0].clock_error_seconds])
        for machine in self.world.machines:
            self._set(machine, error)

    def _set(self, machine, error):
        if change := error - machine.clock_error_seconds:
            kind = "corrected" if not error else "forward" if change > 0 else "back"
            self.world.saw(f"clock {kind}", f"{machine.name} is off by {error} s")
            self.world.disturb()
            machine.clock_error_seconds = error

    def extra_seconds(self):
        return NOTICE_SECONDS
