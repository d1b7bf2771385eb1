"""Sending a write and following its turn, as one iterator."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Self

import attrs

from tarry.actors.mailbox import ReplyTo
from tarry.messages.stream import StreamEvent
from tarry.messages.writes import Receipt


@attrs.define(eq=False)
class Asking:
    """Sends at its first step. Cancelling a step loses no event, and withdraws no write."""

    _submit: Callable[[], Awaitable[list[ReplyTo[Receipt]]]]
    _follow: Callable[[Receipt], AsyncIterator[StreamEvent]]
    _pending: ReplyTo[Receipt] | None = None
    _events: AsyncIterator[StreamEvent] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StreamEvent:
        if self._pending is None:
            [self._pending] = await self._submit()
        if self._events is None:
            self._events = self._follow(await self._pending.wait())
        return await anext(self._events)
