"""The host-wide actors: starting them, restarting them, and stopping them in order."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

import trio

from tarry.actors.core import Core, Service
from tarry.actors.nurseries import root_cause
from tarry.messages.mode import ActorStatus
from tarry.supervisor.restarts import keep_running

logger = logging.getLogger("tarry.supervisor")

REST_SECONDS = 60.0
_LAST_WRITES_SECONDS = 5.0


class Tree:
    def __init__(self, core: Core, services: Sequence[Service]) -> None:
        self._core = core
        self._services = services
        self._restarts: Counter[str] = Counter()
        self._running: dict[str, tuple[trio.CancelScope, trio.Event]] = {}

    def statistics(self) -> list[ActorStatus]:
        return [
            ActorStatus(
                service.name,
                self._restarts[service.name],
                service.inbox.statistics().current_buffer_used if service.inbox else 0,
            )
            for service in self._services
        ]

    def start(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        for service in self._services:
            self.start_service(service.name)

    def start_service(self, name: str) -> None:
        for service in self._services:
            if service.name == name and name not in self._running:
                self._running[name] = trio.CancelScope(), trio.Event()
                self._nursery.start_soon(self._supervise, service, *self._running[name], name=name)

    async def stop_service(self, name: str, seconds: float = 0.0) -> None:
        """A service that accepts stop requests gets `seconds` to finish. Any other is cancelled.

        Nothing happens if it is not running.
        """
        if running := self._running.pop(name, None):
            scope, stopped = running
            if request := self._core.stop_requests.get(name):
                request.asked.set()
                scope.deadline = trio.current_time() + max(seconds, request.least_seconds)
            else:
                scope.cancel()
            await stopped.wait()

    async def stop(self) -> None:
        """Stop intake, let each turn reach its next stored step, then stop the newest first.

        So the outbox finishes while its servers are there, and the servers while the journal is.
        """
        gate = self._core.gate
        gate.stopping = True
        gate.moved.ring()
        deadline = trio.current_time() + self._core.config.host.stop_seconds
        with trio.move_on_at(deadline):
            while gate.running:
                await gate.stilled.wait()
        for service in reversed(self._services):
            if service.name == "journal":
                await self._store_last_writes()
            await self.stop_service(service.name, deadline - trio.current_time())

    async def _store_last_writes(self) -> None:
        with trio.move_on_after(_LAST_WRITES_SECONDS):
            if shortfall := await self._core.journal.secure():
                reason = f"The host stopped with {shortfall.held} writes in memory only."
                self._core.alerts.alert("held-writes-lost", reason)
        await self._core.alerts.wait_logged()

    async def _supervise(self, service: Service, scope: trio.CancelScope, done: trio.Event) -> None:
        def on_crash() -> None:
            self._restarts[service.name] += 1

        try:
            with scope:
                await self._keep_running(service, on_crash)
        except Exception:
            if not scope.cancel_called:
                raise
            logger.exception("The actor %s failed as it was being stopped", service.name)
        done.set()

    async def _keep_running(self, service: Service, on_crash: Callable[[], None]) -> None:
        while True:
            try:
                return await keep_running(service.name, service.run, on_crash)
            except Exception as error:
                reason = f"The actor {service.name} keeps crashing with {root_cause(error)!r}."
                self._core.alerts.alert("actor-crashing", reason)
                if service.essential:
                    raise
            await trio.sleep(REST_SECONDS)
