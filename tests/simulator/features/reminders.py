"""Reminders: each that was set comes back once, not early, and to the origin that set it."""

from collections import Counter

from tarry.testing import call
from tests.simulator.feature import Feature
from tests.simulator.features.clock import ClockJumps
from tests.simulator.records import origin_of


class Reminders(Feature):
    """Has the model set reminders."""

    chance = 0.3
    checks = ("reminder",)
    events = ("reminder",)

    def configure(self, setup):
        setup.for_all_agents(reminders=True)

    def calls(self, address, name):
        return [call("set_reminder", text=name, in_seconds=self.rng.choice([0.5, 3, 12]))]

    def _set(self):
        calls = self.store.calls_of("set_reminder")
        return {n: it for n, it in calls if it.succeeded and "is set" in it.result.message.text}

    def _fired(self):
        return [entry for entry in self.store.entries() if entry.message.source == "reminder"]

    def unfinished(self):
        for name in sorted(self._set().keys() - {entry.name for entry in self._fired()}):
            yield "reminder", f"the reminder {name} never fired"

    def judge(self):
        calls, fired = self._set(), self._fired()
        times = Counter(entry.name for entry in fired)
        for entry in fired:
            name, stored = entry.name, calls.get(entry.name)
            self.world.seen["reminder"] += 1
            self.world.depart("reminder", name, stored and stored.result)
            self.check("reminder", times[name] == 1, f"the reminder {name} fired twice")
            if stored:
                home = stored.entry.address, self.store.origin(stored.entry)
                at_home = (entry.address, origin_of(entry.message)) == home
                self.check("origin", at_home, f"the reminder {name} came back elsewhere")
                due = stored.entry.stamp.time + stored.call.arguments["in_seconds"]
                in_time = entry.stamp.time >= due - 0.01 or self.world.get(ClockJumps)
                self.check("reminder", in_time, f"the reminder {name} fired early")
