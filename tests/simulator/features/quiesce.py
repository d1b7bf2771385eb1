"""Maintenance: a quiesced host is still, also after a restart."""

import math
from collections import Counter, defaultdict

import attrs
import trio

import tarry
from tests.simulator.feature import Feature
from tests.simulator.features.writes import Writes

_FILE_FAULTS = ("files fail", "files lie", "files tear", "stall")


@attrs.define
class Promised:
    """What the operator of one machine has been told."""

    still_since: float = math.inf  # A quiesce answered at this tick, and no resume was asked since.
    drained: bool = False
    resumes: Counter = attrs.Factory(Counter)


@attrs.frozen
class Abandon:
    """A quiesce with abandon that has answered, with no resume meanwhile."""

    life: object
    mode: tarry.HostMode
    asked: int
    asked_time: float
    answered: int
    answered_time: float
    turns: dict  # The number of each address's open turn at the answer.
    had_no_files: bool  # The machine's files failed or stalled at some time.


class Quiesce(Feature):
    """Quiesces and resumes. `Cancels` judges the abandons."""

    chance = 0.65
    checks = ("still",)
    events = ("drained True", "drained False", "booted quiesced")

    def __init__(self, world):
        super().__init__(world)
        self.abandons = []
        self.ever_asked = False
        self._promised = defaultdict(Promised)

    def actions(self):
        return {self.quiesce: 2, self.resume: 3}

    async def quiesce(self, life, *, abandon=False):
        world, promised = self.world, self._promised[life.machine]
        seconds = 0 if abandon else self.rng.choice([0, 1, 10])
        abandon = abandon or self.rng.random() < 0.3
        resumes, asked = promised.resumes.copy(), (world.tick(), trio.current_time())
        world.note(f"quiesce {life.machine.name}: timeout {seconds}, abandon {abandon}")
        self.ever_asked = True
        mode = await life.host.quiesce("test", seconds, abandon)
        alone = resumes == promised.resumes and resumes["asked"] == resumes["ended"]
        if not (alone and life.alive):
            return
        self.check("still", mode.quiesced, "a quiesce answered that the host is serving")
        world.saw(f"drained {mode.drained}", f"{life.machine.name} {mode.unabandonable}")
        world.tell("on_quiesced", life, mode)
        promised.still_since = min(promised.still_since, world.tick())
        promised.drained |= mode.drained
        if life.host and life.host.host_mode().safe_to_restart:
            world.get(Writes).check_safe_to_restart(life)
        if abandon:
            store, answered = self.store, (world.tick(), trio.current_time())
            turns = {a: store.turns_ended(a) for a in list(store.histories) if store.is_in_turn(a)}
            had_no_files = any(world.seen[event] for event in _FILE_FAULTS)
            self.abandons.append(Abandon(life, mode, *asked, *answered, turns, had_no_files))

    async def resume(self, life):
        promised = self._promised[life.machine]
        promised.resumes["asked"] += 1
        promised.still_since, promised.drained = math.inf, False
        self.world.note(f"resume {life.machine.name}")
        try:
            await life.host.resume()
        finally:
            promised.resumes["ended"] += 1

    async def tend(self, life):
        if life.host.host_mode().quiesced:
            await self.resume(life)

    def on_boot(self, life, host):
        if self._promised[life.machine].still_since < math.inf:
            self.world.saw("booted quiesced")
            self.check("still", host.host_mode().quiesced, "a quiesced host booted serving")

    def on_stored(self, entries, life):
        promised = self._promised[life.machine]
        if promised.drained or promised.still_since < entries[0].stamp.began:
            landed = [entry.write_id for entry in entries if entry.write_id]
            self.check("still", not landed, f"{landed} landed while quiesced")

    def on_request(self, request):
        drained = self._promised[request.life.machine].drained
        self.check("still", not drained, "a request left a drained host")

    def on_run(self, run):
        drained = self._promised[run.life.machine].drained
        self.check("still", not drained or run.remote, f"{run.name} started on a drained host")
