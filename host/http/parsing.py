"""Bytes to requests, with no I/O. llhttp, through httptools, judges all syntax.

llhttp is given one head or one chunked body at a time, and never a byte of what follows it. So a
pipelined request stays unparsed until its turn, and the body of a request that asks for an
upgrade, at which llhttp would stop, is read like any other.
"""

import re
from contextlib import suppress
from http import HTTPStatus

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

HEAD_BYTES = 64 << 10
HEADERS = 128

END_OF_HEAD = re.compile(rb"\n\r?\n")
_END_OF_CHUNKS = b"\r\n\r\n"
_CHUNKED_HEAD = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


class HttpError(Exception):
    """A refusal that HTTP itself has a status for. Its code is the name of that status."""

    def __init__(self, status: int, message: str = "", headers: bytes = b"") -> None:
        super().__init__(message or HTTPStatus(status).phrase)
        self.status = status
        self.headers = headers


def head_too_large() -> HttpError:
    return HttpError(431, f"A request may have {HEADERS} headers, in {HEAD_BYTES} bytes.")


class Head:
    """A request's line and headers. Names are in lower case, and the last of a name counts."""

    __slots__ = ("headers", "is_http_1_1", "keep_alive", "length", "method", "target")

    def __init__(self, data: bytes) -> None:
        """`data` ends with the empty line. Raises `HttpError` if it is not a sound head."""
        self.target = b""
        self.headers: dict[bytes, bytes] = {}
        parser = HttpRequestParser(self)
        if data.count(b"\n") != data.count(b"\r\n"):  # RFC 9112 lets a bare LF end a line.
            data = data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        try:
            parser.feed_data(data)
        except HttpParserUpgrade:
            pass
        except HttpParserError as error:
            if isinstance(error.__context__, HttpError):
                raise error.__context__ from None
            raise HttpError(400, f"The request is not valid HTTP: {error}.") from None
        headers, version = self.headers, parser.get_http_version()
        self.method = parser.get_method().decode()
        self.is_http_1_1 = version == "1.1"
        self.keep_alive = self.is_http_1_1 and b"close" not in headers.get(b"connection", b"")
        if len(headers) > HEADERS:
            raise head_too_large()
        if not self.is_http_1_1 and version != "1.0":
            raise HttpError(505, "The host speaks HTTP/1.1.")
        if self.is_http_1_1 and b"host" not in headers:
            raise HttpError(400, "The request has no Host header.")
        if not self.target.isascii():
            raise HttpError(400, "Percent-encode the characters of the path that are not ASCII.")
        # A length of None means that the body comes in chunks.
        self.length: int | None = int(headers.get(b"content-length", b"").lstrip(b"0") or 0)
        if b"transfer-encoding" in headers:
            if b"content-length" in headers or not self.is_http_1_1:
                raise HttpError(400, "Transfer-Encoding needs HTTP/1.1, and no Content-Length.")
            if headers[b"transfer-encoding"].lower() != b"chunked":
                raise HttpError(501, "The only Transfer-Encoding is chunked.")
            self.length = None

    def on_url(self, part: bytes) -> None:
        self.target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"connection":
            value = b", ".join(filter(None, (self.headers.get(name), value.lower())))
        elif name in self.headers and name in (b"host", b"transfer-encoding"):
            raise HttpError(400, f"The request has two {name.decode()} headers.")
        self.headers[name] = value.strip()


class _Chunks:
    """What llhttp has found in a chunked body so far. Trailers are not kept."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.is_complete = False

    def on_body(self, part: bytes) -> None:
        self.data += part

    def on_message_complete(self) -> None:
        self.is_complete = True


class ChunkedBody:
    """Decodes one chunked body into `chunks`."""

    def __init__(self) -> None:
        self.chunks = _Chunks()
        self._parser = HttpRequestParser(self.chunks)
        self._parser.feed_data(_CHUNKED_HEAD)

    def feed(self, data: bytes) -> bytes:
        """Returns the bytes that come after the body's end."""
        start = 0
        while start < len(data) and not self.chunks.is_complete:
            # The body can end only at an empty line, which may have begun in the bytes before.
            end = start + 1
            if start >= len(_END_OF_CHUNKS):
                end = len(data)
                with suppress(ValueError):
                    overlap = start - len(_END_OF_CHUNKS) + 1
                    end = data.index(_END_OF_CHUNKS, overlap) + len(_END_OF_CHUNKS)
            try:
                self._parser.feed_data(data[start:end])
            except (HttpParserError, HttpParserUpgrade) as error:
                raise HttpError(400, f"The body's chunks are broken: {error}.") from None
            start = end
        return data[start:]
