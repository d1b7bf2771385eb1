"""The machines of a run, and the lives of the host on each, from a boot to a stop or a crash."""

import math
from contextlib import suppress
from contextvars import ContextVar
from functools import partial

import attrs
import trio

from tarry.testing import open_test_host
from tests.faults import Machine
from tests.simulator import adapter

# Each task of a host inherits it, so a model, a tool or a server can tell who is calling.
LIFE = ContextVar("life")
_MOST_CALLS_AT_ONE_INSTANT = 2_000


class PlannedCrash(Exception):
    """What an actor raises when the simulator crashes it."""


class Life:
    """One run of the host on one machine."""

    def __init__(self, machine):
        self.machine = machine
        self.host = None  # Set while it is open.
        self.alive = True  # Nothing that a killed host still does reaches the outside.
        self.actors = {}  # A cancel scope for each, by name.
        self.stop = trio.Event()
        self.stopped_in_order = False
        self.power = trio.CancelScope()


class SimulatedMachine(Machine):
    """Boots a host again whenever the last has ended. Features set its faults and its clock."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # Its base class compares by value.

    def __init__(self, world, name):
        super().__init__(world.nursery, world.rng.random())
        self.world = world
        self.name = name
        self.current = None  # The latest life.
        self.rates = {}  # The chance of a fault in the store, of one in the files, and of a stall.
        self.store_faults = []  # The kinds that its store can have.
        self.clock_error_seconds = 0.0
        self.down_until = 0.0
        self.open_worker = None
        self.job_began = 0  # The tick at which the blocking call that now runs was started.
        self._calls_at = 0.0, 0  # The time of the latest call, and how many were started then.

    def now(self):
        return super().now() + self.clock_error_seconds

    def platform(self):
        platform = adapter.renamed(super().platform(), self.name)
        return attrs.evolve(platform, open_worker=self.open_worker)

    def fault(self, operation):
        place = "store" if operation in ("commit", "read") else "files"
        if operation.startswith("read ") or self.rng.random() >= self.rates.get(place, 0):
            return None
        fault = self.rng.choice(self.store_faults if place == "store" else ["fail", "lie", "tear"])
        self.world.saw(f"{place} {fault}", f"{operation} on {self.name}")
        return fault

    def delays(self, kind):
        rng = self.rng
        if rng.random() < self.rates.get("stall", 0):
            delays = rng.sample([rng.uniform(0, 6), 0.001], 2)
            self.world.saw("stall", f"{kind} on {self.name}, {delays[0]:.2f} s + {delays[1]:.2f} s")
            return delays
        if self.world.healing_since is not None or rng.random() < 0.6:
            return 0, 0
        return rng.uniform(0, 0.02), rng.uniform(0, 0.02)

    def note_start(self):
        """A host that spins would keep the mock clock, and so the run, from ever moving on."""
        now, calls = trio.current_time(), self._calls_at[1]
        self._calls_at = now, calls + 1 if now == self._calls_at[0] else 0
        if self._calls_at[1] == _MOST_CALLS_AT_ONE_INSTANT:
            self.world.check("bounded", False, f"the host on {self.name} spins")
            self.down_until = math.inf
            self.crash(power_cut=False)
        return self.world.tick()

    def run_call(self, call, started):
        self.job_began = started
        return super().run_call(call, started)

    def on_commit(self, *, synced):
        self.commit_watcher()(synced=synced)

    def commit_watcher(self):
        """What to call when the store takes the commit that is now being sent, however late."""
        return partial(self._note_commit, self.current, self.job_began)

    def _note_commit(self, life, began, *, synced):
        try:
            self.world.note_commit(life, began, synced=synced)
        except Exception as error:  # The host would take it for a rejection, and go on.
            self.world.check("simulator", False, f"watching a commit raised {error!r}")

    async def keep_booting(self, config):
        while True:
            life = self.current = Life(self)
            LIFE.set(life)
            with suppress(ExceptionGroup, PlannedCrash), life.power:
                await self._serve(life, config)
                life.stopped_in_order = life.alive
            self.crash(power_cut=False)
            await trio.sleep(0.1)
            while trio.current_time() < self.down_until:
                await trio.sleep(0.5)

    async def _serve(self, life, config):
        async with open_test_host(config, self) as host:
            self.world.note_boot(life, host)
            life.host = host
            try:
                await life.stop.wait()
            finally:
                life.host = None

    def crash(self, *, power_cut):
        life = self.current
        life.host, life.alive = None, False
        self.world.disturb()
        self.kill(power_cut=power_cut)
        if power_cut:
            self.world.note_power_cut()
        life.power.cancel()
