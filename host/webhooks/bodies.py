"""Reading a delivery's body, and recognizing Alertmanager's."""

import email.message
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl

import attrs

from tarry.messages import json
from tarry.messages.errors import InvalidInputError
from tarry.messages.text import clean_json, parse_json

_MOST_FORM_FIELDS = 10_000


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


def read_body(content_type: str, data: bytes) -> Body:
    """Read JSON, a form or plain text. Raises `InvalidInputError`, naming the cause."""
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
    return Body(value, json.to_text(value) if "\\u" in text else text)


def _read_json_or_text(text: str) -> Body:
    try:
        return _read_json(text)
    except InvalidInputError:
        return Body(text, text)


def _urlencoded_fields(text: str) -> list[tuple[str, str]]:
    if text.count("&") >= _MOST_FORM_FIELDS:
        raise InvalidInputError(f"the form has more than {_MOST_FORM_FIELDS} fields")
    return parse_qsl(text, keep_blank_values=True, errors="strict")


def _multipart_fields(content_type: str, data: bytes) -> Iterator[tuple[str, str]]:
    if data.lower().count(b"content-disposition") > _MOST_FORM_FIELDS:
        raise InvalidInputError(f"the form has more than {_MOST_FORM_FIELDS} fields")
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
