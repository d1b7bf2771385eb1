"""Accepting connections, and stopping without failing a request."""

import errno
import logging
import socket
from contextlib import suppress
from functools import partial

import trio

from tarry.http.capacity import Capacity
from tarry.http.connection import Connection, Handler
from tarry.http.link import SILENCE_SECONDS, Link
from tarry.http.port import Port
from tarry.messages.errors import OverloadedError

logger = logging.getLogger("tarry.http")

_ACCEPTS_AT_ONCE = 16
_REFUSALS_AT_ONCE = 32  # So many connections past the limit stay open until they have read why.
_OUT_OF_FILES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_PAUSE_SECONDS = 0.1
_SWEEP_SECONDS = 10.0


class HttpServer:
    """Owns the connections of one port while it serves. The port itself outlives it."""

    def __init__(self, handler: Handler, port: Port, capacity: Capacity) -> None:
        self._handler = handler
        self._port = port
        self._capacity = capacity
        self._connections: set[Connection] = set()
        self._accepting = trio.CancelScope()
        self._serving = trio.CancelScope()

    async def run(self) -> None:
        """Serve until stopped. The port stays open, and gets back the idle connections."""
        self._port.listener.setblocking(False)
        with self._serving:
            async with trio.open_nursery() as nursery:
                while self._port.connections:
                    connection = self._open(self._port.connections.pop())
                    self._capacity.idle[connection.link] = trio.current_time()
                    nursery.start_soon(self._serve, connection)
                with self._accepting:
                    async with trio.open_nursery() as chores:
                        chores.start_soon(self._close_silent)
                        await self._accept(nursery)

    async def outlast_requests(self, seconds: float) -> None:
        """Wait for the requests now in flight, while new ones are served. Cut off the rest."""
        pending = [(each, each.request) for each in self._connections if each.request]
        with trio.move_on_after(seconds):
            for connection, request in pending:
                while connection.request is request:
                    await connection.answered.wait()
        for connection, request in pending:
            if connection.request is request:
                connection.link.abort()

    def stop(self, grace_seconds: float) -> None:
        """Begin no new request, and give those in flight a while to finish."""
        self._accepting.cancel()
        self._serving.relative_deadline = grace_seconds
        for connection in self._connections:
            connection.release()

    async def _close_silent(self) -> None:
        while True:
            await trio.sleep(_SWEEP_SECONDS)
            self._capacity.close_silent(SILENCE_SECONDS)

    async def _accept(self, nursery: trio.Nursery) -> None:
        listener = self._port.listener
        while True:
            await trio.lowlevel.wait_readable(listener)
            try:
                for _ in range(_ACCEPTS_AT_ONCE):
                    self._admit(listener.accept()[0], nursery)
            except OSError as error:  # Most often, nobody else is waiting.
                if error.errno in _OUT_OF_FILES and not self._capacity.evict_one():
                    await trio.sleep(_PAUSE_SECONDS)

    def _admit(self, client: socket.socket, nursery: trio.Nursery) -> None:
        capacity = self._capacity
        while capacity.connections >= capacity.most_connections and capacity.evict_one():
            pass
        if capacity.connections < capacity.most_connections:
            connection = self._open(client)
            capacity.silent[connection.link] = trio.current_time()
            nursery.start_soon(self._serve, connection)
            return
        capacity.refused += 1
        if capacity.connections < capacity.most_connections + _REFUSALS_AT_ONCE:
            nursery.start_soon(partial(self._serve, self._open(client), is_refused=True))
        else:
            client.close()

    def _open(self, client: socket.socket) -> Connection:
        client.setblocking(False)
        with suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection = Connection(Link(client, self._capacity), self._handler, self._capacity)
        self._capacity.connections += 1
        self._connections.add(connection)
        if self._accepting.cancel_called:
            connection.release()
        return connection

    async def _serve(self, connection: Connection, *, is_refused: bool = False) -> None:
        link = connection.link
        try:
            with link.scope:
                if is_refused:
                    problem = "The host has too many connections. Try again."
                    await connection.refuse(OverloadedError(problem))
                else:
                    await connection.run()
        except Exception:
            connection.is_between_requests = False
            logger.exception("A connection failed")
        finally:
            # However long the stop has taken, a connection that is between requests is kept.
            is_kept = connection.is_between_requests and not link.is_closed
            link.abort()
            connection.end_request()
            self._connections.discard(connection)
            if is_kept:
                self._port.connections.append(link.socket)
            else:
                link.socket.close()
