"""A request as a route sees it. Its body is read only if the route asks for it."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl

import trio

from tarry.http import wire
from tarry.http.capacity import SMALL_BYTES, no_room
from tarry.http.link import READ_BYTES, SILENCE_SECONDS, Link
from tarry.http.outgoing import open_send_buffer
from tarry.http.parsing import HEAD_BYTES, ChunkedBody, Head, HttpError
from tarry.http.responses import CLOSE, Response, first_lines
from tarry.messages import limits
from tarry.messages.access import NOBODY
from tarry.messages.errors import TooLargeError

_MOST_BYTES_PER_BYTE = 6  # A chunk of one byte takes this many to send.


class Request:
    """Owns the part of a connection's input that is one request's body."""

    __slots__ = (
        "grant",
        "head",
        "is_answered",
        "left",
        "link",
        "path",
        "path_params",
        "query_string",
    )

    def __init__(self, head: Head, link: Link) -> None:
        self.head = head
        self.link = link
        self.grant = NOBODY  # The check of the token replaces this.
        self.path, _, self.query_string = head.target.decode().partition("?")
        self.path_params: dict[str, str] = {}
        self.left = head.length  # So much of the body is unread. None is an unknown amount.
        self.is_answered = False  # The route has begun an answer of its own, as a stream does.

    @property
    def query(self) -> list[tuple[str, str]]:
        return parse_qsl(self.query_string, keep_blank_values=True)

    @property
    def wants_websocket(self) -> bool:
        headers = self.head.headers
        return (
            headers.get(b"upgrade", b"").lower() == b"websocket"
            and b"upgrade" in headers.get(b"connection", b"")
            and self.head.method == "GET"
        )

    @property
    def expects_continue(self) -> bool:
        expectation = self.head.headers.get(b"expect", b"")
        return self.head.is_http_1_1 and expectation.lower() == b"100-continue"

    async def body(self, most_bytes: int = limits.REQUEST_BYTES) -> bytes:
        """Read the body, once. It counts as in flight until the request is answered."""
        link, size = self.link, self.left
        if size is not None:
            if size > most_bytes:
                raise _too_large(most_bytes)
            if size <= len(link.unread):
                body, link.unread, self.left = link.unread[:size], link.unread[size:], 0
                return body
            link.check_room(size - len(link.unread))
        self.left = None  # If the reading fails, nobody knows where the next request begins.
        if self.expects_continue and not link.unread:
            await link.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        link.farewell = _EVICTED
        try:
            with link.transfer():
                body = await (self._read_chunks(most_bytes) if size is None else self._read(size))
        finally:
            link.farewell = b""
        self.left = 0
        return body

    def can_skip_body(self) -> bool:
        """Whether the next request can be reached cheaply, though this one's body is unread."""
        return self.left is not None and self.left <= SMALL_BYTES and not self.expects_continue

    async def skip_body(self) -> None:
        with self.link.transfer():
            while self.left:
                self.left -= len(await self._read_some(self.left))

    async def _read(self, size: int) -> bytes:
        body = bytearray()
        while len(body) < size:
            data = await self._read_some(min(size - len(body), 4 * READ_BYTES))
            self.link.hold(len(data))
            body += data
        return bytes(body)

    async def _read_chunks(self, most_bytes: int) -> bytes:
        decoder, received = ChunkedBody(), 0
        chunks = decoder.chunks
        while not chunks.is_complete:
            data, before = await self._read_some(READ_BYTES), len(chunks.data)
            self.link.put_back(decoder.feed(data))
            self.link.hold(len(chunks.data) - before)
            received += len(data)
            is_padded = received > _MOST_BYTES_PER_BYTE * most_bytes + 2 * HEAD_BYTES
            if len(chunks.data) > most_bytes or is_padded:
                raise _too_large(most_bytes)
        return bytes(chunks.data)

    async def _read_some(self, most: int) -> bytes:
        if data := self.link.unread:
            return await self.link.read(most)
        with trio.move_on_after(SILENCE_SECONDS):
            data = await self.link.read(most)
        if not data:
            raise HttpError(408, f"No more of the body came for {SILENCE_SECONDS:g} s.")
        return data

    @asynccontextmanager
    async def stream(self, headers: bytes) -> AsyncIterator[Callable[[bytes], Awaitable[None]]]:
        """Answer 200, with a body that the block writes in parts, none of them empty."""
        head, self.is_answered = self.head, True
        headers += b"transfer-encoding: chunked\r\n" * head.is_http_1_1
        headers += CLOSE * (not head.keep_alive)

        async def write(data: bytes) -> None:
            outgoing.write_nowait(b"%x\r\n%b\r\n" % (len(data), data) if head.is_http_1_1 else data)
            await outgoing.flush()

        keep_alive, head.keep_alive = head.keep_alive, False  # A stream that fails is cut off.
        async with open_send_buffer(self.link) as outgoing:
            outgoing.write_nowait(first_lines(200, int(time.time())) + headers + b"\r\n")
            yield write
            await write(b"")
        head.keep_alive = keep_alive


def _too_large(most_bytes: int) -> TooLargeError:
    return TooLargeError(f"the body is larger than the limit of {most_bytes} bytes")


def _undated(response: Response) -> bytes:
    status, _, rest = response.encode(keep_alive=False).split(b"\r\n", 2)
    return status + b"\r\n" + rest


_EVICTED = _undated(wire.error_response(no_room()))
