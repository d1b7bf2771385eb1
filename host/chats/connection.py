"""Receiving one chat's events on one host at a time, through any failure."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import trio

from tarry.chats.adapter import ChatError, Event, Inbox
from tarry.chats.incoming import Incoming
from tarry.chats.people import is_listed
from tarry.messages.errors import (
    HostStoppedError,
    NotDurableError,
    StoreUnavailableError,
    TarryError,
)
from tarry.plugin import ReadBody, backoff_seconds, root_cause, until
from tarry.store import chats
from tarry.store.atomic import Atomic
from tarry.store.chats import Receive
from tarry.store.operation import Operation

_STANDBY_SECONDS = 2.0  # On a shared store, hosts look this often at which of them receives.
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 15.0
_NOT_STORED = (StoreUnavailableError, NotDurableError, HostStoppedError)


@attrs.define(eq=False)
class Connection:
    """Owns the count of a chat's failures. Its cursor, and who receives, are in the store."""

    _chat: Incoming
    _fact: str  # The fact of this name has the chat's `Receiver`.
    _run_id: str
    _shared: bool
    _failures: int = 0
    _in_order: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)

    async def run(self) -> None:
        while True:
            receiver = await self._chat.writer.commit(Receive(self._fact))
            seconds = _STANDBY_SECONDS
            if receiver.host == self._run_id:
                seconds = await self._receive(receiver.cursor)
            await trio.sleep(seconds)

    async def receive_hook(self, headers: Mapping[str, str], read_body: ReadBody) -> object:
        return await self._chat.adapter.receive_hook(headers, read_body, self._inbox())

    async def _receive(self, cursor: str | None) -> float:
        """Receive until that fails, or another host has taken over. Gives how long to wait."""
        try:
            async with until(self._wait_until_replaced):
                await self._chat.adapter.receive(cursor, self._inbox())
        except (TarryError, ExceptionGroup) as group:
            error = root_cause(group)
            if not isinstance(error, (ChatError, *_NOT_STORED)):
                raise
            self._failures += 1
            seconds = backoff_seconds(self._failures, _FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS)
            if isinstance(error, ChatError):
                self._chat.trouble.note_not_receiving(error)
                return max(seconds, error.retry_after_seconds or 0.0)
            return seconds
        return _STANDBY_SECONDS

    async def _wait_until_replaced(self) -> None:
        while True:
            await trio.sleep(_STANDBY_SECONDS if self._shared else float("inf"))
            with suppress(StoreUnavailableError):
                receiver = await self._chat.reader.read(chats.receiver_of, self._fact)
                if not receiver or receiver.host != self._run_id:
                    return

    def _inbox(self) -> Inbox:
        chat = self._chat
        return Inbox(
            take=self._take,
            hears=partial(is_listed, globs=chat.allow),
            threads_since=lambda since: chat.reader.read(
                chats.threads_since, chat.names.chat, since
            ),
        )

    async def _take(self, events: Sequence[Event], cursor: str | None) -> None:
        async with self._in_order:
            operations: list[Operation[Any]] = await self._chat.take(events) if events else []
            if cursor is not None:
                operations.append(Receive(self._fact, cursor))
            if operations:
                await self._chat.writer.commit_soon(Atomic(operations))
        self._failures = 0
        self._chat.trouble.note_receiving()
