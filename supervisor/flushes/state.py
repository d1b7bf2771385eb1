"""What the flush supervisor keeps across a crash, and the view of it that others read."""

from collections.abc import Callable, Mapping

from tarry.actors.alerts import Alerts
from tarry.actors.host_mode.gate import Gate
from tarry.actors.mailbox import Mailbox, Signal
from tarry.actors.pages.watchlist import Watchlist
from tarry.actors.platform import Platform
from tarry.messages.config import HostConfig
from tarry.messages.errors import HostStoppedError
from tarry.messages.protocol.flushes import AcceptWrite, FlushMessage
from tarry.messages.turns import QueueState
from tarry.messages.writes import Write
from tarry.store.store import Store
from tarry.supervisor.flushes.alerts import DurabilityAlerts
from tarry.supervisor.flushes.fallback import Fallback
from tarry.supervisor.flushes.held import HeldWrites
from tarry.supervisor.flushes.pending import PendingRequests
from tarry.supervisor.flushes.queues import QueueStates
from tarry.supervisor.flushes.receipts import Receipts


class FlushState:
    """Holds every request and write that is not yet on disk. It is the actors' `DiskView`."""

    def __init__(
        self,
        config: HostConfig,
        platform: Platform,
        store: Store,
        gate: Gate,
        alerts: Alerts,
        *,
        on_work: Callable[[str], None],
        on_signal: Callable[[str], None],
        watchlist: Watchlist,
    ) -> None:
        self.mailbox: Mailbox[FlushMessage] = Mailbox()
        self.held = HeldWrites()
        self.watchlist = watchlist  # It is told of each urgent write, before any disk is.
        self.answered = Signal()
        self._queues = QueueStates(on_work, on_signal)
        self.pending = PendingRequests(self._queues)
        self.fallback = Fallback(config, platform, store, gate, alerts, self._queues)
        self.connection, self.recovery_log = self.fallback.connection, self.fallback.recovery_log
        record = str(platform.folder.recovery_file) if config.recovery_file else store.backend.name
        durability_alerts = DurabilityAlerts(
            alerts, gate, record, lambda: (self.queued_writes, self.held_writes)
        )
        self.receipts = Receipts(config, platform, self.held, durability_alerts, alerts)

    @property
    def queues(self) -> Mapping[str, QueueState]:
        return self._queues.by_address

    @property
    def committed(self) -> Signal:
        return self._queues.changed

    @property
    def store_available(self) -> bool:
        return self.fallback.store_available

    @property
    def outage(self) -> str | None:
        return None if self.connection.up else str(self.connection.error or "it is being checked")

    @property
    def may_be_landing(self) -> bool:
        return self.connection.may_be_landing

    @property
    def queued_writes(self) -> int:
        return self._queues.queued + self.recovery_log.count + len(self.held)

    @property
    def waiting_writes(self) -> int:
        return self.mailbox.depth + len(self.pending.accepts)

    @property
    def held_writes(self) -> int:
        return len(self.held)

    @property
    def has_memory_only(self) -> bool:
        return bool(self.held or self.receipts.unwatched_bytes)

    def accept_nowait(self, write: Write) -> bool:
        """Take a write whose sender will not wait. False if there is no room in memory for it."""
        if not self.receipts.has_room(write):
            return False
        self.mailbox.send(AcceptWrite(write, None))
        self.receipts.unwatched_bytes += write.size
        return True

    async def close(self) -> None:
        """Refuse what the stopped supervisor will never answer, and wait for the disk to rest."""
        self.mailbox.close()
        for request in (*self.pending.all(), *self.mailbox.take_waiting()):
            if request.reply_to:
                request.reply_to.fail(HostStoppedError("The host stopped before it could answer."))
        self.pending.accepts.clear()
        self.answered.notify()
        for append in (self.connection.append, self.recovery_log.append_in_flight):
            if append:
                await append.wait()
