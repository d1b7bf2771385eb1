"""Answering with server-sent events."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import trio

from tarry.actors.runtime.nurseries import until
from tarry.api.streams import START, Position, TurnStream
from tarry.http import wire
from tarry.http.request import Request
from tarry.messages.codec import to_json
from tarry.messages.errors import TarryError
from tarry.messages.history import Reply
from tarry.messages.stream import EVENT_NAMES, StreamEvent, TextDelta, TextVoid, ToolStarted
from tarry.messages.writes import Receipt

HEADERS = (
    b"content-type: text/event-stream; charset=utf-8\r\n"
    b"cache-control: no-cache\r\n"
    b"x-accel-buffering: no\r\n"
)
_HEARTBEAT_SECONDS = 15.0
_COMMENT = b": tarry\n\n"

Write = Callable[[bytes], Awaitable[None]]


async def keep_open(write: Write, closing: trio.Event) -> None:
    """Write a comment now and then, as proxies close a silent stream. Returns at `closing`."""
    while True:
        with trio.move_on_after(_HEARTBEAT_SECONDS):
            await closing.wait()
            return
        await write(_COMMENT)


@asynccontextmanager
async def event_stream(request: Request, closing: trio.Event) -> AsyncIterator[Write]:
    """Gives the way to write. The block is cancelled if the client leaves or the host closes."""
    async with (
        request.stream(HEADERS) as write,
        until(partial(keep_open, write, closing), request.link.wait_for_hang_up),
    ):
        await write(_COMMENT)
        yield write


def position_of(request: Request) -> Position:
    given = request.head.headers.get(b"last-event-id", b"").decode("latin-1").strip()
    return Position.parse(given) if given else START


async def send_turn(
    request: Request, closing: trio.Event, receipt: Receipt, events: TurnStream
) -> None:
    """A token that may not read gets only what is said to it, and nothing of the tools."""
    may_read = "read" in request.grant.rights
    async with event_stream(request, closing) as write:
        await write(_frame("receipt", to_json(receipt), events.position))
        try:
            async for event in events:
                if shown := event if may_read else _without_tools(event):
                    await write(_frame(EVENT_NAMES[type(shown)], to_json(shown), events.position))
        except TarryError as error:
            if error.code != "host_stopped":  # The client will get the rest from the next host.
                await write(
                    _frame("error", wire.dumps(wire.describe_error(error)), events.position)
                )


def _without_tools(event: StreamEvent) -> StreamEvent | None:
    """Text beside a call is no part of the reply, and such a reader cannot tell where it ends."""
    if isinstance(event, TextDelta | TextVoid | Reply):
        return event
    return TextVoid() if isinstance(event, ToolStarted) else None


def _frame(name: str, data: bytes, position: Position) -> bytes:
    return b"id: %b\nevent: %b\ndata: %b\n\n" % (str(position).encode(), name.encode(), data)
