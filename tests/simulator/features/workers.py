"""Tools in worker processes, which start slowly, stall, ignore a stop, and die."""

from contextlib import asynccontextmanager, suppress

import trio

import tarry
from tarry.actors.ports import ToolSpec
from tarry.testing import call
from tarry.tools.workers import protocol
from tests.simulator.feature import Feature
from tests.simulator.features.cancels import Cancels
from tests.simulator.features.turns import Turns
from tests.simulator.hosts import LIFE

TOOLS = {"outside:toil": False, "outside:glance": True}  # Whether each is idempotent.


class FakeWorker:
    """Stands in for a worker's process, and speaks its protocol on the mock clock."""

    def __init__(self, world, nursery):
        self.life = LIFE.get()
        self.stop_flags = bytearray(protocol.SLOTS)
        self.calls = {}  # The name of each call's tool, and its cancel scope, by slot.
        self.is_stuck = False  # One of its calls has ignored a stop, and will never end.
        self.is_dead = False
        self._world, self._rng = world, world.rng
        self._started = set()  # The cancel scopes of the calls whose tool has begun.
        self._nursery = nursery
        self._requests = protocol.FrameReader(protocol.REQUESTS)
        self._to_host, self._from_worker = trio.open_memory_channel(float("inf"))

    def send(self, data, *, at_once):
        for request in self._requests.feed(data) if not self.is_dead else ():
            if isinstance(request, protocol.Load):
                self._nursery.start_soon(self._load, request)
            elif isinstance(request, protocol.Call):
                scope = trio.CancelScope()
                self.calls[request.slot] = request.invocation.call.name, scope
                self._nursery.start_soon(self._run, request, scope)
            elif request.slot in self.calls:
                self._stop(request.slot)

    async def receive(self):
        return await self._from_worker.receive()

    async def finish(self):
        return "was ended by SIGSEGV"

    def die(self):
        self.is_dead = True
        for _, scope in self.calls.values():
            scope.cancel()
        self._to_host.send_nowait(b"")

    def _answer(self, answer):
        if not self.is_dead:
            data = protocol.frame(answer)
            cut = self._rng.randint(1, len(data) - 1)
            self._to_host.send_nowait(data[:cut])
            self._to_host.send_nowait(data[cut:])

    async def _load(self, request):
        await trio.sleep(self._rng.choice([0, 0.3, 2]))
        tools = {
            name: protocol.LoadedTool(ToolSpec(name.partition(":")[2], "", {}), TOOLS[name], ())
            for name in request.references
        }
        self._answer(protocol.Loaded(tools))

    def _stop(self, slot):
        _, scope = self.calls[slot]
        if scope in self._started:
            scope.cancel()
            if self._rng.random() < 0.7:
                self._world.saw("a call ignores its stop")
                self.is_stuck = True
                del self.calls[slot]
            self._answer(protocol.Stopping(slot))

    async def _run(self, request, scope):
        turns, name = self._world.get(Turns), request.invocation.call.arguments["name"]
        text = "stopped"
        with scope:
            # While another call holds the GIL, the worker reads no request, and so no stop.
            await trio.sleep(self._rng.choice([0, 0, 0.5, 4]))
            if self.stop_flags[request.slot]:
                self._world.saw("a call is stopped before its start", name)
            elif run := turns.start_run(self.life, name, idempotent=TOOLS[request.reference]):
                self._started.add(scope)
                may_crash = self._world.healing_since is None and not self.is_stuck
                if may_crash and self._rng.random() < 0.2:
                    self._world.saw("a tool crashes its worker", name)
                    self.die()
                text = await turns.finish_run(run)
        if self.calls.pop(request.slot, None):
            self._answer(protocol.Result(request.slot, [text], False, ""))


class Workers(Feature):
    """Gives each agent two tools in a worker, and kills workers."""

    chance = 0.5
    checks = ("worker",)
    events = (
        *("a worker dies", "a worker dies in a call", "a tool crashes its worker"),
        *("a call ignores its stop", "a call is stopped before its start"),
    )

    def __init__(self, world):
        super().__init__(world)
        self._workers = []

    def configure(self, setup):
        setup.add_to_all_agents("tools", *TOOLS)
        setup.host["tool_workers"] = {"outside": self.rng.choice([1, 2])}
        for machine in self.world.machines:
            machine.open_worker = self._open

    def calls(self, address, name):
        return [*[call("toil", name=name)] * 4, call("glance", name=name)]

    def actions(self):
        return {self.kill_worker: 1.5}

    def on_run(self, run):
        """Chance alone would seldom cancel a call while it runs in a worker."""
        cancels, is_storm = self.world.get(Cancels), self.world.healing_since is None
        if cancels and is_storm and run.call.call.name == "toil" and self.rng.random() < 0.5:
            self.world.nursery.start_soon(self._cancel, cancels, run)

    async def _cancel(self, cancels, run):
        with suppress(tarry.TarryError):
            if run.life.host:
                await cancels.cancel(run.life, run.address)

    @asynccontextmanager
    async def _open(self, module, mask):
        async with trio.open_nursery() as nursery:
            worker = FakeWorker(self.world, nursery)
            self._workers.append(worker)
            try:
                yield worker
            finally:
                self._workers.remove(worker)
                nursery.cancel_scope.cancel()

    async def kill_worker(self, life):
        host = life.host
        if not all(pool.tools for pool in host.wiring.workers.pools.values()):
            return  # A death in the first import rightly stops the host.
        own = [each for each in self._workers if each.life is life and not each.is_dead]
        own = [each for each in own if not each.is_stuck]  # Only the host is to end those.
        if not own:
            return
        worker = max(own, key=lambda each: len(each.calls))
        tools = [name for slot, (name, _) in worker.calls.items() if not worker.stop_flags[slot]]
        self.world.saw("a worker dies in a call" if tools else "a worker dies", f"{tools}")
        self.world.disturb()
        began = trio.current_time()
        with host.events("ops:alert") as alerts, trio.move_on_after(1):
            worker.die()
            async for alert in alerts:
                if alert.data.kind == "worker-crashed":
                    return
        is_calm = life.host and self._is_only_trouble(began)
        self.check("worker", not (tools and is_calm), f"no alert told of a death in {tools}")

    def _is_only_trouble(self, since):
        """A crash of the workers' supervisor would lose the alert, and a freeze would delay it."""
        recent = [text for at, text in self.world.trace[-50:] if at >= since]
        return not any("actor crash" in text or text.startswith("freeze:") for text in recent)

    def unfinished(self):
        for worker in self._workers:
            if worker.is_stuck:
                yield "worker", "a call that ignored its stop was never killed"
