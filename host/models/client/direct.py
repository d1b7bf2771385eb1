"""HTTP/1.1 straight to a server. httptools parses the responses."""

import zlib
from contextlib import suppress

import httptools
import trio

from tarry.models.client.link import LinkError, ResponseHead, Target
from tarry.models.client.sockets import Socket

_MOST_BYTES_WITHOUT_BODY = 128 << 10  # This bounds headers, trailers and the lines of chunks.
_INFLATED_AT_ONCE_BYTES = 256 << 10
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class _Response:
    """Owns what has been parsed of one response. httptools calls the methods named `on_*`."""

    def __init__(self) -> None:
        self.head: ResponseHead | None = None
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append  # No Python code runs for a chunk.
        self.is_complete = False
        self.keeps_alive = False
        self.problem: str | None = None
        self._headers: dict[str, str] = {}
        self._bytes_without_body = 0
        self._parser: httptools.HttpResponseParser | None = None

    def feed(self, data: bytes) -> None:
        """Parse more bytes. None at all mean that the server has closed the connection."""
        if not data:
            self._end_at_close()
            return
        try:
            (self._parser or self._start_parser()).feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keeps_alive = False
            self.problem = f"the server sent what is not HTTP: {error}"
        self._bytes_without_body = 0 if self.pieces else self._bytes_without_body + len(data)
        if self._bytes_without_body > _MOST_BYTES_WITHOUT_BODY:
            self.problem = "the server's headers are too large"
        if self.is_complete or self.problem:
            self._parser = None  # The parser refers to this object, so neither would be freed.

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ValueError("a second response")  # This stops the parser.
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.head:
            self._headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) >= 200:  # A lower one is not the last.
            self.head = ResponseHead(status, self._headers)

    def on_message_complete(self) -> None:
        assert self._parser
        if self.head:
            self.is_complete, self.keeps_alive = True, self._parser.should_keep_alive()

    def _start_parser(self) -> httptools.HttpResponseParser:
        parser = self._parser = httptools.HttpResponseParser(self)
        # Small servers make these slips. They are a danger only to one who passes messages on.
        parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        return parser

    def _end_at_close(self) -> None:
        if not self.head:
            self.problem = "the server closed it without an answer"
        elif "content-length" in self._headers or "transfer-encoding" in self._headers:
            self.problem = "the server closed it before the answer's end"
        else:
            self.is_complete = True


class _Inflater:
    """Owns a compressed body, which it inflates a bounded piece at a time."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._rest = b""

    def inflate(self, data: bytes) -> bytes:
        """Return nothing only when all that has been given is used up."""
        self._rest += data
        while True:
            try:
                inflated = self._zlib.decompress(self._rest, _INFLATED_AT_ONCE_BYTES)
            except zlib.error as error:
                raise LinkError(f"the answer's compression is broken: {error}") from None
            self._rest = self._zlib.unconsumed_tail
            if self._zlib.eof:  # Another gzip member may follow.
                self._rest, self._zlib = self._zlib.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
            if inflated or not self._rest:
                return inflated


class DirectLink:
    """Owns a socket, and the response that is being read from it."""

    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        self._response = _Response()
        self._inflater: _Inflater | None = None
        self._is_sent = False

    def is_reusable(self) -> bool:
        return self._is_sent and self._response.keeps_alive and self._socket.is_quiet()

    async def post(self, target: Target, body: bytes) -> ResponseHead:
        response = self._response = _Response()
        self._is_sent = False
        with suppress(OSError):  # A server may answer, and close, before it has read the request.
            await self._socket.send(b"%b%d\r\n\r\n%b" % (target.head, len(body), body))
            self._is_sent = True
        while not response.head:
            await self._read(0.0)
        encoding = response.head.headers.get("content-encoding", "").lower()
        self._inflater = _Inflater() if encoding in ("gzip", "deflate") else None
        return response.head

    async def receive(self, pause_seconds: float = 0.0) -> bytes:
        response = self._response
        while True:
            data = b"".join(response.pieces)
            response.pieces.clear()
            if self._inflater and (data := self._inflater.inflate(data)):
                await trio.lowlevel.checkpoint()  # One read may inflate to very many pieces.
            if data or response.is_complete:
                return data
            await self._read(pause_seconds)
            pause_seconds = 0.0

    async def aclose(self) -> None:
        await self._socket.aclose()

    async def _read(self, pause_seconds: float) -> None:
        if self._response.problem:
            raise LinkError(self._response.problem)
        try:
            self._response.feed(await self._socket.receive(pause_seconds))
        except OSError as error:
            raise LinkError(str(error)) from None
