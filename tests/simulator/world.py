"""One seeded run of real hosts: a storm of users and faults, then healing, then the verdict.

This core knows no feature. `features/` has a module for each, with its config, its users and its
checks, and each seed picks its own subset of them.
"""

import gc
import logging
import math
import random
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import trio
import trio.testing

import tarry
from tests.simulator import adapter, features
from tests.simulator.feature import Setup
from tests.simulator.hosts import LIFE, PlannedCrash, SimulatedMachine
from tests.simulator.records import Departure, Stamp, StoreView
from tests.simulator.stores.sqlite import SqliteStore

ACTIONS = 40
HEALING_SECONDS = 180  # For each round. The longest backoffs take a minute each.
_FOCUS_FACTOR = 6
_GAP_SECONDS = {0: 5, 0.01: 5, 0.1: 5, 0.7: 5, 3: 0.5}  # Between actions, with weights.


def choose_features(seed, forced=()):
    """Each feature has its own dice, so a new one changes only the seeds that pick it."""
    rolls = {kind: random.Random(f"{seed} {kind.__name__}").random() for kind in features.ALL}
    chosen = {kind for kind in features.ALL if rolls[kind] < kind.chance or kind in forced}
    for kind in reversed(features.ALL):
        chosen.update(kind.needs if kind in chosen else ())
    return [kind for kind in features.ALL if kind in chosen]


class World:
    """All that one run has. After it, `broken` lists the checks that failed, each with why.

    It has the `forced` features besides those that its seed picks. It also has those in `focus`,
    and their actions are more frequent, so that fewer seeds meet their rare events.
    """

    def __init__(self, seed, forced=(), open_store=SqliteStore, focus=()):
        self.rng = random.Random(seed)
        self.tick = count(1).__next__
        self.broken = []
        self.seen = Counter()
        self.trace = []
        self.store = StoreView()
        self.departures = []
        self.machines = []
        self.database = None  # One of `stores`, once the run has begun. `store` is what it holds.
        self.nursery = None
        self.exits = ExitStack()  # Closed when the run ends.
        self.healing_since = None
        self._open_store = open_store
        self._focus = focus
        self._numbers = count()
        self._troubles = []  # Pairs of times, from and until.
        self._lasting_troubles = {}
        self._unsynced = None  # The stamp of the first commit since the last sync.
        self.features = {kind: kind(self) for kind in choose_features(seed, (*forced, *focus))}

    # For features.

    def get(self, kind):
        """The feature of this class, or None if the seed does not have it."""
        return self.features.get(kind)

    def add_machine(self, name):
        self.machines.append(machine := SimulatedMachine(self, name))
        self.database.attach(machine)

    def new_name(self, letter):
        return f"{letter}{next(self._numbers):04}"

    def note(self, text):
        self.trace.append((trio.current_time(), text))

    def saw(self, event, detail=""):
        self.seen[event] += 1
        self.note(f"{event}: {detail}" if detail else event)

    def check(self, name, holds, complaint):
        if not holds and (name, complaint) not in self.broken:
            self.broken.append((name, complaint))
            self.note(f"BROKEN {name}: {complaint}")

    def tell(self, hook, *arguments):
        for feature in self.features.values():
            getattr(feature, hook)(*arguments)

    def depart(self, kind, name, source):
        """Something of a turn has reached the outside. `source` is the entry that let it go."""
        is_stored = self.store.is_synced(source) and not source.message.is_error
        self.check("delivery", is_stored, f"the {kind} {name} left, and no stored step sent it")
        if is_stored:
            self.departures.append(Departure(kind, name, source, self.tick()))

    def disturb(self, seconds=0.0):
        """Note a trouble, during and after which nothing has to be prompt."""
        self._troubles.append((trio.current_time(), trio.current_time() + seconds))

    def set_trouble(self, key, is_on):
        """Begin or end a trouble that lasts."""
        if is_on:
            self._lasting_troubles.setdefault(key, trio.current_time())
        elif key in self._lasting_troubles:
            self._troubles.append((self._lasting_troubles.pop(key), trio.current_time()))

    def was_calm(self, start, end, lingers_seconds=8):
        """Whether nothing went wrong between these times, or so shortly before that it lingers."""
        lasting = [(since, math.inf) for since in self._lasting_troubles.values()]
        troubles = (*self._troubles, *lasting)
        return not any(
            since <= end and start <= until + lingers_seconds for since, until in troubles
        )

    def open_lives(self):
        return [m.current for m in self.machines if m.current and m.current.host]

    # For machines.

    def note_boot(self, life, host):
        self.note(f"{life.machine.name} has booted")
        self.tell("on_boot", life, host)

    def note_commit(self, life, began, *, synced):
        stamp = Stamp(began, self.tick(), trio.current_time())
        self._unsynced = None if synced else self._unsynced or stamp
        entries = self._reader.refresh(stamp)
        if synced:
            self._note_sync()
        self._note_entries(entries, life.machine.name)
        if entries:
            self.tell("on_stored", entries, life)

    def note_power_cut(self):
        """What comes out of limbo now was taken by the store when its commit failed."""
        if self._unsynced:
            self._note_entries(self._reader.refresh(self._unsynced, after_power_cut=True), "limbo")
            self._unsynced = None
        self._note_sync()

    def _note_sync(self):
        self.store.synced_tick, self.store.synced_marks = self.tick(), self.store.read_marks

    def _note_entries(self, entries, by):
        for entry in entries:
            message = entry.message
            calls = [f"{call.name}{list(call.arguments.values())}" for call in message.calls]
            facts = filter(None, (message.text[:90], *calls, message.ending))
            self.note(f"  {by} stored {entry.address}#{entry.seq} {message.role} {list(facts)}")

    # The run.

    async def run(self):
        self.note(f"features: {', '.join(kind.__name__ for kind in self.features)}")
        with self.exits:
            async with trio.open_nursery() as self.nursery:
                self._start_hosts()
                await self._storm()
                await self._heal()
                self.tell("judge")
                for life in self.open_lives()[:1] if not self.broken else ():
                    for feature in self.features.values():
                        await feature.cross_check(life.host)
                for machine in self.machines:
                    machine.crash(power_cut=False)
                self.nursery.cancel_scope.cancel()

    def _start_hosts(self):
        setup = Setup()
        self.database = self.exits.enter_context(self._open_store())
        self.add_machine("one")
        self.tell("configure", setup)
        self._reader = adapter.StoreReader(self.machines[0].db, self.store)
        self.exits.enter_context(adapter.supervised_by(self._supervise))
        config = setup.config()
        for machine in self.machines:
            self.nursery.start_soon(machine.keep_booting, config)

    async def _supervise(self, name, run):
        life = LIFE.get()
        try:
            with trio.CancelScope() as life.actors[name]:
                return await run()
        except Exception as error:
            self.check("bounded", life.host is None, f"the actor {name} crashed: {error!r}")
            raise
        raise PlannedCrash

    async def _storm(self):
        rng, weights = self.rng, {}
        for kind, feature in self.features.items():
            factor = _FOCUS_FACTOR if kind in self._focus else 1
            weights |= {action: weight * factor for action, weight in feature.actions().items()}
        async with trio.open_nursery() as users:
            for action in rng.choices(list(weights), list(weights.values()), k=ACTIONS):
                await trio.sleep(*rng.choices(list(_GAP_SECONDS), list(_GAP_SECONDS.values())))
                if lives := self.open_lives():
                    users.start_soon(self._attempt, action, rng.choice(lives))
            await trio.sleep(0.01)
            self.note("the storm is over")
            self.healing_since = trio.current_time()
            self.tell("heal")
            users.cancel_scope.relative_deadline = HEALING_SECONDS
        self.check("bounded", not users.cancel_scope.cancelled_caught, "a call never returned")

    async def _attempt(self, action, life):
        LIFE.set(life)  # A call to a frozen host stands still with it.
        await trio.lowlevel.checkpoint()
        if life.host and life.actors:
            try:
                await action(life)
            except (tarry.TarryError, OSError) as error:  # Refusals are answers.
                self.note(f"{action.__name__} raised {error!r}")

    async def _heal(self):
        await self._wait_for_work()
        if not self.broken:
            self.note("the second round of healing begins")
            self.tell("heal_the_rest")
            await self._wait_for_work()

    async def _wait_for_work(self):
        started, pause = trio.current_time(), 0.5
        while True:
            for life in self.open_lives():
                for feature in self.features.values():
                    with trio.move_on_after(HEALING_SECONDS), suppress(tarry.TarryError):
                        await feature.tend(life) if life.host else None
            if not any(self._unfinished()):
                return
            extra = sum(feature.extra_seconds() for feature in self.features.values())
            if trio.current_time() - started > HEALING_SECONDS + extra:
                break
            await trio.sleep(pause * self.rng.uniform(1, 1.5))  # Out of step with any schedule.
            pause = min(pause * 1.5, 10)
        for name, complaint in list(self._unfinished()):
            self.check(name, False, complaint)

    def _unfinished(self):
        return (owed for feature in self.features.values() for owed in feature.unfinished())


class _TraceHandler(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        life = LIFE.get(None)  # An operator's own task belongs to no host.
        self._world.note(
            f"    log of {life.machine.name if life else 'a call'}: {self.format(record)}"
        )


@contextmanager
def _logging(world, *, traced):
    logger, handler = logging.getLogger("tarry"), _TraceHandler(world)
    level = logger.level
    if traced:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    else:
        logging.disable()
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def _no_garbage_collection():
    """A collection takes a quarter of a run's time, and runs finalizers at no fixed point."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def run_world(world, seed, *, with_logs=False):
    with (
        adapter.seeded_scheduler(seed),
        _logging(world, traced=with_logs),
        _no_garbage_collection(),
    ):
        trio.run(world.run, clock=trio.testing.MockClock(autojump_threshold=0))
    return world


def simulate(seed, forced=(), open_store=SqliteStore, focus=()):
    """Run one seed, and return its world."""
    return run_world(World(seed, forced, open_store, focus), seed)
