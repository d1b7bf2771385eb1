"""An answer, and the bytes of its head."""

import time
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

import attrs

JSON = b"content-type: application/json\r\n"
CLOSE = b"connection: close\r\n"

_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}


@attrs.define
class Response:
    """A whole answer. `headers` are lines as they are sent, and never hold a client's text."""

    status: int
    body: bytes
    headers: bytes = JSON

    def encode(self, *, keep_alive: bool, with_body: bool = True) -> bytes:
        start = first_lines(self.status, int(time.time()))
        close = b"" if keep_alive else CLOSE
        if self.status in (204, 304):  # These never have a body.
            return start + close + b"\r\n"
        body = self.body if with_body else b""
        return b"%b%b%bcontent-length: %d\r\n\r\n%b" % (
            start,
            self.headers,
            close,
            len(self.body),
            body,
        )


@lru_cache(maxsize=32)
def first_lines(status: int, now: int) -> bytes:
    date = formatdate(now, usegmt=True).encode()
    return b"HTTP/1.1 %d %b\r\ndate: %b\r\n" % (status, _PHRASES.get(status, b""), date)
