"""Following a write: its receipt now, and its reply when that comes."""

from contextlib import suppress

import trio

from tarry.actors.events import Events
from tarry.actors.mailbox import ReplyTo
from tarry.actors.reader import Reader
from tarry.messages.errors import (
    ConflictError,
    HostStoppedError,
    NotFoundError,
    StoreUnavailableError,
)
from tarry.messages.history import Reply
from tarry.messages.writes import Receipt
from tarry.store import reads
from tarry.supervisor.flushes.state import FlushState

_POLL_SECONDS = 1.0  # Polling finds what ends a wait without a turn here, such as a retraction.


class Replies:
    """Owns the callers that wait for a reply, and tells each when its turn has ended."""

    def __init__(self, disk: FlushState, reader: Reader, events: Events) -> None:
        self.turns = 0  # This counts the turns that have ended.
        self._disk = disk
        self._reader = reader
        self._events = events
        self._waiting: dict[str, dict[str, list[ReplyTo[Reply | None]]]] = {}
        self._stopped = False

    async def receipt(self, address: str, write_id: str) -> Receipt:
        return (await self._find(address, write_id))[0]

    async def wait(self, address: str, write_id: str, *, just_sent: bool = False) -> Reply:
        """The reply of the turn that reads the write. `just_sent` spares a look at the store."""
        while not self._stopped:
            slot: ReplyTo[Reply | None] = ReplyTo()
            by_id = self._waiting.setdefault(address, {})
            by_id.setdefault(write_id, []).append(slot)
            try:
                if not just_sent and (reply := await self._stored_reply(address, write_id)):
                    return reply
                just_sent = False
                with trio.move_on_after(_POLL_SECONDS):
                    if reply := await slot.wait():
                        return reply
            finally:
                by_id[write_id].remove(slot)
                if not by_id[write_id]:
                    del by_id[write_id]
                if not by_id:
                    del self._waiting[address]
        raise HostStoppedError("The host has stopped. The write is safe, and will get its reply.")

    def announce(self, reply: Reply) -> None:
        self.turns += 1
        self._events.publish("turn:reply", reply, reply.agent)
        if by_id := self._waiting.get(reply.agent):
            for write_id in reply.in_reply_to:
                for slot in by_id.get(write_id, ()):
                    slot.answer(reply)

    def look_again(self, address: str) -> None:
        """A turn of this address has ended on another host."""
        for slots in self._waiting.get(address, {}).values():
            for slot in slots:
                slot.answer(None)

    def close(self) -> None:
        self._stopped = True
        for address in self._waiting:
            self.look_again(address)

    async def _stored_reply(self, address: str, write_id: str) -> Reply | None:
        with suppress(StoreUnavailableError):
            receipt, reply = await self._find(address, write_id, assume_filed=True)
            if receipt.state in ("replaced", "retracted"):
                raise ConflictError(f"Write {write_id} was {receipt.state}, so it gets no reply.")
            return reply
        return None

    async def _find(
        self, address: str, write_id: str, *, assume_filed: bool = False
    ) -> tuple[Receipt, Reply | None]:
        """With `assume_filed`, a caller that polls does not search the recovery file each time."""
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
        if receipt is None:
            raise NotFoundError(f"{address} has no write with the id {write_id!r}.")
        return receipt, None
