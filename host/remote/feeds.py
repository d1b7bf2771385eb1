"""Streams of events. A task of the client reads each one, and a `Feed` hands its events over.

So a caller may leave a loop or cancel a step at any time, and has nothing to close.
"""

import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, Self, TypeVar

import anyio
from anyio.abc import TaskGroup

from tarry.messages import json
from tarry.messages.errors import TarryError
from tarry.messages.history import Reply
from tarry.messages.status import Event
from tarry.messages.stream import StreamEvent
from tarry.remote import wire
from tarry.remote.connection import Connection, Request, SetbackError
from tarry.remote.errors import closed_error, rebuild_error

T = TypeVar("T")

BUFFER_EVENTS = 1_024
_PASSING_CODES = ("host_stopped", "store_unavailable", "overloaded", "too_many_waiters")


class Feed(Generic[T]):
    """The events that have been read and not yet taken, and then the error that ended them."""

    def __init__(self) -> None:
        self.unread: deque[T] = deque()
        self._error: Exception | None = None
        self._has_ended = False
        self._changed: anyio.Event | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        await anyio.lowlevel.checkpoint()
        while not (self.unread or self._has_ended):
            self._changed = self._changed or anyio.Event()
            await self._changed.wait()
        if self.unread:
            return self.unread.popleft()
        error, self._error = self._error, None
        raise error or StopAsyncIteration

    def put(self, event: T) -> None:
        self.unread.append(event)
        self._wake()

    def end(self, error: Exception | None = None) -> None:
        self._has_ended, self._error = True, error
        self._wake()

    def _wake(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None


async def read_turn(
    connection: Connection, request: Request, on_event: Callable[[StreamEvent], None]
) -> Reply:
    """Follow a turn to its reply. After a break, the same request asks for the rest."""
    retries, last_id = connection.retries(request), ""
    while True:
        reply, is_accepted = None, False
        try:
            async with connection.open_events(request, last_id) as events:
                async for sent in events:  # Reading to the end lets the connection be used again.
                    data = json.lenient_loads(sent.data)
                    is_accepted = sent.event != "error"
                    if not is_accepted:
                        error = rebuild_error(data, 500, request.write_id)
                        raise SetbackError(error) if error.code in _PASSING_CODES else error
                    last_id = sent.id
                    event = wire.read_stream_event(sent.event, data)
                    if isinstance(event, Reply):
                        reply = event
                    elif event is not None:
                        on_event(event)
            raise SetbackError("the stream ended early")
        except SetbackError as setback:
            if reply:
                return reply
            if is_accepted:
                retries.note_success()
            await retries.wait_or_raise(setback)


def _start(tasks: TaskGroup, read: Callable[[], Coroutine[Any, Any, None]]) -> None:
    try:
        tasks.start_soon(read)
    except RuntimeError:  # The task group has ended.
        raise closed_error() from None


class _AbandonedError(Exception):
    """Nobody holds a stream any more, so its reading stops."""


_ReadTurn = Callable[[Callable[[StreamEvent], None]], Awaitable[Reply]]


class TurnStream:
    """The events of one turn. As on `Host`, nothing is sent until the first step."""

    def __init__(self, tasks: TaskGroup, read: _ReadTurn) -> None:
        self._tasks = tasks
        self._read = read
        self._feed: Feed[StreamEvent] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StreamEvent:
        if self._feed is None:
            feed = Feed[StreamEvent]()
            _start(self._tasks, partial(_fill, feed, self._read, weakref.ref(self)))
            self._feed = feed
        return await anext(self._feed)


async def _fill(feed: Feed[StreamEvent], read: _ReadTurn, stream: Callable[[], object]) -> None:
    def put(event: StreamEvent) -> None:
        if stream() is None:
            raise _AbandonedError
        feed.put(event)

    failure: Exception | None = TarryError("The client was closed before the reply came.")
    try:
        feed.put(await read(put))
        failure = None
    except Exception as error:
        failure = error
    finally:
        feed.end(failure)


class Watchers:
    """Owns the client's subscriptions to the host's events."""

    def __init__(self, connection: Connection, tasks: TaskGroup) -> None:
        self._connection = connection
        self._tasks = tasks
        self._starting: set[anyio.Event] = set()

    async def wait_started(self) -> None:
        """Each call waits for this, so that a watcher sees the events that the call causes."""
        for started in list(self._starting):
            await started.wait()

    @contextmanager
    def watch(self, request: Request) -> Iterator[Feed[Event]]:
        feed, scope, started = Feed[Event](), anyio.CancelScope(), anyio.Event()

        async def run() -> None:
            failure = None
            try:
                with scope:
                    await self._read(request, feed, started)
            except Exception as error:
                failure = error
            finally:
                started.set()
                self._starting.discard(started)
                feed.end(failure)

        _start(self._tasks, run)
        self._starting.add(started)
        try:
            yield feed
        finally:
            scope.cancel()

    async def _read(self, request: Request, feed: Feed[Event], started: anyio.Event) -> None:
        retries = self._connection.retries(request)
        while True:
            try:
                async with self._connection.open_events(request) as events:
                    retries.note_success()
                    if started.is_set():
                        _note_gap(feed, None)
                    started.set()
                    async for sent in events:
                        if len(feed.unread) < BUFFER_EVENTS:
                            feed.put(wire.read_event(sent.event, json.lenient_loads(sent.data)))
                        else:
                            _note_gap(feed, 1)
                raise SetbackError("the stream ended")
            except SetbackError as setback:
                await retries.wait_or_raise(setback)


def _note_gap(feed: Feed[Event], count: int | None) -> None:
    """Gaps that touch become one. A count of None is unknown, and so is any sum that has it."""
    if feed.unread and feed.unread[-1].name == "events:dropped":
        earlier = feed.unread.pop().data["count"]
        count = None if earlier is None or count is None else earlier + count
    feed.put(Event("events:dropped", {"count": count}))
