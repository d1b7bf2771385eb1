"""One connection, from its socket to the app.

hypercorn speaks HTTP/1.1 and WebSocket. Its own driver can only close a kept-alive connection,
which fails any request that is on its way. This one can also stop *between* two requests, with
every byte of the next still in the kernel, so that another process can take the socket over.
"""

import logging
import math
from collections.abc import Awaitable, Callable
from typing import Any

import h11
import trio
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from starlette.types import ASGIApp, Message, Scope

from tarry.http.buffers import ReceiveBuffer, SendBuffer

logger = logging.getLogger("tarry.http")

SILENCE_SECONDS = 620.0  # Proxies and clients give up sooner, so they are the first to close.
_LINGER_SECONDS = 5.0
_GLANCE_SECONDS = 0.002


class _Protocol(H11Protocol):
    """hypercorn's HTTP/1.1, which here never upgrades to HTTP/2."""

    async def _check_protocol(self, event: h11.Request) -> None:
        """Ignore a request for HTTP/2, whose connections could not be handed over."""


class Connection:
    """Owns one socket, the bytes that wait to be sent on it, and the tasks of its requests."""

    def __init__(self, app: ASGIApp, config: Config, stream: trio.SocketStream) -> None:
        self.answers_pending: set[trio.Event] = set()
        self._stream = stream
        self._outgoing = SendBuffer(stream)
        self._whole = trio.CancelScope()
        self._reading = trio.CancelScope()
        self._releasing = False
        self._closed = False
        self._requests: trio.Nursery
        self._protocol = _Protocol(
            app=app,  # type: ignore[arg-type]
            config=config,
            context=WorkerContext(None),
            task_group=self,  # type: ignore[arg-type]  # It uses only `spawn_app`.
            connection_state=ConnectionState({}),
            ssl=False,
            client=None,
            server=None,
            send=self._send,
        )

    async def run(self) -> bool:
        """Serve until the connection ends, or is released. True if it is open and unread."""
        with self._whole:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._outgoing.run)
                async with trio.open_nursery() as self._requests:
                    if not (released := await self._read()):
                        await self._protocol.handle(Closed())
                await self._outgoing.flush()
                nursery.cancel_scope.cancel()
            return released
        return False

    def release(self) -> None:
        """Finish the request in flight, and read no other."""
        self._releasing = True
        self._reading.cancel()

    def abort(self) -> None:
        self._whole.cancel()

    async def _read(self) -> bool:
        while not self._closed:
            http = self._protocol.connection
            if self._releasing and http.their_state is h11.DONE:
                await trio.sleep(_GLANCE_SECONDS)  # The request's answer is on the way.
                continue
            if self._releasing and http.their_state is h11.IDLE and not http.trailing_data[0]:
                return True
            is_their_turn = http.their_state in (h11.IDLE, h11.SEND_BODY)
            data = await self._receive(SILENCE_SECONDS)
            if self._closed:
                break
            if data is not None:
                await self._protocol.handle(RawData(data))
            if data == b"" or (data is None and is_their_turn and not self._releasing):
                return False
        # Closing with the client's bytes unread would reset the connection, and lose the answer.
        with trio.move_on_after(_LINGER_SECONDS):
            while not self._releasing and await self._receive(math.inf):
                pass
        return False

    async def _receive(self, seconds: float) -> bytes | None:
        """None if the time ran out or the wait was interrupted. Nothing was consumed then."""
        with trio.move_on_after(seconds) as self._reading:
            try:
                return await self._stream.receive_some()
            except trio.BrokenResourceError:
                return b""
        return None

    async def _send(self, event: Event) -> None:
        if isinstance(event, RawData):
            await self._outgoing.write(event.data)
        elif isinstance(event, Closed) and not self._closed:
            self._closed = True
            self._reading.cancel()
            self._outgoing.end()
            await self._protocol.handle(Closed())

    async def spawn_app(
        self, app: ASGIApp, config: Config, scope: Scope, send: Callable[[Any], Awaitable[None]]
    ) -> Callable[[Message], Awaitable[None]]:
        incoming, answered = ReceiveBuffer(scope["type"]), trio.Event()

        async def answer() -> None:
            try:
                await app(scope, incoming.receive, send)
            except Exception:
                logger.exception("An answer could not be finished")
            incoming.end()
            await send(None)
            await self._outgoing.flush()
            self.answers_pending.discard(answered)
            answered.set()

        self.answers_pending.add(answered)
        self._requests.start_soon(answer)
        return incoming.put
