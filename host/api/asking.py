"""Sending a write and following its turn, as one iterator."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Self

import attrs

from tarry.actors.mailbox import ReplyTo
from tarry.api.streams import Streams
from tarry.messages.errors import ContentDiffersError, NotDurableError
from tarry.messages.stream import StreamEvent
from tarry.messages.writes import Receipt


def check_followable(receipt: Receipt) -> None:
    """Raises unless the turn that reads the receipt's write answers what was sent."""
    if not receipt.durable:
        raise NotDurableError(receipt)
    if receipt.content_differs:
        raise ContentDiffersError(receipt.id)


@attrs.define(eq=False)
class Asking:
    """Sends at its first step. Cancelling a step loses no event, and withdraws no write."""

    _submit: Callable[[], Awaitable[list[ReplyTo[Receipt]]]]
    _streams: Streams
    _pending: ReplyTo[Receipt] | None = None
    _events: AsyncIterator[StreamEvent] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StreamEvent:
        if self._events is None:
            self._pending = self._pending or (await self._submit())[0]
            check_followable(receipt := await self._pending.wait())
            self._events = self._streams.follow(receipt.agent, receipt.id)
        return await anext(self._events)
