"""Reading a delivery's body, and recognizing Alertmanager's."""

import email.message
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

import attrs

from tarry.messages import json
from tarry.messages.errors import InvalidInputError, TooLargeError
from tarry.messages.text import clean, clean_json, parse_json

_MOST_FORM_FIELDS = 10_000
_MOST_MULTIPART_LINES = 1_000_000  # The parser makes a string of each.
_UNQUOTED_AT_ONCE = 64 << 10
GZIP_START = b"\x1f\x8b"  # No UTF-8 text starts with these bytes.
_MOST_GZIP_MEMBERS = 16  # Each member costs a copy of all that follows it.


@attrs.frozen
class Body:
    """A delivery's body, once it has been read."""

    value: Any  # Templates see this as `body`.
    text: str  # The agent gets this, unless a template makes another text.


@attrs.frozen
class AlertGroup:
    """One of Alertmanager's groups, and which of its alerts are firing or resolved."""

    key: str
    state: bytes


def alert_group(value: Any) -> AlertGroup | None:
    """Find the group in a body from Alertmanager, or return None for any other body.

    Alertmanager sends no id, and repeats a group with new annotations and in any order. The
    group's state leaves those out, so that a repeat can be recognized.
    """
    match value:
        case {"groupKey": str(key), "alerts": [*alerts]} if alerts:
            try:
                states = [(a["fingerprint"], a["status"], a["startsAt"]) for a in alerts]
            except (KeyError, TypeError):
                return None
            return AlertGroup(key, json.dumps(sorted(map(repr, states))))
    return None


def gunzip(data: bytes, most_bytes: int) -> bytes:
    """Unpack a body, and stop as soon as it passes the limit. Raises `InvalidInputError`."""
    body = b""
    for _ in range(_MOST_GZIP_MEMBERS):
        member = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
        try:
            body += member.decompress(data, most_bytes + 1 - len(body))
        except zlib.error as error:
            raise InvalidInputError(f"the gzip body is broken ({error})") from None
        if len(body) > most_bytes:
            raise TooLargeError(f"the unpacked body is larger than the limit of {most_bytes} bytes")
        if not member.eof:
            raise InvalidInputError("the gzip body is cut short")
        if not (data := member.unused_data):
            return body
    raise InvalidInputError(f"the gzip body has more than {_MOST_GZIP_MEMBERS} members")


def read_body(headers: Mapping[str, str], data: bytes) -> Body:
    """Read JSON, a form or plain text. Raises `InvalidInputError`, naming the cause.

    `Content-Encoding` only explains a body that cannot be read. A web server in front of the host
    may unpack a body and leave that header, and some senders put a character set in it.
    """
    try:
        return _read_by_type(headers.get("content-type", ""), data)
    except InvalidInputError as error:
        encoding = clean(headers.get("content-encoding", "")[:40]).strip().lower()
        if encoding in ("", "identity", "utf-8"):
            raise
        if encoding in ("gzip", "x-gzip"):
            raise InvalidInputError(f"the body is marked as gzip but is not, and {error}") from None
        raise InvalidInputError(
            f"Content-Encoding {encoding!r} is not supported, so send the body as it is or as gzip"
        ) from None


def _read_by_type(content_type: str, data: bytes) -> Body:
    kind = content_type.partition(";")[0].strip().lower()
    try:
        if kind == "multipart/form-data":
            return _read_form(_multipart_fields(content_type, data))
        text = data.decode("utf-8-sig").strip()
        if not text:
            raise InvalidInputError("the body is empty")
        is_form = kind == "application/x-www-form-urlencoded"
        # `curl -d` calls its JSON a form, and some senders name no type at all.
        if kind.endswith("json") or (text[0] in "{[" and (is_form or not kind)):
            return _read_json(text)
        if is_form and "=" in text:
            return _read_form(_urlencoded_fields(text))
    except UnicodeDecodeError:
        raise InvalidInputError("the body is not UTF-8 text") from None
    return _read_json_or_text(text)


def _read_json(text: str) -> Body:
    """Keep the sender's text, with its numbers as written, unless escapes hide its words."""
    value = parse_json(text)
    has_escapes = "\\" in text and "\\u" in text  # One character is far quicker to look for.
    return Body(value, json.to_text(value) if has_escapes else text)


def _read_json_or_text(text: str) -> Body:
    try:
        return _read_json(text)
    except InvalidInputError:
        return Body(text, text)


def _urlencoded_fields(text: str) -> list[tuple[str, str]]:
    if text.count("&") >= _MOST_FORM_FIELDS:
        raise InvalidInputError(f"the form has more than {_MOST_FORM_FIELDS} fields")
    pairs = (field.partition("=") for field in text.split("&") if field)
    return [(_unquote(name), _unquote(item)) for name, _, item in pairs]


def _unquote(text: str) -> str:
    """Decode piece by piece, since `unquote` takes some 200 bytes of memory for each escape."""
    decoded, start = bytearray(), 0
    while start < len(text):
        end = text.find("%", start + _UNQUOTED_AT_ONCE)
        end = len(text) if end < 0 else end
        decoded += unquote_to_bytes(text[start:end].replace("+", " "))
        start = end
    return decoded.decode()


def _multipart_fields(content_type: str, data: bytes) -> Iterator[tuple[str, str]]:
    if data.lower().count(b"content-disposition") > _MOST_FORM_FIELDS:
        raise InvalidInputError(f"the form has more than {_MOST_FORM_FIELDS} fields")
    if max(data.count(b"\n"), data.count(b"\r")) > _MOST_MULTIPART_LINES:
        raise TooLargeError(f"the form has more than {_MOST_MULTIPART_LINES} lines")
    head = f"Content-Type: {content_type}\r\n\r\n".encode("latin-1", "replace")
    form = email.message_from_bytes(head + data)
    parts = form.get_payload()
    if form.defects or not isinstance(parts, list):
        raise InvalidInputError("the multipart form is malformed or cut short")
    for part in parts:
        assert isinstance(part, email.message.Message)
        name = part.get_param("name", failobj="", header="content-disposition")
        content = part.get_payload(decode=True)
        if not isinstance(content, bytes):
            raise InvalidInputError("the form has nested parts")
        yield str(name), content.decode("utf-8-sig")


def _read_form(pairs: Iterable[tuple[str, str]]) -> Body:
    fields: dict[str, list[str]] = {}
    for name, item in pairs:
        fields.setdefault(name, []).append(item)
    value = clean_json({name: got[0] if len(got) == 1 else got for name, got in fields.items()})
    # GitHub can send its JSON as a form, in one field named `payload`.
    if list(value) == ["payload"] and isinstance(value["payload"], str):
        return _read_json_or_text(value["payload"])
    return Body(value, json.to_text(value))
