"""The journal: the one actor that writes to the store and the recovery file.

Since it is the only line to the store, flushes and settling can never overlap, and a restarted
actor's first commit follows its last one. This is its face to other actors; `worker` is its loop.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import trio

from tarry.actors.alerts import Alerts
from tarry.actors.hostmode.gate import Gate
from tarry.actors.journal.answers import Answers
from tarry.actors.journal.held import Held
from tarry.actors.journal.mailbox import Mailbox
from tarry.actors.journal.paths import Paths
from tarry.actors.journal.requests import Commit, Offer
from tarry.actors.journal.shortfall import Runs
from tarry.actors.journal.worker import Worker
from tarry.actors.platform import Platform
from tarry.actors.slot import Slot
from tarry.messages.config import HostConfig
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.writes import AT_ONCE, Receipt, Write
from tarry.store.operation import Operation
from tarry.store.store import Store

T = TypeVar("T")

_SOON_SECONDS = 10.0


class Journal:
    """What other actors call to put writes and operations on disk, and to see what waits."""

    def __init__(
        self, config: HostConfig, platform: Platform, store: Store, gate: Gate, alerts: Alerts
    ) -> None:
        paths = self._paths = Paths(config, platform, store, gate, alerts)
        self.link, self.spool, self.backlogs = paths.link, paths.spool, paths.backlogs
        self.backlog = paths.backlogs.by_address
        self.on_waking_offer: Callable[[str], None] = lambda address: None
        self.mailbox = Mailbox()
        self.held = Held()
        record = str(paths.spool.file.path) if config.recovery_file else store.backend.name
        self.runs = Runs(alerts, gate, record, lambda: (self.deferred, len(self.held)))
        self.answers = Answers(config, platform, self.held, self.runs, alerts)
        store_only = not config.recovery_file
        worker = Worker(self.mailbox, paths, self.answers, gate, store_only=store_only)
        self.boot, self.run, self.secure = worker.boot, worker.run, self.mailbox.secure

    @property
    def store_available(self) -> bool:
        return self._paths.store_available

    @property
    def deferred(self) -> int:
        return self.backlogs.queued + self.spool.count + len(self.held)

    @property
    def has_memory_only(self) -> bool:
        return bool(self.held or self.answers.unwatched_bytes)

    async def offer(self, write: Write) -> Receipt:
        """Returns once the write is on disk, or known not to be."""
        return await (await self._put_in_line(write)).wait()

    async def submit(self, writes: Iterable[Write]) -> list[Slot[Receipt]]:
        """Put writes in line, in order, without waiting for their receipts."""
        return [await self._put_in_line(write) for write in writes]

    def offer_nowait(self, write: Write) -> bool:
        """False if there is no room in memory for it."""
        if self.answers.has_room(write) and self.mailbox.put_nowait(Offer(write, None)):
            self.answers.unwatched_bytes += write.size
            return True
        return False

    async def commit(self, operation: Operation[T]) -> T:
        """Returns once a sync covers the operation, however long the store is away.

        It is applied exactly once. Cancelling the wait does not withdraw it.
        """
        slot: Slot[T] = Slot()
        await self.mailbox.put(Commit(operation, slot))
        return await slot.wait()

    async def commit_soon(self, operation: Operation[T]) -> T:
        """`commit`, for a person who waits: it raises `StoreUnavailableError` and never hangs."""
        if not self.link.up:
            raise StoreUnavailableError(f"Nothing was changed, because {self.link.error}.")
        with trio.move_on_after(_SOON_SECONDS):
            return await self.commit(operation)
        raise StoreUnavailableError("The store is away. The change may be made when it is back.")

    def commit_nowait(self, operation: Operation[T]) -> Slot[T] | None:
        """Put it in line now. None if the mailbox is full."""
        slot: Slot[T] = Slot()
        return slot if self.mailbox.put_nowait(Commit(operation, slot)) else None

    def commit_first(self, operation: Operation[T]) -> Slot[T]:
        """Put it ahead of every other operation, but those of a commit that has started."""
        slot: Slot[T] = Slot()
        self.mailbox.put_urgent(Commit(operation, slot, urgent=True))
        return slot

    async def _put_in_line(self, write: Write) -> Slot[Receipt]:
        slot: Slot[Receipt] = Slot()
        await self.mailbox.put(Offer(write, slot))
        if write.wake is AT_ONCE:
            self.on_waking_offer(write.address)
        return slot
