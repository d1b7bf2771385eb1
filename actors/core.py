"""What the actors of one host share."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import trio

from tarry.actors.alerts import Alerts
from tarry.actors.coalescer import Coalescer
from tarry.actors.events import Events
from tarry.actors.hostmode.gate import Gate
from tarry.actors.intake import Intake
from tarry.actors.journal.actor import Journal
from tarry.actors.platform import Platform
from tarry.actors.reader import Reader
from tarry.actors.slot import Bell
from tarry.messages.config import Config
from tarry.messages.history import Channel, Reply
from tarry.store.operation import Operation
from tarry.store.store import Store


@attrs.frozen
class Service:
    """A host-wide actor. `run` is called again after a crash, so its state must outlast it."""

    name: str
    run: Callable[[], Awaitable[object]]
    inbox: "trio.MemoryReceiveChannel[Any] | None" = None  # Its depth shows in the status.
    essential: bool = False  # If it keeps crashing, the host stops.


@attrs.frozen
class StopRequest:
    """How the supervisor asks a service to finish its work, before it cancels the service."""

    least_seconds: float  # The service gets this long, however late the stop is running.
    asked: trio.Event = attrs.Factory(trio.Event)


class CollectedSignals:
    """What followed the name in each signal of one kind. Repeats count once."""

    def __init__(self) -> None:
        self._details: dict[str, None] = {}
        self._added = Bell()

    def add(self, detail: str) -> None:
        self._details[detail] = None
        self._added.ring()

    def take(self) -> list[str]:
        details, self._details = self._details, {}
        return list(details)

    async def wait(self) -> None:
        """Returns once there is something to take."""
        while not self._details:
            await self._added.wait()


class Core:
    def __init__(self, config: Config, platform: Platform, *, quiesced: bool) -> None:
        self.config = config
        self.platform = platform
        self.now = platform.now
        self.store = Store(platform.backend, platform.run_id)
        self.gate = Gate(quiesced=quiesced)
        self.events = Events()
        self.alerts = Alerts(platform, self.events, config.host.alert_webhook)
        self.intake = Intake(config, platform, self.gate)
        self.journal = Journal(config.host, platform, self.store, self.gate, self.alerts)
        self.reader = Reader(self.store, platform.start_job)
        self.coalescer = Coalescer(self.journal)
        # Rung, on every host, after a commit that added the name to `Transaction.signals`.
        self.signals: defaultdict[str, Bell] = defaultdict(Bell)
        self._collected: dict[str, CollectedSignals] = {}
        self.stop_requests: dict[str, StopRequest] = {}  # By the name of the service.
        self.journal.backlogs.on_signal = self.ring
        # Told the address and "started", then one of "completed", "aborted" and "failed".
        self.on_turn: list[Callable[[str, str], None]] = []
        # Each gives the operations that must be committed together with a turn's reply.
        self.on_reply: list[Callable[[Reply, Channel | None], Iterable[Operation[Any]]]] = []

    def ring(self, signal: str) -> None:
        if signal in self.signals:
            self.signals[signal].ring()
        name, _, detail = signal.partition(" ")
        if name in self._collected:
            self._collected[name].add(detail)

    @contextmanager
    def collect_signals(self, name: str) -> Iterator[CollectedSignals]:
        """Collect, for one listener, the signals `NAME DETAIL` of this host and of the others."""
        collected = self._collected[name] = CollectedSignals()
        try:
            yield collected
        finally:
            del self._collected[name]

    @contextmanager
    def accept_stop_request(self, service: str, least_seconds: float) -> Iterator[trio.Event]:
        """Gives the event that an orderly stop sets. The service should then finish and return."""
        request = self.stop_requests[service] = StopRequest(least_seconds)
        try:
            yield request.asked
        finally:
            del self.stop_requests[service]
