"""Sockets to a model's server, with and without TLS, that give all that has arrived in one read.

Trio's `SSLStream` gives one record at a time, and a provider sends each token as a record.
"""

import select
import socket
import ssl
from contextlib import suppress
from typing import Protocol

import trio

from tarry.models.client.link import CONNECT_SECONDS, NotConnectedError

_READ_BYTES = 64 << 10
_RECORD_BYTES = 16 << 10  # A TLS record holds no more.
_ENCRYPTED_AT_ONCE_BYTES = 256 << 10
# Thousands of calls may connect at once. These limit how many start to, and how many take a step
# of a TLS handshake, in one pass of trio's loop. The rest of the host runs between passes.
_CONNECTS_PER_PASS = 48
_HANDSHAKE_STEPS_PER_PASS = 96
_connect_gate = trio.lowlevel.RunVar[trio.Semaphore | None]("connect_gate", None)
_handshake_gate = trio.lowlevel.RunVar[trio.Semaphore | None]("handshake_gate", None)


class Socket(Protocol):
    """A stream of bytes. Its methods raise `OSError`."""

    def is_quiet(self) -> bool:
        """Whether the server has neither sent more nor closed its end."""

    async def send(self, data: bytes) -> None: ...

    async def receive(self, pause_seconds: float = 0.0) -> bytes:
        """Pause, then wait for data and return it. Nothing means that the server has closed."""

    async def aclose(self) -> None:
        """Close at once."""


class PlainSocket:
    """Owns a TCP socket that does not block."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._is_behind = False  # The last read was full, so a pause would hold the server up.

    def is_quiet(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return not poll.poll(0)

    async def send(self, data: bytes) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        rest = memoryview(data)
        while True:
            with suppress(BlockingIOError):
                rest = rest[self._socket.send(rest, socket.MSG_NOSIGNAL) :]
            if not rest:
                return
            await trio.lowlevel.wait_writable(self._socket)

    async def receive(self, pause_seconds: float = 0.0) -> bytes:
        if pause_seconds and not self._is_behind:
            await trio.sleep(pause_seconds)
        else:
            await trio.lowlevel.wait_readable(self._socket)
        while True:
            try:
                data = self._socket.recv(_READ_BYTES)
            except BlockingIOError:
                await trio.lowlevel.wait_readable(self._socket)
            else:
                self._is_behind = len(data) == _READ_BYTES
                return data

    async def aclose(self) -> None:
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()


class TlsSocket:
    """Owns the TLS session on a socket."""

    def __init__(self, plain: Socket, context: ssl.SSLContext, host: str) -> None:
        self._plain = plain
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._has_ended = False
        self._error: ssl.SSLError | None = None  # It is raised after the data that came before it.

    async def shake_hands(self) -> None:
        is_done = False
        while not is_done:
            async with _gate(_handshake_gate, _HANDSHAKE_STEPS_PER_PASS):
                with suppress(ssl.SSLWantReadError):
                    self._tls.do_handshake()
                    is_done = True
            await self._flush()
            if not is_done:
                if not (data := await self._plain.receive()):
                    raise ConnectionError("the server closed the connection")
                self._incoming.write(data)

    def is_quiet(self) -> bool:
        return not (self._has_ended or self._error) and self._plain.is_quiet()

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), _ENCRYPTED_AT_ONCE_BYTES):
            self._tls.write(data[start : start + _ENCRYPTED_AT_ONCE_BYTES])
            await self._flush()

    async def receive(self, pause_seconds: float = 0.0) -> bytes:
        while not (data := self._decrypt()):
            if self._error:
                raise self._error
            if self._has_ended:
                break
            await self._flush()  # A renewal of the keys may need an answer.
            if received := await self._plain.receive(pause_seconds):
                self._incoming.write(received)
            else:  # Many servers close without TLS's own goodbye. HTTP shows if the body is cut.
                self._has_ended = True
            pause_seconds = 0.0
        return data

    async def aclose(self) -> None:
        await self._plain.aclose()

    def _decrypt(self) -> bytes:
        records, incoming, read = [], self._incoming, self._tls.read
        try:
            while incoming.pending and not self._has_ended and not self._error:
                records.append(record := read(_RECORD_BYTES))
                self._has_ended = not record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._error = error
        return b"".join(records)

    async def _flush(self) -> None:
        if self._outgoing.pending:
            await self._plain.send(self._outgoing.read())


async def wait_turn_to_connect() -> None:
    async with _gate(_connect_gate, _CONNECTS_PER_PASS):
        pass


def _gate(variable: trio.lowlevel.RunVar[trio.Semaphore | None], places: int) -> trio.Semaphore:
    """The loop's own gate. Entering is a checkpoint, so a task holds its place for one pass."""
    if not (gate := variable.get()):
        variable.set(gate := trio.Semaphore(places))
    return gate


async def connect(host: str, port: int, tls: ssl.SSLContext | None) -> Socket:
    """Connect, with TLS if a context is given. Raises `NotConnectedError`."""
    await wait_turn_to_connect()
    step = "could not connect"
    with trio.move_on_after(CONNECT_SECONDS):
        try:
            stream = await trio.open_tcp_stream(host, port)  # It looks names up on a thread.
            connected = socket.socket(fileno=stream.socket.detach())
            connected.setblocking(False)
            plain, step = PlainSocket(connected), "TLS failed"
            return await _secure(plain, tls, host) if tls else plain
        except (OSError, ValueError) as error:
            raise NotConnectedError(f"{step}: {_explain(error)}") from None
    raise NotConnectedError(f"{step}: no answer in {CONNECT_SECONDS:g} s")


async def _secure(plain: Socket, tls: ssl.SSLContext, host: str) -> Socket:
    try:
        secured = TlsSocket(plain, tls, host)
        await secured.shake_hands()
    except BaseException:
        await plain.aclose()
        raise
    return secured


def _explain(error: BaseException) -> str:
    if isinstance(error.__cause__, BaseExceptionGroup):  # Trio has tried each address of the name.
        return str(error.__cause__.exceptions[0])
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLCertVerificationError):
        return f"{error}. If the server speaks plain HTTP, its URL must start with http://"
    return str(error)
