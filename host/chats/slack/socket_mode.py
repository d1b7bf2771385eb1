"""Socket Mode, in which Slack sends each event in an *envelope* over a WebSocket.

Slack replaces a connection every few hours, and warns of that first. The next one is opened at the
warning, and both are read until the old one ends. A connection that ends in any other way is an
error, so that the host sweeps for what it has missed.
"""

from contextlib import suppress
from typing import NoReturn

import attrs
import trio
import trio_websocket
from trio_websocket import ConnectionClosed, WebSocketConnection

from tarry.chats.adapter import ChatError
from tarry.chats.slack.api import Api
from tarry.messages import json, limits
from tarry.messages.errors import InvalidInputError
from tarry.messages.network_errors import name_failure
from tarry.messages.text import parse_json

PING_SECONDS = 20.0
_OPEN_SECONDS = 15.0
_OVERLAP_SECONDS = 15.0  # Slack warns about 10 s before it closes a connection.
_CLOSE_SECONDS = 1.0
_WAITING_ENVELOPES = 10_000  # They pile up while the host catches up.


@attrs.frozen
class Envelope:
    """One delivery, with the connection that it must be acknowledged on."""

    id: str | None
    payload: object  # A frame that is not JSON is here as its text.
    socket: WebSocketConnection

    async def acknowledge(self) -> None:
        if self.id:
            with suppress(ConnectionClosed):  # Slack will send it again, which is harmless.
                await self.socket.send_message(json.to_text({"envelope_id": self.id}))


class Sockets:
    """Keeps a connection open, and collects the envelopes of all connections in one line."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._arrived, self._waiting = trio.open_memory_channel[Envelope](_WAITING_ENVELOPES)

    async def next_envelopes(self) -> list[Envelope]:
        """Wait for an envelope, and give it with all that are behind it."""
        envelopes = [await self._waiting.receive()]
        with suppress(trio.WouldBlock):
            while True:
                envelopes.append(self._waiting.receive_nowait())
        return envelopes

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> NoReturn:
        """This has started once Slack has greeted the first connection."""
        async with trio.open_nursery() as nursery:
            warned = trio.Event()
            last = await nursery.start(self._connection, warned)
            task_status.started()
            while True:
                await warned.wait()
                warned = trio.Event()
                following = await nursery.start(self._connection, warned)
                last.deadline = trio.current_time() + _OVERLAP_SECONDS
                last = following
        raise AssertionError("The loop ends only by an error.")

    async def _connection(
        self, warned: trio.Event, task_status: trio.TaskStatus[trio.CancelScope]
    ) -> None:
        async with trio.open_nursery() as nursery:
            socket = await self._open(nursery)
            try:
                nursery.start_soon(_watch, socket, warned)
                with trio.move_on_after(_OPEN_SECONDS) as greeting, suppress(ConnectionClosed):
                    await socket.get_message()  # The first frame is Slack's `hello`.
                if greeting.cancelled_caught:
                    raise ChatError("unreachable", "Slack's WebSocket sent no greeting")
                task_status.started(nursery.cancel_scope)
                await self._read(socket, warned)
            finally:
                with trio.move_on_after(_CLOSE_SECONDS):  # If cancelled, this still closes.
                    await socket.aclose()
            nursery.cancel_scope.cancel()

    async def _open(self, nursery: trio.Nursery) -> WebSocketConnection:
        url = await self._api.socket_url()
        try:
            with trio.fail_after(_OPEN_SECONDS):
                return await trio_websocket.connect_websocket_url(
                    nursery, url, max_message_size=limits.REQUEST_BYTES
                )
        except (
            OSError,
            ValueError,
            ConnectionClosed,
            trio.BrokenResourceError,
            trio.TooSlowError,
            trio_websocket.HandshakeError,
        ) as error:
            why = f"Slack's WebSocket did not open ({name_failure(error)})"
            raise ChatError("unreachable", why) from None

    async def _read(self, socket: WebSocketConnection, warned: trio.Event) -> None:
        while True:
            try:
                data = await socket.get_message()
            except ConnectionClosed:
                if warned.is_set():
                    return
                raise ChatError("unreachable", "Slack's WebSocket has closed") from None
            try:
                frame = parse_json(data)
            except InvalidInputError:
                frame = data if isinstance(data, str) else data.decode(errors="replace")
            match frame:
                case {"type": "disconnect", "reason": "link_disabled"}:
                    raise ChatError("refused", "Socket Mode is turned off in the app's settings")
                case {"type": "disconnect"}:
                    warned.set()
                case {"envelope_id": str(id)}:
                    await self._arrived.send(Envelope(id, frame.get("payload"), socket))
                case _:
                    await self._arrived.send(Envelope(None, frame, socket))


async def _watch(socket: WebSocketConnection, warned: trio.Event) -> None:
    """A connection that has died on the way looks like a quiet one, until it is pinged."""
    while True:
        await trio.sleep(PING_SECONDS)
        with trio.move_on_after(PING_SECONDS) as waiting, suppress(ConnectionClosed):
            await socket.ping()
        if waiting.cancelled_caught and not warned.is_set():
            raise ChatError("unreachable", f"Slack answered no ping within {PING_SECONDS:g} s")
