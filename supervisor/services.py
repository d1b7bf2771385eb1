"""The host-wide actors: starting them, restarting them, and stopping them in order."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping

import trio

from tarry.actors.alerts import Alerts
from tarry.actors.host_mode.gate import Gate
from tarry.actors.runtime.nurseries import root_cause
from tarry.actors.service import Service
from tarry.actors.writer import Writer
from tarry.messages.errors import HostStoppedError
from tarry.messages.status import ActorStatus
from tarry.supervisor.restarts import keep_running

logger = logging.getLogger("tarry.supervisor")

REST_SECONDS = 60.0
_LAST_WRITES_SECONDS = 5.0


class ServiceSupervisor:
    """Owns the task of each service, and the count of its restarts."""

    def __init__(
        self,
        services: Mapping[str, Service],
        gate: Gate,
        writer: Writer,
        alerts: Alerts,
        stop_seconds: float,
    ) -> None:
        self.resting: set[str] = set()  # These keep crashing, and will be tried again later.
        self._services = services
        self._gate = gate
        self._writer = writer
        self._alerts = alerts
        self._stop_seconds = stop_seconds
        self._restarts: Counter[str] = Counter()
        self._running: dict[str, tuple[trio.CancelScope, trio.Event]] = {}

    def statistics(self) -> list[ActorStatus]:
        return [
            ActorStatus(
                service.name,
                self._restarts[service.name],
                service.mailbox.depth if service.mailbox else 0,
            )
            for service in self._services.values()
        ]

    def start(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        for name in self._services:
            self.start_service(name)

    def start_service(self, name: str) -> None:
        """Nothing happens if it is running, or if the host has no such service."""
        if (service := self._services.get(name)) and name not in self._running:
            if service.stop:
                service.stop.asked = trio.Event()
            self._running[name] = trio.CancelScope(), trio.Event()
            self._nursery.start_soon(self._supervise, service, *self._running[name], name=name)

    async def stop_service(self, name: str, seconds: float = 0.0) -> None:
        """A service that accepts stop requests gets `seconds` to finish. Any other is cancelled.

        Nothing happens if it is not running.
        """
        if running := self._running.pop(name, None):
            scope, stopped = running
            if request := self._services[name].stop:
                request.asked.set()
                scope.deadline = trio.current_time() + max(seconds, request.least_seconds)
            else:
                scope.cancel()
            await stopped.wait()

    async def stop(self) -> None:
        """Stop intake, let each turn reach its next stored step, then stop the newest first.

        So the outbox finishes before its servers do, and they before the flush supervisor.
        """
        gate = self._gate
        gate.stop()
        deadline = trio.current_time() + self._stop_seconds
        with trio.move_on_at(deadline):
            while gate.running:
                await gate.stilled.wait()
        for name in reversed(list(self._services)):
            if name == "flushes":
                await self._store_last_writes()
            await self.stop_service(name, deadline - trio.current_time())

    async def _store_last_writes(self) -> None:
        with trio.move_on_after(_LAST_WRITES_SECONDS):
            if report := await self._writer.persist_held():
                reason = f"The host stopped with {report.held} writes in memory only."
                self._alerts.alert("held-writes-lost", reason)
        await self._alerts.wait_logged()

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
        async def run() -> None:
            try:
                await service.run()
            except* HostStoppedError:
                if not self._gate.stopping:  # During a stop, a refused write is no crash.
                    raise

        while True:
            try:
                return await keep_running(service.name, run, on_crash)
            except Exception as error:
                reason = f"The actor {service.name} keeps crashing with {root_cause(error)!r}."
                self._alerts.alert("actor-crashing", reason)
                if service.essential:
                    raise
            self.resting.add(service.name)
            try:
                await trio.sleep(REST_SECONDS)
            finally:
                self.resting.discard(service.name)
