"""Hosts that are killed, lose power or are restarted, and actors that crash."""

from collections import Counter

import trio

from tests.simulator.feature import Feature

CRASH_BUDGET = 5
REST_SECONDS = 15 * 60


class HostCrashes(Feature):
    """Ends a host's life. Its machine boots the next."""

    chance = 0.65
    events = ("power cut", "kill", "stop", "tool ends the host", "crash loop")

    def __init__(self, world):
        super().__init__(world)
        self._fatal = Counter()  # The runs of each call that ends the process whenever it starts.

    def actions(self):
        return {self.crash_host: 1.7, self.stop_host: 0.6}

    async def crash_host(self, life):
        power_cut = self.rng.random() < 0.7
        self.world.saw("power cut" if power_cut else "kill", life.machine.name)
        life.machine.crash(power_cut=power_cut)

    def on_run(self, run):
        is_new = not self._fatal and self.world.healing_since is None and self.rng.random() < 0.05
        if not run.remote and (is_new or run.name in self._fatal):
            self._fatal[run.name] += 1
            self.world.saw("crash loop" if self._fatal[run.name] > 2 else "tool ends the host")
            run.life.machine.crash(power_cut=False)

    async def stop_host(self, life):
        self.world.saw("stop", life.machine.name)
        self.world.disturb()
        life.stop.set()


class ActorCrashes(Feature):
    """Crashes one actor at whatever point it has reached."""

    chance = 0.6
    events = ("actor crash",)

    def __init__(self, world):
        super().__init__(world)
        self.times = []
        self._crashes = Counter()

    def actions(self):
        return {self.crash_actor: 2.5}

    async def crash_actor(self, life):
        name = self.rng.choice(sorted(life.actors))
        self.world.saw("actor crash", f"{name} on {life.machine.name}")
        self.world.disturb()
        self.times.append(trio.current_time())
        self._crashes[life, name] += 1
        life.actors[name].cancel()

    def extra_seconds(self):
        return REST_SECONDS * (max(self._crashes.values(), default=0) >= CRASH_BUDGET)
