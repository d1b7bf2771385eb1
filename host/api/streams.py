"""Following the one turn that reads a write, as it happens.

A stream keeps no buffer, and the turn does not know of it. It reads the turn's stored entries, and
between them the text that the model has written so far. So a slow reader holds up nothing, and a
`Position` is all that it takes to go on after a lost connection or a restart.
"""

import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

import attrs
import trio

from tarry.actors.host_mode.gate import Gate, LiveTurn
from tarry.actors.reader import Reader
from tarry.actors.runtime.nurseries import until
from tarry.actors.runtime.retry import retrying
from tarry.api.replies import Replies
from tarry.messages.errors import InvalidInputError, StoreUnavailableError
from tarry.messages.history import Entry, Reply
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
from tarry.store import trace

_STOP_SECONDS = 1.0  # A stream that waits for text notices within this long that the host stops.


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


class TurnStream:
    """An async iterator of one turn's events. It holds nothing between steps, and needs no closing.

    It raises what `wait_for_reply` does.
    """

    def __init__(self, host: Streams, address: str, write_id: str, position: Position) -> None:
        self.position = position  # This is the position after the last event that was taken.
        self._host = host
        self._address = address
        self._write_id = write_id
        self._made = position  # This is the position after the last event in `_ready`.
        self._ready: deque[tuple[StreamEvent, Position]] = deque()
        self._write_seq: int | None = None  # It is known once a turn has read the write.
        self._is_over = False
        self._pieces: list[str] | None = None  # The text given so far is from this list's start.
        self._taken = 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StreamEvent:
        while not self._ready:
            if self._is_over:
                raise StopAsyncIteration
            await self._advance()
        event, self.position = self._ready.popleft()
        return event

    async def _advance(self) -> None:
        live = self._host.gate.turns.get(self._address)
        seq = self._write_seq
        if live and seq and live.after < seq and live.head <= self._made.seq:
            self._take_live_text(live)
            if not self._ready and not self._host.gate.stopping:
                if live.text_added is None:
                    live.text_added = trio.Event()
                with trio.move_on_after(_STOP_SECONDS):
                    await live.text_added.wait()
            if not self._host.gate.stopping:
                return
        with self._host.gate.following(self._address) as stepped:
            if not await self._read_stored():
                async with until(stepped.wait):
                    # This also ends when another host has run the turn, or none ever will.
                    await self._host.replies.wait(self._address, self._write_id)

    async def _read_stored(self) -> bool:
        """Make the events of the entries that are new. False if there are none."""
        retry = retrying(StoreUnavailableError, most_seconds=2, attempts=3)
        with suppress(StoreUnavailableError):
            found: trace.Progress | None = await retry(
                self._host.reader.read,
                trace.progress,
                self._address,
                self._write_id,
                self._made.seq,
            )
            if found is None:
                return False
            is_news = self._write_seq is None or bool(found.entries)
            self._write_seq = found.write_seq
            self._made = attrs.evolve(self._made, seq=max(self._made.seq, found.write_seq))
            for entry in found.entries:
                self._take_entry(entry, found.approvals, found.reply)
            if found.reply and not self._is_over and not found.entries:
                self._is_over = True  # The reader has had the reply already.
            return is_news or self._is_over
        return False

    def _take_entry(self, entry: Entry, approvals: list[Approval], reply: Reply | None) -> None:
        message = entry.message
        if message.ending and reply:
            self._take_text(reply.text)
            self._made = Position(entry.seq)
            self._add(reply)
            self._is_over = True
            return
        if message.role == "assistant" and not self._made.events:
            # An answer with no call that does not end the turn has been turned down.
            self._take_text(message.text if message.calls else "")
        events = list(_events_of(entry, approvals))
        for number, event in list(enumerate(events, 1))[self._made.events :]:
            is_last = number == len(events)
            self._made = Position(entry.seq) if is_last else Position(self._made.seq, number)
            self._add(event)
        self._made, self._pieces = attrs.evolve(self._made, seq=entry.seq), None

    def _take_live_text(self, live: LiveTurn) -> None:
        pieces = live.text
        if pieces is self._pieces:
            self._add_text("".join(pieces[self._taken :]))
        else:
            text = "".join(pieces)
            if may_be_silence(text) and not (self._pieces and self._made.chars):
                return
            self._take_text("" if may_be_silence(text) else text)
        self._pieces, self._taken = pieces if self._made.chars else None, len(pieces)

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


def _events_of(entry: Entry, approvals: list[Approval]) -> Iterator[StreamEvent]:
    message = entry.message
    yield from map(ToolStarted, message.calls)
    if message.call_id:
        yield from (ApprovalRequested(each) for each in approvals if each.id in message.text)
        yield ToolEnded(message.call_id, message.text, message.is_error)
