"""What requests hold and what answers say, over HTTP and the WebSocket alike."""

import logging
import re
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec

from tarry.commands.command import Params
from tarry.http.parsing import HttpError
from tarry.http.responses import JSON, Response
from tarry.messages import errors, json, limits
from tarry.messages.codec import to_plain
from tarry.messages.text import clean, parse_json

T = TypeVar("T")

logger = logging.getLogger("tarry.http")

JSON_VALUES = 1_000_000  # Each value takes up to 70 times the memory of its text.
_STRING = re.compile(rb'"[^"]*"')
_JSON_AND_RETRY = JSON + b"retry-after: 1\r\n"
STATUSES = {
    "invalid_input": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "unknown_agent": 404,
    "conflict": 409,
    "quiesce_blocked": 409,
    "resume_blocked": 409,
    "restart_blocked": 409,
    "too_large": 413,
    "io_error": 500,
    "internal": 500,
    "not_durable": 503,
    "store_unavailable": 503,
    "host_stopped": 503,
    "too_many_waiters": 503,
    "overloaded": 503,
}


class EventParams(Params):
    """Which events to send: globs on their names, and one address or all."""

    names: str = ""
    address: str | None = None

    @property
    def patterns(self) -> list[str]:
        return self.names.replace(",", " ").split()


def _has_too_many_values(data: bytes) -> bool:
    def count(text: bytes) -> int:
        return sum(map(text.count, (b",", b"[", b"{")))

    if count(data) <= JSON_VALUES:
        return False
    if json.detect_encoding(data) not in ("utf-8", "utf-8-sig"):
        data = data.decode(json.detect_encoding(data), "replace").encode()
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    return data.count(b'"') > 4 * JSON_VALUES or count(_STRING.sub(b"", data)) > JSON_VALUES


def decode(data: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    if len(data) > JSON_VALUES and _has_too_many_values(data):
        raise errors.TooLargeError(f"the JSON has more than {JSON_VALUES} values")
    try:
        try:
            return decoder.decode(data)
        except msgspec.ValidationError:
            if len(data) < limits.MIB:  # Nesting or broken syntax is the better cause to name.
                parse_json(data)
            raise
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            # The slower parser takes a byte order mark or a lone surrogate, or names the fault.
            return decoder.decode(json.dumps(parse_json(data)))
    except msgspec.ValidationError as error:
        raise errors.InvalidInputError(str(error)) from None


def dumps(plain: object) -> bytes:
    try:
        return json.dumps(plain, default=str)
    except TypeError:  # A plugin's result may have numbers as keys, or past 64 bits.
        return json.lenient_dumps(plain, default=str, allow_nan=False).encode()


def json_response(value: object, status: int = 200) -> Response:
    return plain_response(to_plain(value), status)


def plain_response(plain: object, status: int) -> Response:
    return Response(status, dumps(plain), _JSON_AND_RETRY if status == 503 else JSON)


def describe_error(error: Exception) -> dict[str, Any]:
    """The cause of an unforeseen error goes only to the log, since it may hold a secret."""
    if not isinstance(error, errors.TarryError | OSError):
        logger.error("A request failed", exc_info=error)
        return {"error": "The host failed. Its log has the cause.", "code": "internal"}
    code = error.code if isinstance(error, errors.TarryError) else "io_error"
    fields: dict[str, Any] = {"error": clean(str(error)), "code": code}
    if isinstance(error, errors.NotDurableError):
        fields["receipt"] = to_plain(error.receipt)
    if isinstance(error, errors.ModeChangeError):
        fields |= {"hostMode": to_plain(error.host_mode), "commands": error.commands}
    if isinstance(error, errors.ResumeBlockedError):
        fields["verdicts"] = dict(error.verdicts)
    return fields


def error_response(error: Exception) -> Response:
    if isinstance(error, HttpError):
        name = HTTPStatus(error.status).phrase.lower().replace(" ", "_")
        body = dumps({"error": str(error), "code": name})
        return Response(error.status, body, JSON + error.headers)
    fields = describe_error(error)
    return plain_response({**fields.get("receipt", {}), **fields}, status_of(error))


def status_of(error: Exception) -> int:
    """A plugin's error with a code of its own has the status of the class that it comes from."""
    codes = (getattr(cls, "code", None) for cls in type(error).__mro__)
    known = [STATUSES[code] for code in codes if code in STATUSES]
    return known[0] if known and isinstance(error, errors.TarryError) else 500
