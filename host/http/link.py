"""One client's socket, and its share of the host's limits."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio
from trio.lowlevel import wait_readable, wait_writable

from tarry.http.capacity import BYTES_IN_FLIGHT, SMALL_BYTES, Capacity, no_room
from tarry.http.parsing import HEAD_BYTES

SILENCE_SECONDS = 620.0  # Proxies and clients give up sooner, so they are the first to close.
READ_BYTES = 64 << 10
_LINGER_SECONDS = 5.0


class DisconnectedError(Exception):
    """The client has left, so there is nobody to answer."""


class Link:
    """Owns a non-blocking socket, the bytes read ahead from it, and the count of those it holds.

    All work for the client runs in `scope`. One task at a time may read, and one may write.
    """

    def __init__(self, sock: socket.socket, capacity: Capacity) -> None:
        self.socket = sock
        self.scope = trio.CancelScope()
        self.unread = b""
        self.held = 0
        self.is_closed = False
        self.farewell = b""  # An eviction sends this answer first.
        self._capacity = capacity
        self._transfers = 0
        self._wait = trio.CancelScope()

    def evict(self) -> None:
        if self.farewell:
            with suppress(OSError):
                self.socket.send(self.farewell)
        self.abort()

    def abort(self) -> None:
        """Cancel all work for the client, and stop counting it. Its task closes the socket."""
        if not self.is_closed:
            capacity = self._capacity
            self.let_go(self.held)
            self.is_closed = True
            self.scope.cancel()
            capacity.connections -= 1
            for group in (capacity.silent, capacity.idle, capacity.slow, capacity.waiting):
                group.pop(self, None)

    def make_room(self, size: int) -> bool:
        return self._capacity.make_room(size, self, is_large=self.held + size > SMALL_BYTES)

    def check_room(self, size: int) -> None:
        if not self.make_room(size):
            self._capacity.refused += 1
            raise no_room()

    def hold(self, size: int) -> None:
        """Count bytes as in flight. Raises `OverloadedError` if they do not fit."""
        if self.is_closed:
            raise DisconnectedError
        if self.held + size > SMALL_BYTES or self._capacity.bytes + size > BYTES_IN_FLIGHT:
            self.check_room(size)
        self.held += size
        self._capacity.bytes += size

    def hold_without_refusing(self, size: int) -> None:
        """Count bytes that are already in memory. If many do not fit, this aborts."""
        if not self._capacity.make_room(0, self, is_large=False) and size > SMALL_BYTES:
            self._capacity.evicted += 1
            self.abort()
        if not self.is_closed:
            self.held += size
            self._capacity.bytes += size

    def let_go(self, size: int) -> None:
        if not self.is_closed:
            self.held -= size
            self._capacity.bytes -= size

    @contextmanager
    def transfer(self) -> Iterator[None]:
        """In this block the host waits for the client, which must give way if room runs short."""
        if not self.is_closed:
            self._capacity.slow.setdefault(self, trio.current_time())
        self._transfers += 1
        try:
            yield
        finally:
            self._transfers -= 1
            if not self._transfers:
                self._capacity.slow.pop(self, None)

    def read_nowait(self, most: int) -> bytes:
        """Read from the socket. The result is empty only if nothing has come yet."""
        try:
            if data := self.socket.recv(most):
                return data
        except BlockingIOError:
            return b""
        except OSError:
            pass
        raise DisconnectedError

    async def read(self, most: int = READ_BYTES) -> bytes:
        """Take some of what was read ahead, or else wait for bytes. The caller counts them."""
        if self.unread:
            data, self.unread = self.unread[:most], self.unread[most:]
            self.let_go(len(data))
            return data
        while True:
            await wait_readable(self.socket)
            if data := self.read_nowait(most):
                return data

    def put_back(self, data: bytes) -> None:
        self.unread = data + self.unread
        self.hold_without_refusing(len(data))

    async def wait_for_hang_up(self) -> None:
        """Return when the client leaves. What it sends meanwhile is kept for its next request."""
        with suppress(DisconnectedError):
            while len(self.unread) < HEAD_BYTES:
                await wait_readable(self.socket)
                data = self.read_nowait(READ_BYTES)
                self.unread += data
                self.hold_without_refusing(len(data))
            await trio.sleep_forever()

    async def wait_while_there_is_room(self) -> None:
        """Return when a client that waits for a reply leaves, or must give way to other senders."""
        waiting = self._capacity.waiting
        if not self._capacity.may_wait_for_reply():
            return
        with trio.CancelScope() as self._wait:
            waiting[self] = trio.current_time()
            try:
                await self.wait_for_hang_up()
            finally:
                waiting.pop(self, None)

    def stop_waiting(self) -> None:
        del self._capacity.waiting[self]
        self.let_go(self.held - len(self.unread))
        self._wait.cancel()

    def write_nowait(self, data: bytes | memoryview) -> int:
        """Returns how many of the bytes the socket took."""
        try:
            return self.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            raise DisconnectedError from None

    async def write(self, data: bytes) -> None:
        """Send all of `data`. This is a checkpoint only if the client is behind."""
        if (sent := self.write_nowait(data)) < len(data):
            self.hold_without_refusing(len(data))
            await self.write_slowly(memoryview(data)[sent:])
            self.let_go(len(data))

    async def write_slowly(self, rest: memoryview) -> None:
        with self.transfer():
            while rest:
                with trio.move_on_after(SILENCE_SECONDS) as silence:
                    await wait_writable(self.socket)
                if silence.cancelled_caught:
                    raise DisconnectedError
                rest = rest[self.write_nowait(rest) :]

    async def linger(self) -> None:
        """Closing with the client's bytes unread would reset the connection and lose the answer."""
        self.unread = b""
        self.let_go(self.held)
        with suppress(OSError, DisconnectedError), trio.move_on_after(_LINGER_SECONDS):
            self.socket.shutdown(socket.SHUT_WR)
            with self.transfer():
                while True:
                    await self.read(4 * READ_BYTES)
