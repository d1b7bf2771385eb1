"""Recording the deliveries that a filter leaves out, at little cost to their senders."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

import trio

from tarry.messages.errors import TarryError
from tarry.plugin import ReplyTo, Writer
from tarry.store.filtered import NoteFiltered

_WAIT_SECONDS = 0.1
_MOST_WAITING = 1_000


class FilteredLog:
    """Owns the records that wait for the store. When too many wait, new ones are dropped."""

    def __init__(self, writer: Writer, now: Callable[[], float]) -> None:
        self._writer = writer
        self._now = now
        self._waiting: deque[ReplyTo[None]] = deque()

    async def note(self, webhook: str, id: str) -> None:
        """Wait a moment for the record, so that its receipt can be asked for. This never fails."""
        while self._waiting and self._waiting[0].answered:
            self._waiting.popleft()
        if len(self._waiting) < _MOST_WAITING:
            with trio.move_on_after(_WAIT_SECONDS), suppress(TarryError):
                stored = self._writer.commit_nowait(NoteFiltered(webhook, id, self._now()))
                self._waiting.append(stored)
                await stored.wait()
