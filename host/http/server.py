"""Accepting connections, and stopping without failing a request."""

import logging
import socket
import sys

import trio
from hypercorn.config import Config
from starlette.types import ASGIApp

from tarry.http.connection import Connection
from tarry.http.port import Port
from tarry.messages import limits

logger = logging.getLogger("tarry.http")


class HttpServer:
    """Owns the connections of one port while it serves. The port itself outlives it."""

    def __init__(self, app: ASGIApp, port: Port) -> None:
        self._port = port
        self._app = app
        self._config = Config()
        self._config.errorlog = logger
        self._config.include_server_header = False
        self._config.keep_alive_max_requests = sys.maxsize
        self._config.websocket_max_message_size = limits.REQUEST_BYTES
        self._connections: set[Connection] = set()
        self._accepting = trio.CancelScope()
        self._serving = trio.CancelScope()

    async def run(self) -> None:
        """Serve until stopped. The port stays open, and gets back the idle connections."""
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._port.listener.dup()))
        with self._serving:
            async with trio.open_nursery() as nursery:
                while self._port.connections:
                    idle = self._port.connections.pop()
                    stream = trio.SocketStream(trio.socket.from_stdlib_socket(idle))
                    nursery.start_soon(self._serve, stream)
                with self._accepting:
                    await trio.serve_listeners(self._serve, [listener], handler_nursery=nursery)

    async def outlast_requests(self, seconds: float) -> None:
        """Wait for the requests now in flight, while new ones are served. Cut off the rest."""
        pending = [(c, answer) for c in self._connections for answer in c.answers_pending]
        with trio.move_on_after(seconds):
            for _, answer in pending:
                await answer.wait()
        for connection, answer in pending:
            if not answer.is_set():
                connection.abort()

    def stop(self, grace_seconds: float) -> None:
        """Begin no new request, and give those in flight a while to finish."""
        self._accepting.cancel()
        self._serving.relative_deadline = grace_seconds
        for connection in self._connections:
            connection.release()

    async def _serve(self, stream: trio.SocketStream) -> None:
        connection = Connection(self._app, self._config, stream)
        self._connections.add(connection)
        if self._accepting.cancel_called:
            connection.release()
        try:
            if await connection.run():
                self._port.connections.append(socket.socket(fileno=stream.socket.detach()))
        except Exception:
            logger.exception("A connection failed")
        finally:
            self._connections.discard(connection)
            stream.socket.close()
