"""What requests hold and what answers say, over HTTP and the WebSocket alike."""

from base64 import b64encode
from typing import Any, TypeVar

import msgspec
import orjson
from starlette.requests import Request
from starlette.responses import Response

from tarry.messages import errors, limits
from tarry.messages.codec import iso_time, to_plain
from tarry.messages.history import Block, Entry, Image, Text
from tarry.messages.text import clean, parse_json
from tarry.messages.writes import Coalesce, Draft

T = TypeVar("T")

RETRY_AFTER = {"Retry-After": "1"}
_STATUSES: dict[type[Exception], int] = {
    errors.TooLargeError: 413,
    errors.InvalidInputError: 400,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.ModeChangeError: 409,
    errors.NotDurableError: 503,
    errors.HostStoppedError: 503,
    errors.StoreUnavailableError: 503,
}


class Params(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """A misspelt field is refused, since ignoring it would do something else than was asked."""


class _Text(Params, tag="text"):
    text: str

    def block(self) -> Block:
        return Text(self.text)


class _Image(Params, tag="image"):
    media_type: str
    data: bytes

    def block(self) -> Block:
        return Image(self.media_type, b64encode(self.data).decode())


class _Coalesce(Params):
    key: str
    retract: bool = False
    initial: bool = False


class MessageBody(Params):
    text: str | None = None
    content: str | list[_Text | _Image] | None = None
    id: str | None = None
    sender: str | None = None
    wake: bool | None = None
    tags: list[str] | None = None
    coalesce: _Coalesce | None = None

    def draft(self) -> Draft:
        content, keyed = self.content, self.coalesce
        if isinstance(content, str):
            content = [_Text(content)]
        return Draft(
            self.text,
            None if content is None else [each.block() for each in content],
            self.id,
            self.sender,
            self.wake,
            self.tags or (),
            Coalesce(keyed.key, keyed.retract, keyed.initial) if keyed else None,
        )


class Drain(Params):
    timeout_ms: float = 120_000
    abandon: bool = False


class QuiesceParams(Drain):
    reason: str | None = None


class ResumeParams(Params):
    force: bool = False


class StatusParams(Params):
    addresses: int = 50


class HistoryParams(Params):
    after: int = 0
    limit: int = limits.HISTORY_PAGE
    newest: bool = False


class EventParams(Params):
    names: str = ""
    address: str | None = None

    @property
    def patterns(self) -> list[str]:
        return self.names.replace(",", " ").split()


def decode(data: bytes | str, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        try:
            return decoder.decode(data)
        except msgspec.ValidationError:
            if len(data) < limits.MIB:  # Nesting or broken syntax is the better cause to name.
                parse_json(data)
            raise
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            # The slower parser takes a byte order mark or a lone surrogate, or names the fault.
            return decoder.decode(orjson.dumps(parse_json(data)))
    except msgspec.ValidationError as error:
        raise errors.InvalidInputError(str(error)) from None


def convert(fields: dict[str, Any], cls: type[T]) -> T:
    """Numbers and flags may come as text, and "false" is false. A null is as good as absent."""
    try:
        return msgspec.convert(
            {k: v for k, v in fields.items() if v is not None}, cls, strict=False
        )
    except msgspec.ValidationError as error:
        raise errors.InvalidInputError(str(error)) from None


async def read_body(request: Request, most_bytes: int = limits.REQUEST_BYTES) -> bytes:
    size = int(request.headers.get("content-length", 0))
    body = bytearray()
    if size <= most_bytes:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most_bytes:
                break
    if max(size, len(body)) > most_bytes:
        raise errors.TooLargeError(f"the body is larger than the limit of {most_bytes} bytes")
    return bytes(body)


async def read_params(request: Request, cls: type[T]) -> T:
    """From the query, and from a JSON body if there is one."""
    body = (await read_body(request, limits.MIB)).strip()
    fields = parse_json(body) if body else {}
    if not isinstance(fields, dict):
        raise errors.InvalidInputError("the body must be a JSON object")
    return convert({**request.query_params, **fields}, cls)


def dumps(value: object) -> bytes:
    return orjson.dumps(to_plain(value), default=str)


def json_response(value: object, status: int = 200) -> Response:
    return Response(
        dumps(value), status, RETRY_AFTER if status == 503 else None, "application/json"
    )


def plain_entry(entry: Entry) -> dict[str, Any]:
    fields = to_plain(entry)
    message = fields.pop("message")
    if entry.write_id:  # The default source is named too, so that no reader has to guess.
        message["source"] = entry.message.source
    return {**fields, "content": [], **message, "text": entry.text, "at": iso_time(entry.at)}


def describe_error(error: errors.TarryError | OSError) -> dict[str, Any]:
    code = error.code if isinstance(error, errors.TarryError) else "io_error"
    fields: dict[str, Any] = {"error": clean(str(error)), "code": code}
    if isinstance(error, errors.NotDurableError):
        fields["receipt"] = to_plain(error.receipt)
    if isinstance(error, errors.ModeChangeError):
        fields |= {"hostMode": to_plain(error.host_mode), "commands": error.commands}
    if isinstance(error, errors.ResumeBlockedError):
        fields["verdicts"] = dict(error.verdicts)
    return fields


def error_response(error: errors.TarryError | OSError) -> Response:
    fields = describe_error(error)
    status = next((status for cls, status in _STATUSES.items() if isinstance(error, cls)), 500)
    return json_response({**fields.get("receipt", {}), **fields}, status)
