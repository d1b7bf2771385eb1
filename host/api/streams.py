"""Following the one turn that reads a write, as it happens.

A stream keeps no buffer, and the turn does not know of it. It reads the turn's stored entries, and
between them the text that the model has written so far. So a slow reader holds up nothing, and a
`Position` is all that it takes to go on after a lost connection or a restart.
"""

import zlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Self

import attrs
import trio

from tarry.actors.host_mode.gate import Gate, LiveTurn
from tarry.actors.reader import Reader
from tarry.actors.runtime.nurseries import until
from tarry.actors.runtime.retry import retrying
from tarry.api.replies import Replies
from tarry.messages.errors import (
    ContentDiffersError,
    InvalidInputError,
    NotDurableError,
    StoreUnavailableError,
)
from tarry.messages.history import Entry, Message, Reply
from tarry.messages.silence import may_be_silence
from tarry.messages.stream import (
    ApprovalRequested,
    StreamEvent,
    TextDelta,
    TextVoid,
    ToolEnded,
    ToolStarted,
)
from tarry.messages.text import clean
from tarry.messages.work import Approval
from tarry.messages.writes import Draft, Receipt
from tarry.store import trace

_STOP_SECONDS = 1.0  # A stream that waits for text notices within this long that the host stops.
# Text that may be silence is looked at anew with each piece, but only up to this length.
_MOST_DOUBTFUL_CHARS = 100


@attrs.frozen
class Position:
    """How much of a turn a reader has been given."""

    seq: int = 0  # It has all the events of the entries up to this one.
    events: int = 0  # Of the next entry, it has so many events other than text.
    chars: int = 0  # It has so much text since its last tool call, with this CRC-32.
    checksum: int = 0

    def __str__(self) -> str:
        return f"{self.seq}.{self.events}.{self.chars}.{self.checksum}"

    @classmethod
    def parse(cls, text: str) -> "Position":
        parts = text.split(".")
        if len(parts) != 4 or not all(part.isdecimal() and len(part) < 18 for part in parts):
            raise InvalidInputError("Last-Event-ID must be the id of an event of this stream")
        return cls(*map(int, parts))


START = Position()


@attrs.frozen
class Streams:
    """Starts the streams of one host."""

    gate: Gate
    reader: Reader
    replies: Replies

    def follow(self, address: str, write_id: str, position: Position = START) -> "TurnStream":
        return TurnStream(self, address, write_id, position)

    def follow_sent(
        self,
        receipt: Receipt,
        draft: Draft,
        reply_to: Callable[[Receipt, Draft], Awaitable[Reply]],
        position: Position = START,
    ) -> "TurnStream":
        """Follow the turn that reads a draft that was sent, and never that of other content.

        If the store was away, the draft's id may yet turn out to be that of an earlier write.
        The stream then gives nothing until `Host.reply_to` has ruled that out.
        """
        if not receipt.durable:
            raise NotDurableError(receipt)
        if receipt.content_differs:
            raise ContentDiffersError(receipt.id)
        is_in_doubt = receipt.duplicate is None and draft.id is not None
        check = partial(reply_to, receipt, draft) if is_in_doubt else None
        return TurnStream(self, receipt.agent, receipt.id, position, check)


class TurnStream:
    """An async iterator of one turn's events. It holds nothing between steps, and needs no closing.

    It raises what `wait_for_reply` does, and what `check` does, which it awaits before all else.
    """

    def __init__(
        self,
        host: Streams,
        address: str,
        write_id: str,
        position: Position,
        check: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self.position = position  # This is the position after the last event that was taken.
        self._host = host
        self._address = address
        self._write_id = write_id
        self._check = check
        self._made = position  # This is the position after the last event in `_ready`.
        self._ready: deque[tuple[StreamEvent, Position]] = deque()
        self._write_seq: int | None = None  # It is known once a turn has read the write.
        self._is_over = False
        # Each model call has its own list of pieces, so a list stands for its call.
        self._given: list[str] | None = None  # The reader has the start of this call's text.
        self._given_count = 0  # It has so many of those pieces.
        self._withheld: list[str] | None = None  # This call's text is given only once it is stored.

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StreamEvent:
        if self._check:
            await self._check()
            self._check = None
        while not self._ready:
            if self._is_over:
                raise StopAsyncIteration
            await self._advance()
        event, self.position = self._ready.popleft()
        return event

    async def _advance(self) -> None:
        """Make the events that can be made now, or else wait until there may be some."""
        gate = self._host.gate
        if live := self._turn_caught_up_with():
            self._take_live_text(live.text)
            if self._ready:
                return
            if not gate.stopping:
                with trio.move_on_after(_STOP_SECONDS):
                    await live.wait_for_text()
                return
        with gate.following(self._address) as stepped:
            if not await self._read_stored():
                async with until(stepped.wait):
                    # This also ends when another host has run the turn, or none ever will.
                    await self._host.replies.wait(self._address, self._write_id)

    def _turn_caught_up_with(self) -> LiveTurn | None:
        """The write's turn, if it runs on this host and its text is what the reader needs next.

        A turn whose head is behind the reader has the text of an answer that is stored already.
        """
        live = self._host.gate.turns.get(self._address)
        if live is None or self._write_seq is None:
            return None
        return live if live.after < self._write_seq and live.head == self._made.seq else None

    async def _read_stored(self) -> bool:
        """Make the events of the entries that are new. False if the store has no news."""
        before = self._write_seq, self._made.seq
        retry = retrying(StoreUnavailableError, most_seconds=2, attempts=3)
        try:
            found: trace.Progress | None = await retry(
                self._host.reader.read,
                trace.progress,
                self._address,
                self._write_id,
                self._made.seq,
            )
        except StoreUnavailableError:
            return False
        if found is None:
            return False
        self._write_seq = found.write_seq
        self._move_to(found.write_seq)
        for entry, approvals in found.entries:
            if found.reply and entry.message.reply_id == found.reply.id:
                self._take_reply(entry, found.reply)
            else:
                self._take_entry(entry, approvals)
        self._move_to(found.through)
        if found.reply and not found.entries:
            self._is_over = True  # The reader has had the reply already.
        return self._is_over or (self._write_seq, self._made.seq) != before

    def _move_to(self, seq: int) -> None:
        self._made = attrs.evolve(self._made, seq=max(self._made.seq, seq))

    def _take_reply(self, last: Entry, reply: Reply) -> None:
        self._take_text(reply.text)
        self._made = Position(last.seq)
        self._add(reply)
        self._is_over = True

    def _take_entry(self, entry: Entry, approvals: list[Approval]) -> None:
        message, given = entry.message, self._made.events
        if message.role == "assistant" and not given:
            # An answer with no call that does not end the turn has been turned down.
            self._take_text(message.text if message.calls else "")
        events = list(_events_of(message, approvals))
        for number, event in enumerate(events[given:], given + 1):
            is_last = number == len(events)
            self._made = Position(entry.seq) if is_last else Position(self._made.seq, number)
            self._add(event)
        self._move_to(entry.seq)
        self._given = None

    def _take_live_text(self, pieces: list[str]) -> None:
        """Give what the model has written, unless that may turn out to be silence."""
        if pieces is self._given:
            self._add_text("".join(pieces[self._given_count :]))
        elif pieces is not self._withheld:
            text = "".join(pieces)
            if not may_be_silence(text):
                self._take_text(text)
                self._given = pieces
            elif self._given is not None:  # The call whose text the reader has was given up.
                self._take_text("")
                self._given = None
            elif len(text) > _MOST_DOUBTFUL_CHARS:
                self._withheld = pieces
        self._given_count = len(pieces)

    def _take_text(self, text: str) -> None:
        """Bring the reader to this whole text, from whatever it has."""
        made, text = self._made, clean(text)
        if len(text) < made.chars or zlib.crc32(text[: made.chars].encode()) != made.checksum:
            self._made = Position(made.seq)
            self._add(TextVoid())
        self._add_text(text[self._made.chars :])

    def _add_text(self, text: str) -> None:
        if text := clean(text):
            made = self._made
            checksum = zlib.crc32(text.encode(), made.checksum)
            self._made = Position(made.seq, 0, made.chars + len(text), checksum)
            self._add(TextDelta(text))

    def _add(self, event: StreamEvent) -> None:
        self._ready.append((event, self._made))


def _events_of(message: Message, approvals: list[Approval]) -> Iterator[StreamEvent]:
    """The events of a stored message, other than its text."""
    yield from map(ToolStarted, message.calls)
    yield from map(ApprovalRequested, approvals)
    if message.call_id:
        yield ToolEnded(message.call_id, message.text, message.is_error)
