"""Following a write: its receipt now, and its reply when that comes.

A waiter has no timer, and reads the store only when it begins. Most waiters get their reply from
the turn itself. Any commit that ends a turn or removes a write also raises a signal, on every host,
and one task then looks up the writes that are still waited for at that address.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice

import trio

from tarry.actors.events import Events
from tarry.actors.mailbox import ReplyTo
from tarry.actors.reader import Reader
from tarry.actors.runtime.timeouts import Timeouts
from tarry.actors.signals import CollectedSignals, Signals
from tarry.messages import limits
from tarry.messages.errors import (
    ConflictError,
    HostStoppedError,
    NotFoundError,
    StoreUnavailableError,
    TooManyWaitersError,
)
from tarry.messages.history import Reply
from tarry.messages.status import LineStatus
from tarry.messages.writes import Receipt
from tarry.store import erased, reads
from tarry.store.database import Database
from tarry.store.queue import REPLY_SIGNAL
from tarry.supervisor.flushes.state import FlushState

# A signal is left for this long, in which a turn on this host tells its own waiters.
_SIGNAL_SECONDS = 0.1
_RETRY_SECONDS = 1.0
_BRIEF_SECONDS = 0.25
_WRITES_PER_LOOK = 100

# A waiter is given its reply, or else None, which tells it to read the store for itself.
_Waiter = ReplyTo[Reply | None]


class Replies:
    """Owns the callers that wait for a reply, and tells each when its turn has ended."""

    def __init__(self, disk: FlushState, reader: Reader, events: Events, signals: Signals) -> None:
        self.turns = 0  # This counts the turns that have ended.
        self._disk = disk
        self._reader = reader
        self._events = events
        self._signals = signals
        self._waiting: dict[str, dict[str, list[_Waiter]]] = {}  # By address, and then by id.
        self._since: dict[_Waiter, float] = {}  # When each began to wait, the oldest first.
        self._changed = CollectedSignals()  # These addresses are to be looked at now.
        # These addresses are to be looked at once the store is back, and has all their writes.
        self._unsure = CollectedSignals()
        self._brief_waits = Timeouts(_BRIEF_SECONDS)
        self._stopped = False

    async def run(self) -> None:
        for address in self._waiting:  # A crash of this service may have lost a signal.
            self.look_again(address)
        with self._signals.collect(REPLY_SIGNAL) as signalled:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._pass_on, signalled, _SIGNAL_SECONDS, self._note_signal)
                nursery.start_soon(self._pass_on, self._unsure, _RETRY_SECONDS, self._retry)
                nursery.start_soon(self._brief_waits.run)
                while True:
                    await self._changed.wait()
                    await self._look(self._changed.take())

    async def receipt(self, address: str, write_id: str) -> Receipt:
        return (await self._find(address, write_id))[0]

    async def wait(self, address: str, write_id: str, *, just_sent: bool = False) -> Reply:
        """The reply of the turn that reads the write. `just_sent` spares a look at the store."""
        while not self._stopped:
            if len(self._since) >= limits.WAITERS:
                if not just_sent and (reply := await self._stored_reply(address, write_id)):
                    return reply
                raise TooManyWaitersError(write_id, limits.WAITERS)
            waiter = self._add_waiter(address, write_id)
            try:
                if not just_sent and (reply := await self._stored_reply(address, write_id)):
                    return reply
                just_sent = False
                if reply := await waiter.wait():
                    return reply
            finally:
                self._remove_waiter(address, write_id, waiter)
        raise HostStoppedError("The host has stopped. The write is safe, and will get its reply.")

    async def wait_briefly(self, receipt: Receipt) -> Reply | None:
        """The reply to a write that has just been stored, if that comes within a moment.

        A caller that gets it here needs no look at the store, and no watch on its own client.
        """
        if receipt.duplicate is not False or self._stopped or len(self._since) >= limits.WAITERS:
            return None
        waiter = self._add_waiter(receipt.agent, receipt.id)
        give_up = partial(waiter.answer, None)
        self._brief_waits.add(give_up)
        try:
            return await waiter.wait()
        finally:
            self._brief_waits.remove(give_up)
            self._remove_waiter(receipt.agent, receipt.id, waiter)

    def announce(self, reply: Reply) -> None:
        self.turns += 1
        self._events.publish("turn:reply", reply, reply.agent)
        if by_id := self._waiting.get(reply.agent):
            for write_id in reply.in_reply_to:
                for waiter in by_id.get(write_id, ()):
                    waiter.answer(reply)

    def look_again(self, address: str) -> None:
        """A turn of this address has ended, or one of its writes has been removed."""
        if address in self._waiting:
            self._changed.add(address)

    def close(self) -> None:
        self._stopped = True
        for waiter in self._since:
            waiter.answer(None)

    def statistics(self) -> LineStatus:
        now = trio.current_time()
        is_full = len(self._since) >= limits.WAITERS
        why = "no more callers may wait" if is_full else "their turns have not ended"
        return LineStatus(
            name="callers that wait for a reply",
            running=0,
            places=limits.WAITERS,
            waiting=len(self._since),
            oldest_wait_seconds=round(now - next(iter(self._since.values()), now), 3),
            why=why if self._since else "",
        )

    def _add_waiter(self, address: str, write_id: str) -> _Waiter:
        waiter: _Waiter = ReplyTo()
        self._waiting.setdefault(address, {}).setdefault(write_id, []).append(waiter)
        self._since[waiter] = trio.current_time()
        return waiter

    def _remove_waiter(self, address: str, write_id: str, waiter: _Waiter) -> None:
        del self._since[waiter]
        by_id = self._waiting[address]
        by_id[write_id].remove(waiter)
        if not by_id[write_id]:
            del by_id[write_id]
        if not by_id:
            del self._waiting[address]

    @staticmethod
    async def _pass_on(source: CollectedSignals, seconds: float, to: Callable[[str], None]) -> None:
        while True:
            await source.wait()
            await trio.sleep(seconds)
            for address in source.take():
                to(address)

    def _note_signal(self, address: str) -> None:
        """A signal that names no address says that others may have been missed."""
        for each in [address] if address else self._waiting:
            self.look_again(each)

    def _retry(self, address: str) -> None:
        if address not in self._waiting:
            return
        if self._disk.store_available and not self._disk.held.count(address):
            self.look_again(address)
        else:
            self._unsure.add(address)

    async def _look(self, addresses: list[str]) -> None:
        """Tell the waiters at these addresses whose waits are over."""
        try:
            writes = [(name, id) for name in addresses for id in await self._unqueued_ids(name)]
            remaining = iter(writes)
            while page := list(islice(remaining, _WRITES_PER_LOOK)):
                found = await self._reader.read(reads.ended_waits, page)
                for (address, write_id), reply in found.items():
                    is_held = self._disk.held.get(address, write_id) is not None
                    for waiter in self._waiting.get(address, {}).get(write_id, ()):
                        waiter.answer(None if is_held else reply)
        except StoreUnavailableError:
            for address in addresses:
                self._unsure.add(address)

    async def _unqueued_ids(self, address: str) -> list[str]:
        """The ids that are waited for. If there are many, those still in the queue are left out."""
        ids = list(self._waiting.get(address, ()))
        if len(ids) <= _WRITES_PER_LOOK:
            return ids
        queued = await self._reader.read(reads.queued_ids, address, limits.WAITERS)
        return [write_id for write_id in ids if write_id not in queued]

    async def _stored_reply(self, address: str, write_id: str) -> Reply | None:
        disk = self._disk
        if not disk.store_available or disk.held.count(address):
            self._unsure.add(address)
        try:
            receipt, reply = await self._find(address, write_id, assume_filed=True)
        except StoreUnavailableError:
            self._unsure.add(address)
            return None
        if receipt.state in ("replaced", "retracted"):
            raise ConflictError(f"Write {write_id} was {receipt.state}, so it gets no reply.")
        return reply

    async def _find(
        self, address: str, write_id: str, *, assume_filed: bool = False
    ) -> tuple[Receipt, Reply | None]:
        """With `assume_filed`, a waiter does not search the recovery file for its write."""
        # A write moves from memory to the file to the store, so looking in that order finds it.
        disk = self._disk
        receipt = None
        if disk.held.get(address, write_id):
            receipt = Receipt(write_id, address, "held", durable=False, duplicate=None, kept=True)
        elif disk.recovery_log.counts[address] and (
            assume_filed or await disk.recovery_log.has(address, write_id)
        ):
            receipt = Receipt(write_id, address, "queued", durable=True, duplicate=None)
        try:
            stored, reply = await self._reader.read(reads.find_write, address, write_id)
        except StoreUnavailableError:
            if receipt is None:
                raise
            return receipt, None
        # Until a failed commit is settled, what a reader sees of it may not be on disk.
        if stored and (disk.connection.up or receipt is None or receipt.durable):
            return stored, reply
        return receipt or await self._reader.read(_find_elsewhere, address, write_id), None


def _find_elsewhere(db: Database, address: str, write_id: str) -> Receipt:
    """Account for a write that had no entry a moment ago. Raises `NotFoundError`."""
    if erased.is_waiting(db, address, write_id):
        return Receipt(write_id, address, "queued", durable=True, duplicate=False)
    if receipt := reads.find_write(db, address, write_id)[0]:
        return receipt
    if erased.is_erased_id(db, address, write_id):
        raise NotFoundError(f"The write {write_id!r} has been erased, with all of {address}.")
    raise NotFoundError(f"{address} has no write with the id {write_id!r}.")
