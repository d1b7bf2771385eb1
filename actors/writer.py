"""Writing to disk, as the actors do it: by messages to the flush supervisor."""

from collections.abc import Mapping
from typing import Protocol, TypeVar

import trio

from tarry.actors.mailbox import Mailbox, ReplyTo, Signal
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.protocol import Recipient
from tarry.messages.protocol.flushes import (
    AcceptWrite,
    Commit,
    FlushMessage,
    HeldReport,
    PersistHeld,
)
from tarry.messages.turns import QueueState
from tarry.messages.writes import Receipt, Write
from tarry.store.operation import Operation

T = TypeVar("T")

MOST_WAITING_WRITES = 100_000
_SOON_SECONDS = 10.0


class DiskView(Protocol):
    """What the flush supervisor knows, for others to read. Only it changes any of this."""

    @property
    def queues(self) -> Mapping[str, QueueState]:
        """The state of each address that has work waiting, as of the last commit."""

    @property
    def committed(self) -> Signal:
        """Is notified after each commit."""

    @property
    def answered(self) -> Signal:
        """Is notified after each batch of requests, whether or not the store took it."""

    @property
    def store_available(self) -> bool: ...

    @property
    def outage(self) -> str | None:
        """Why the store cannot be reached, if it cannot."""

    @property
    def may_be_landing(self) -> bool:
        """Whether a commit that began on a serving host has yet to return."""

    @property
    def queued_writes(self) -> int:
        """How many writes have not landed, wherever they are."""

    @property
    def waiting_writes(self) -> int:
        """About how many writes wait for their first commit."""

    @property
    def held_writes(self) -> int: ...

    @property
    def has_memory_only(self) -> bool:
        """Whether a crash would lose a write that no sender will send again."""


class Writer:
    """Asks the flush supervisor for commits. Cancelling a wait does not withdraw its request."""

    def __init__(self, mailbox: Mailbox[FlushMessage], disk: DiskView) -> None:
        self._mailbox = mailbox
        self._disk = disk

    def submit(self, write: Write) -> ReplyTo[Receipt]:
        """Fix a write's place in line. Its receipt comes once it is on disk, or known not to be."""
        reply_to: ReplyTo[Receipt] = ReplyTo()
        self._mailbox.send(AcceptWrite(write, reply_to))
        return reply_to

    def submit_for(self, write: Write, recipient: Recipient[Receipt]) -> None:
        """`submit`, for a sender that has no task in which to wait."""
        self._mailbox.send(AcceptWrite(write, recipient))

    async def wait_for_room(self) -> None:
        """Hold back a sender that submits writes faster than they reach disk."""
        while self._disk.waiting_writes >= MOST_WAITING_WRITES:
            await self._disk.answered.wait()

    def commit_nowait(
        self, operation: Operation[T], *, urgent: bool = False, accepts: Write | None = None
    ) -> ReplyTo[T]:
        """Put an operation in line. An urgent one passes all whose commit has not started."""
        reply_to: ReplyTo[T] = ReplyTo()
        self._mailbox.send(Commit(operation, reply_to, urgent, accepts))
        return reply_to

    async def commit(self, operation: Operation[T]) -> T:
        """Apply an operation exactly once, and wait for its sync however long the store is away."""
        return await self.commit_nowait(operation).wait()

    async def commit_soon(self, operation: Operation[T], *, accepts: Write | None = None) -> T:
        """`commit`, for a person who waits: it raises `StoreUnavailableError` and never hangs."""
        if outage := self._disk.outage:
            raise StoreUnavailableError(f"Nothing was changed, because {outage}.")
        with trio.move_on_after(_SOON_SECONDS):
            return await self.commit_nowait(operation, accepts=accepts).wait()
        raise StoreUnavailableError("The store is away. The change may be made when it is back.")

    async def persist_held(self, *, abandoning: bool = False) -> HeldReport | None:
        """Try again to store each held write. Returns None if none is left in memory only."""
        reply_to: ReplyTo[HeldReport | None] = ReplyTo()
        self._mailbox.send(PersistHeld(reply_to, abandoning=abandoning))
        return await reply_to.wait()
