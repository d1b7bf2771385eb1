"""A schedule: no run fires twice, none is skipped on a calm day, and it never falls silent."""

from itertools import pairwise

import tarry
from tests.simulator.feature import ADDRESSES, Feature
from tests.simulator.features.clock import ClockJumps
from tests.simulator.features.quiesce import Quiesce
from tests.simulator.features.writes import Writes


class Schedules(Feature):
    """Adds one schedule, by interval or by cron."""

    chance = 0.25
    checks = ("schedule",)
    events = ("schedule run", "late run", "cron")

    def configure(self, setup):
        name, address = self.world.new_name("s"), self.rng.choice(ADDRESSES)
        self.world.get(Writes).homes[name] = address
        self._seconds = self.rng.choice([4, 4, 9, 60])
        timing = {"cron": "* * * * *"} if self._seconds == 60 else {"every_seconds": self._seconds}
        setup.schedules["tick"] = tarry.ScheduleConfig(agent=address, text=name, **timing)
        for machine in self.world.machines:
            machine.start_time += 54  # The first whole minute falls in the storm.

    def _runs(self):
        """All that were accepted, also those that the next one replaced."""
        runs = {e for e in self.store.accepted.values() if e.message.source == "schedule:tick"}
        return sorted(runs, key=lambda entry: (entry.stamp.tick, entry.date))

    def unfinished(self):
        if not any(run.stamp.time > self.world.healing_since for run in self._runs()):
            yield "schedule", "the schedule has fallen silent"

    def judge(self):
        runs, world, seconds = self._runs(), self.world, self._seconds
        world.seen["schedule run"] += len(runs)
        world.seen["late run"] += sum("late" in run.message.tags for run in runs)
        world.seen["cron"] += seconds == 60
        if world.get(ClockJumps):
            return
        # Runs fall due at whole intervals from some start, and each interval has at most one.
        dates = [run.date + 1e-5 for run in runs]
        starts = [0] if seconds == 60 else [date - 5e-6 for date in dates]
        is_once = any(
            len({(d - start) // seconds for d in dates}) == len(dates) for start in starts
        )
        self.check("schedule", is_once or not runs, "a run fired twice")
        was_paused = world.get(Quiesce) and world.get(Quiesce).ever_asked
        for first, second in pairwise(runs):
            if not was_paused and world.was_calm(first.stamp.time, second.stamp.time):
                gap = second.date - first.date
                self.check("schedule", abs(gap - seconds) < 0.5, f"runs came {gap:.1f} s apart")
