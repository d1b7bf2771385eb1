"""Telling each sender the truth about its write, and holding the ones that no disk took."""

import math
from collections.abc import Sequence, Set
from functools import partial

import trio

from tarry.actors.alerts import COOLDOWN_SECONDS, Alerts
from tarry.actors.platform import Platform
from tarry.messages import limits
from tarry.messages.config import HostConfig
from tarry.messages.errors import InvalidInputError
from tarry.messages.protocol.flushes import AcceptWrite, HeldReport
from tarry.messages.writes import Receipt, Write
from tarry.store import recovery
from tarry.supervisor.flushes.alerts import DurabilityAlerts, code_of
from tarry.supervisor.flushes.held import HeldWrites
from tarry.supervisor.flushes.recovery_log import APPEND_SECONDS


class Receipts:
    """Gives each write's sender a receipt or an error, and holds the write if that is safe."""

    def __init__(
        self,
        config: HostConfig,
        platform: Platform,
        held: HeldWrites,
        durability_alerts: DurabilityAlerts,
        alerts: Alerts,
    ) -> None:
        self.writes = 0  # So many writes have been acknowledged.
        self.unwatched_bytes = 0  # This counts waiting writes whose senders have gone on.
        self.failure: Exception | None = None  # The last write failed for this reason.
        self.set_aside_lock = trio.Lock()  # Whoever changes the file of such writes holds it.
        self._cap_bytes = config.queue_cap_bytes
        self._platform = platform
        self.held = held
        self.durability_alerts = durability_alerts
        self._alerts = alerts
        self._locks_quiet_until = -math.inf

    def has_room(self, write: Write) -> bool:
        return self.held.has_room(self.unwatched_bytes + write.size)

    def answer(self, accept: AcceptWrite, receipt: Receipt | None, *, failed: bool = False) -> None:
        """Without a receipt, the write is not on disk: it failed, or else is over the cap."""
        write = accept.write
        if accept.reply_to is None:
            self.unwatched_bytes -= write.size
        if receipt is None:
            receipt = self._hold(write, self.failure if failed else None)
        else:
            self.writes += not receipt.duplicate
        if accept.reply_to:
            accept.reply_to.answer(receipt)

    def release(self, writes: Sequence[Write], receipts: Sequence[Receipt | None]) -> bool:
        """Let go of the held writes that are on disk now. Returns whether there were any."""
        count = len(self.held)
        for write, receipt in zip(writes, receipts, strict=False):
            if receipt:
                self.held.release(write)
                self.writes += not receipt.duplicate
        for write, receipt in zip(writes, receipts, strict=False):
            if receipt is None and self.held.count(write.address):
                self.held.at_cap.add(write.address)
                self.durability_alerts.capped(write.address, self._cap_bytes)
        return len(self.held) < count

    def held_report(self) -> HeldReport | None:
        if not self.held:
            return None
        cap_bytes = self._cap_bytes if self.held.at_cap else None
        return HeldReport(len(self.held), cap_bytes, self.failure)

    def reject(self, accept: AcceptWrite, error: Exception) -> None:
        """The store will never take it. With no sender to tell, it is held, to be set aside."""
        if accept.reply_to is None:
            self.failure = error
            self.answer(accept, None, failed=True)
            return
        self._alert_rejected(accept.write, error, "Its sender was told.")
        accept.reply_to.fail(InvalidInputError(f"The store rejected the write: {error}"))

    def give_up_waiting(self, accept: AcceptWrite, error: Exception) -> None:
        """Its address has been locked for too long, so its sender is told that it is not stored."""
        self.failure = error
        self.answer(accept, None, failed=True)

    def alert_locked(self, names: Set[str]) -> None:
        """Say that operations have waited too long for a lock. They go on waiting."""
        if trio.current_time() >= self._locks_quiet_until:
            self._locks_quiet_until = trio.current_time() + COOLDOWN_SECONDS
            what = ", ".join(sorted(name.strip() for name in names)[:5]) or "a row"
            self._alerts.alert(
                "store-locked",
                f"Work waits for {what}, locked by a session of the database that this host "
                "cannot end. Find it in pg_locks, and end it.",
            )

    async def set_aside(self, write: Write, error: Exception) -> bool:
        """Keep a write that the store rejects in a file of its own, out of the others' way."""
        folder = self._platform.folder

        def keep(line: bytes) -> None:
            folder.disk.write(folder.set_aside, None, line)
            folder.disk.sync(folder.set_aside)
            folder.disk.sync(folder.set_aside.parent)

        async with self.set_aside_lock:
            job = self._platform.start_job(partial(keep, recovery.encode(write)))
            if not await job.wait(APPEND_SECONDS) or job.failed:
                return False
        self.held.release(write)
        self._alert_rejected(write, error, f"It is kept in {folder.set_aside}.")
        return True

    def _alert_rejected(self, write: Write, error: Exception, fate: str) -> None:
        reason = f"The store rejected write {write.id}: {error!r}. {fate}"
        data = {"id": write.id, "code": code_of(error)}
        self._alerts.alert("write-set-aside", reason, agent=write.address, data=data)

    def _hold(self, write: Write, failure: Exception | None) -> Receipt:
        address = write.address
        repeat = self.held.get(address, write.id) is not None
        room = repeat or self.has_room(write)
        kept = repeat or (write.keep and room)
        if kept and not repeat:
            self.held.add(write)
        if failure:
            problem = str(failure)
            self.durability_alerts.failed(address, write.id, failure)
        else:
            problem = f"the queue of {address} is at its cap of {self._cap_bytes} bytes"
            if self.held.count(address):
                self.held.at_cap.add(address)
            self.durability_alerts.capped(address, self._cap_bytes)
        if not room:
            problem += f", and {limits.HELD_BYTES // limits.MIB} MiB of writes are held already"
        return Receipt(
            write.id,
            address,
            "held",
            durable=False,
            duplicate=repeat or None,
            kept=kept,
            problem=problem,
        )
