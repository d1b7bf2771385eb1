"""The two ways to disk, and the way back from the second to the first."""

import logging
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence, Set
from typing import Any

from tarry.actors.alerts import Alerts
from tarry.actors.host_mode.gate import Gate
from tarry.actors.platform import Platform
from tarry.messages.config import HostConfig
from tarry.messages.errors import BootError
from tarry.messages.writes import Receipt, Write
from tarry.store.operation import Operation
from tarry.store.store import ContendedError, Store, Survey
from tarry.store.transaction import Batch, Committed
from tarry.supervisor.flushes.alerts import code_of
from tarry.supervisor.flushes.connection import OutcomeUnknown, StoreConnection
from tarry.supervisor.flushes.pending import BATCH_WRITES
from tarry.supervisor.flushes.queues import QueueStates
from tarry.supervisor.flushes.recovery_log import RecoveryLog
from tarry.supervisor.flushes.rejections import Rejected, store_by_halves

logger = logging.getLogger("tarry.flushes")

Outcome = Committed | Rejected | ContendedError | OutcomeUnknown


class Fallback:
    """Owns the connection to the store and the recovery file, and alerts when one fails."""

    def __init__(
        self,
        config: HostConfig,
        platform: Platform,
        store: Store,
        gate: Gate,
        alerts: Alerts,
        queues: QueueStates,
    ) -> None:
        self.connection = StoreConnection(store, platform.start_job)
        self.recovery_log = RecoveryLog(platform.folder, platform.start_job, alerts)
        self._queues = queues
        self._config = config
        self._now = platform.now
        self._gate = gate
        self._alerts = alerts
        self._outage_alerted = False
        self._restart_alerted = False

    @property
    def store_available(self) -> bool:
        """Until the file is imported, new writes go behind it and nothing lands."""
        return self.connection.up and not self.recovery_log.count

    async def to_store(
        self, writes: Sequence[Write], operations: Sequence[Operation[Any]], reserved: Set[str]
    ) -> Outcome:
        cap_bytes = self._config.queue_cap_bytes
        committed = await self._commit(
            Batch(self._now(), self._gate.is_open, cap_bytes, writes, operations), reserved
        )
        if self._outage_alerted and isinstance(committed, Committed):
            self._end_outage()
        return committed

    async def to_file(self, writes: Sequence[Write]) -> list[Receipt | None] | Exception:
        """Append the writes that the cap allows. Returns the error if that cannot be done."""
        if not self._config.recovery_file:
            return self.connection.error or OSError("the store is being checked")
        receipts: list[Receipt | None] = []
        added: Counter[str] = Counter()
        capped: set[str] = set()
        for write in writes:
            address = write.address
            added[address] += write.size
            total = (
                added[address] + self.recovery_log.sizes[address] + self._queues.size_bytes(address)
            )
            if total > self._config.queue_cap_bytes and not (write.keyed and write.keyed.retract):
                capped.add(address)
            fits = address not in capped
            receipt = Receipt(write.id, address, "queued", durable=True, duplicate=None)
            receipts.append(receipt if fits else None)
        try:
            if fitting := [write for write, fits in zip(writes, receipts, strict=True) if fits]:
                await self.recovery_log.append(fitting)
        except OSError as error:
            return error
        return receipts

    async def settle(self, seconds: float) -> Committed | None:
        """Try to bring the connection up. If it comes up, gives what the failed commit stored."""
        survey = Batch(self._now(), serving=False, cap_bytes=math.inf, operations=[Survey()])
        settled = await self.connection.settle(survey, seconds)
        if settled is None:
            self._alert_outage()
            return None
        stored, present = settled
        present.signals.update(stored.signals if stored else ())
        self._queues.note(present)
        return stored

    async def import_next(self, set_aside: Callable[[Write, Exception], Awaitable[bool]]) -> None:
        """Move one batch from the file to the store. Intake goes on between batches."""

        async def attempt(lines: Sequence[tuple[Write, int]]) -> Rejected | bool:
            writes = [write for write, _ in lines]
            # These writes were acknowledged, so the cap no longer applies to them.
            batch = Batch(self._now(), serving=False, cap_bytes=math.inf, writes=writes)
            outcome = await self._commit(batch)
            if isinstance(outcome, Committed):
                self.recovery_log.imported(lines)
                self._alert_reused_ids([r for r in outcome.receipts if r and r.content_differs])
                return True
            return outcome if isinstance(outcome, Rejected) else False

        async def reject(line: tuple[Write, int], error: Exception) -> bool:
            if kept := await set_aside(line[0], error):
                self.recovery_log.imported([line])
            else:
                self._give_up(error)
            return kept

        try:
            batch = await self.recovery_log.next_batch(BATCH_WRITES)
        except (OSError, BootError) as error:
            self._give_up(error)
            return
        if batch:
            await store_by_halves(batch, attempt, reject)
        if not self.recovery_log.count:
            self._end_outage()
            await self.recovery_log.tidy()

    async def _commit(self, batch: Batch, reserved: Set[str] = frozenset()) -> Outcome:
        try:
            committed = await self.connection.commit(batch, reserved)
        except ContendedError as contention:
            return contention
        except Exception as error:
            return Rejected(error)
        if isinstance(committed, OutcomeUnknown):
            self._alert_outage()
        else:
            self._queues.note(committed)
        return committed

    def _alert_reused_ids(self, receipts: Sequence[Receipt]) -> None:
        """Their senders could not be told, since the store was away when the writes came."""
        if receipts:
            first = receipts[0]
            reason = (
                f"{len(receipts)} writes that came while the store was away have the ids of "
                f"earlier writes with other content, and were not stored. The first is {first.id}."
            )
            self._alerts.alert("id-reused", reason, agent=first.agent, data={"id": first.id})

    def _give_up(self, error: Exception) -> None:
        self.connection.up, self.connection.error = False, error
        self._alert_outage()

    def _alert_outage(self) -> None:
        error = self.connection.error
        # What looked like a passing outage may turn out to need an operator, who is then told.
        needs_restart = isinstance(error, BootError)
        if error and (not self._outage_alerted or (needs_restart and not self._restart_alerted)):
            urgent, self._outage_alerted = self._outage_alerted, True
            self._restart_alerted = needs_restart
            fate = "go to the recovery file" if self._config.recovery_file else "are held"
            self._alerts.alert(
                "store-unavailable",
                f"Turns wait and writes {fate}, because {str(error).rstrip('.')}.",
                data={"store": self.connection.store.backend.name, "code": code_of(error)},
                urgent=urgent,
            )

    def _end_outage(self) -> None:
        if self._outage_alerted:
            self._outage_alerted = False
            logger.info("The store is available again.")
