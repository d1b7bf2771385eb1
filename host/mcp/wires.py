"""The two transports that can carry MCPL: a WebSocket, and the pipes of a child process.

A *frame* is the text of one JSON-RPC message, and a *wire* carries frames in both directions.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import SplitResult, urlsplit

import trio
import trio_websocket
from wsproto import ConnectionType, WSConnection
from wsproto.events import CloseConnection

from tarry.mcp.log import ServerLog
from tarry.mcp.process import open_process
from tarry.mcp.rpc import ServerError
from tarry.messages import limits
from tarry.messages.config import ServerConfig

PING_SECONDS = 30.0
_CLOSE_SECONDS = 1.0
_GOING_AWAY = 1001  # This is the WebSocket close code for a side that is shutting down.


class Wire(Protocol):
    """One open transport to a server. `receive` or `watch` raises when the connection ends."""

    async def receive(self) -> Sequence[bytes | str]:
        """Wait for the next frames from the server."""

    async def send(self, frames: Sequence[str]) -> None:
        """Send frames in order. They are dropped if the connection has ended."""

    async def watch(self) -> None:
        """Raise on a failure that reading would not show, such as a ping that gets no answer."""

    async def close(self) -> None:
        """Ask the server to end the connection. What it sends until then can still be received."""


class SocketWire:
    """A wire over one WebSocket, which has one frame in each of its messages."""

    def __init__(self, socket: trio_websocket.WebSocketConnection) -> None:
        self._socket = socket
        self._is_closing = False

    async def receive(self) -> Sequence[bytes | str]:
        return [await self._socket.get_message()]

    async def send(self, frames: Sequence[str]) -> None:
        # `receive` reports a closed socket, once it has given the last frame that arrived.
        with suppress(trio_websocket.ConnectionClosed):
            for frame in frames:
                await self._socket.send_message(frame)

    async def close(self) -> None:
        # The library's own `aclose` throws away the messages that are still on their way.
        self._is_closing = True
        with trio.move_on_after(_CLOSE_SECONDS), suppress(trio_websocket.ConnectionClosed):
            if not self._socket.closed:
                await self._socket._send(CloseConnection(code=_GOING_AWAY))

    async def watch(self) -> None:
        while True:
            await trio.sleep(PING_SECONDS)
            if self._is_closing:
                return
            with trio.move_on_after(PING_SECONDS) as waiting:
                with suppress(trio_websocket.ConnectionClosed):
                    await self._socket.ping()
            if waiting.cancelled_caught:
                raise ServerError(f"it answered no WebSocket ping within {PING_SECONDS:g} s")


@asynccontextmanager
async def _open_stream(url: SplitResult) -> AsyncIterator[trio.abc.Stream]:
    """Connect, and finish TLS's handshake here, since the library would not say why it failed."""
    host = url.hostname or ""
    stream: trio.abc.Stream
    if url.scheme == "ws":
        stream = await trio.open_tcp_stream(host, url.port or 80)
    else:
        stream = await trio.open_ssl_over_tcp_stream(host, url.port or 443, https_compatible=True)
    try:
        if isinstance(stream, trio.SSLStream):
            await stream.do_handshake()
        yield stream
    finally:
        await trio.aclose_forcefully(stream)


async def _read_socket(socket: trio_websocket.WebSocketConnection) -> None:
    await socket._reader_task()
    # The library's own opener waits for ever if the server hangs up before it has answered.
    socket._open_handshake.set()


@asynccontextmanager
async def _open_socket(url: str, config: ServerConfig) -> AsyncIterator[Wire]:
    parts = urlsplit(url)
    async with _open_stream(parts) as stream, trio.open_nursery() as nursery:
        socket = trio_websocket.WebSocketConnection(
            stream,
            WSConnection(ConnectionType.CLIENT),
            host=parts.netloc.rpartition("@")[2],
            path=(parts.path or "/") + (parts.query and f"?{parts.query}"),
            client_extra_headers=[(k.encode(), v.encode()) for k, v in config.headers.items()],
            max_message_size=limits.REQUEST_BYTES,
            receive_buffer_size=1 << 16,
        )
        nursery.start_soon(_read_socket, socket)
        await socket._open_handshake.wait()
        try:
            yield SocketWire(socket)
        finally:
            with trio.move_on_after(_CLOSE_SECONDS, shield=True):
                await socket.aclose()


def open_wire(
    config: ServerConfig, folder: Path, log: ServerLog
) -> AbstractAsyncContextManager[Wire]:
    return _open_socket(config.url, config) if config.url else open_process(config, folder, log)
