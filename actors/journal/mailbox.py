"""The lines that the journal's requests wait in."""

import math
from collections import deque
from itertools import islice
from typing import Any, assert_never

import trio

from tarry.actors.journal.contention import Contention
from tarry.actors.journal.requests import Commit, Offer, Request, Secure
from tarry.actors.journal.shortfall import Shortfall
from tarry.actors.slot import Slot
from tarry.messages.errors import HostStoppedError

CAPACITY = 1 << 18  # `send_nowait` cannot wait for room, so there is plenty.
BATCH_WRITES = 1_024
BATCH_BYTES = 8 << 20


class Mailbox:
    """Requests stay here until they are answered, so a crash of the journal loses none."""

    def __init__(self) -> None:
        self._send, self.inbox = trio.open_memory_channel[Request](CAPACITY)
        self.offers: deque[Offer] = deque()
        self.commits: deque[Commit] = deque()
        self.urgent_commits: deque[Commit] = deque()
        self.secures: deque[Secure] = deque()
        self.contention = Contention()

    def put_nowait(self, request: Request) -> bool:
        try:
            self._send.send_nowait(request)
        except trio.WouldBlock:
            return False
        except trio.ClosedResourceError:
            raise HostStoppedError("The host has stopped.") from None
        return True

    def put_urgent(self, commit: Commit) -> None:
        """It joins its line at once, so that a batch already being planned sees it."""
        self.put_nowait(commit)  # This only wakes the journal, which a full inbox does as well.
        self.urgent_commits.append(commit)

    async def put(self, request: Request) -> None:
        """Waits only if the mailbox is full, so that requests made together stay together."""
        try:
            if not self.put_nowait(request):
                await self._send.send(request)
        except trio.ClosedResourceError:
            raise HostStoppedError("The host has stopped.") from None

    async def secure(self, *, patient: bool = True) -> Shortfall | None:
        slot: Slot[Shortfall | None] = Slot()
        await self.put(Secure(slot, patient))
        return await slot.wait()

    async def take(self, *, wait: bool) -> None:
        """Sort what has arrived into the lines. Always a checkpoint."""
        retry_at = self.contention.retry_at
        if not wait:
            await trio.lowlevel.checkpoint()
        elif retry_at == math.inf:
            self._sort(await self.inbox.receive())
        else:
            with trio.move_on_at(retry_at):
                self._sort(await self.inbox.receive())
        if retry_at < math.inf and retry_at <= trio.current_time():
            self.put_back_contended()
        arrived = self.inbox.statistics().current_buffer_used
        for _ in range(min(arrived, CAPACITY - len(self.offers))):
            self._sort(self.inbox.receive_nowait())

    def next_offers(self) -> list[Offer]:
        offers, size = [], 0
        for offer in self.offers:
            offers.append(offer)
            size += offer.write.size
            if len(offers) == BATCH_WRITES or size > BATCH_BYTES:
                break
        return offers

    def next_batch(self) -> list[Offer | Commit]:
        """The requests of the next commit, in the order in which the store applies them."""
        offers = self.next_offers()
        return [*offers, *self.urgent_commits, *islice(self.commits, BATCH_WRITES)]

    def remove(self, request: Request) -> None:
        """Take a request out of its line. It is at or near the front, so the search is short."""
        self._line_of(request).remove(request)

    def put_back_contended(self) -> None:
        for request in reversed(self.contention.release()):
            self._line_of(request).appendleft(request)

    def close(self) -> None:
        self._send.close()
        self.put_back_contended()
        while self.inbox.statistics().current_buffer_used:
            self._sort(self.inbox.receive_nowait())
        requests: list[Request] = [*self.offers, *self.commits, *self.urgent_commits, *self.secures]
        for request in requests:
            if request.reply_to:
                request.reply_to.fail(HostStoppedError("The host stopped before it could answer."))

    def _line_of(self, request: Request) -> deque[Any]:
        if isinstance(request, Commit):
            return self.urgent_commits if request.urgent else self.commits
        return self.offers if isinstance(request, Offer) else self.secures

    def _sort(self, request: Request) -> None:
        match request:
            case Offer():
                self.offers.append(request)
            case Commit():
                if not request.urgent:
                    self.commits.append(request)
            case Secure():
                self.secures.append(request)
            case _:
                assert_never(request)
