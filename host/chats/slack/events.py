"""Turning what Slack sends into the chats' events.

A message is known by its channel and `ts`, since Slack may deliver one under many event ids. The
same message gives the same events whether it comes live or is read from history.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from tarry.chats.adapter import Deleted, Echo, Edited, Event, File, Malformed, Person, Pressed, Said
from tarry.chats.slack.api import Identity, Json, objects
from tarry.chats.slack.posts import DECISIONS, key_of
from tarry.messages import json

# Every other subtype is a notice, such as that someone has joined.
_SPOKEN = (None, "bot_message", "file_share", "me_message", "thread_broadcast")
_TS = re.compile(r"[0-9]{1,12}\.[0-9]{1,9}")
_MARKUP = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_MENTION = re.compile(r"<@(\w+)(?:\|[^<>]*)?>")
_ANY_MENTION = re.compile(r"<@(\w+)|<!(?:subteam|here|channel|everyone)")


def date_of(ts: object) -> float:
    """The date that a `ts` stands for, or 0 for anything else."""
    return float(ts) if isinstance(ts, str) and _TS.fullmatch(ts) else 0.0


def from_payload(payload: Any, us: Identity) -> list[Event]:
    """Translate a request of the Events API, or the payload of an envelope in Socket Mode."""
    return _or_malformed(payload, lambda: _from_payload(payload, us))


def from_history(room: str, message: Json, us: Identity) -> list[Event]:
    """History shows a message only as it is now, so one that was edited gives both events."""
    return _or_malformed(message, lambda: _new(room, message, us) + _changed(room, message, us))


def _or_malformed(raw: object, translate: Callable[[], list[Event]]) -> list[Event]:
    try:
        return translate()
    except ValueError as error:
        return [Malformed(str(error), json.dumps(raw))]


def _text(fields: Json, name: str) -> str:
    if not (value := _optional_text(fields, name)):
        raise ValueError(f"it has no {name}")
    return value


def _optional_text(fields: Json, name: str) -> str | None:
    value = fields.get(name)
    if not isinstance(value, str | None):
        raise ValueError(f"its {name} is not text")
    return value


def _ts(fields: Json, name: str) -> str:
    if not date_of(ts := _text(fields, name)):
        raise ValueError(f"its {name} is not a timestamp")
    return ts


def _object(fields: Json, name: str) -> Json:
    if not isinstance(value := fields.get(name), dict):
        raise ValueError(f"its {name} is not an object")
    return value


def _from_payload(payload: Any, us: Identity) -> list[Event]:
    if not isinstance(payload, dict):
        raise ValueError("it is not an object")
    if payload.get("type") == "block_actions":
        return _presses(payload)
    if payload.get("type") != "event_callback":
        return []
    event = _object(payload, "event")
    if event.get("type") not in ("message", "app_mention"):
        return []
    room = _text(event, "channel")
    match event.get("subtype"):
        case "message_changed":
            return _changed(room, _object(event, "message"), us)
        case "message_deleted":
            return [Deleted(room, _ts(event, "deleted_ts"))]
    return _new(room, event, us)


def _new(room: str, message: Json, us: Identity) -> list[Event]:
    if message.get("subtype") not in _SPOKEN:
        return []
    if not us.wrote(message):
        return [_said(room, message, us)]
    key = key_of(message)
    return [Echo(room, _ts(message, "ts"), key, _thread(message))] if key else []


def _changed(room: str, message: Json, us: Identity) -> list[Event]:
    if message.get("subtype") == "tombstone":  # A deleted message that has replies leaves this.
        return [Deleted(room, _ts(message, "ts"))]
    # A link's preview and a count of replies are changes too, but they do not set `edited`.
    if "edited" not in message or us.wrote(message) or message.get("subtype") not in _SPOKEN:
        return []
    said = _said(room, message, us)
    # Slack dates an edit only to the second, so the text tells two in one second apart.
    digest = hashlib.sha256(str(message.get("text")).encode()).hexdigest()[:12]
    return [Edited(said, f"{_ts(_object(message, 'edited'), 'ts')}-{digest}")]


def _thread(message: Json) -> str | None:
    """A thread's first message gains a `thread_ts` only once it has replies."""
    return None if message.get("thread_ts") in (None, message["ts"]) else _ts(message, "thread_ts")


def _said(room: str, message: Json, us: Identity) -> Said:
    id, thread = _ts(message, "ts"), _thread(message)
    author = _text(message, "bot_id" if "bot_id" in message and not message.get("user") else "user")
    is_bot = bool(message.get("bot_id")) or author == "USLACKBOT"
    # Monitoring tools often put all that they say in attachments.
    text = _optional_text(message, "text") or "\n".join(
        _optional_text(attachment, "fallback") or _optional_text(attachment, "text") or ""
        for attachment in objects(message.get("attachments"))
    )
    mentioned = set(_ANY_MENTION.findall(text))
    return Said(
        room=room,
        id=id,
        author=Person(author, _optional_text(message, "username"), is_bot),
        text=text,
        files=tuple(map(_file, objects(message.get("files")))),
        is_direct=message.get("channel_type") == "im" or room.startswith("D"),
        thread=thread,
        mentions_us=us.user_id in mentioned,
        answers_us=thread is not None and message.get("parent_user_id") == us.user_id,
        answers_latest=thread is not None and mentioned <= {us.user_id},
    )


def _file(file: Json) -> File:
    size = file.get("size")
    return File(
        reference=_optional_text(file, "url_private") or "",
        media_type=_optional_text(file, "mimetype") or "application/octet-stream",
        name=_optional_text(file, "name"),
        size_bytes=size if isinstance(size, int) else None,
    )


def _presses(payload: Json) -> list[Event]:
    presses: list[Event] = []
    for action in objects(payload.get("actions")):
        if decision := DECISIONS.get(_text(action, "action_id")):
            user, message = _object(payload, "user"), _object(payload, "message")
            pressed = Pressed(
                room=_text(_object(payload, "channel"), "id"),
                message_id=_ts(message, "ts"),
                person=Person(_text(user, "id"), _optional_text(user, "username")),
                decision=decision,
                approval_id=_text(action, "value"),
                reference=_thread(message),
            )
            presses.append(pressed)
    return presses


def mentioned_ids(text: str) -> list[str]:
    return list(dict.fromkeys(_MENTION.findall(text)))


def plain_text(text: str, names: dict[str, str | None]) -> str:
    """Undo Slack's markup for mentions and links, and its three escapes."""

    def plain(found: re.Match[str]) -> str:
        target, label = found.groups()
        match target[0]:
            case "@":
                return f"@{names.get(target[1:]) or label or target[1:]}"
            case "#":
                return f"#{label or target[1:]}"
            case "!":
                return label or f"@{target[1:]}"
        if not label or label in (target, re.sub("^[a-z]+:(//)?", "", target)):
            return label or target  # Slack made this link out of what the person typed.
        return f"{label} ({target})"

    return _MARKUP.sub(plain, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
