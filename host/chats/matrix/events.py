"""Turning one event of a room into what the chats' logic reads. Nothing here calls the server."""

import re

import attrs

from tarry.chats.adapter import (
    Deleted,
    Echo,
    Edited,
    Encrypted,
    Event,
    File,
    Malformed,
    Person,
    Pressed,
    Said,
)
from tarry.chats.matrix.api import Object, list_at, object_at, text_at
from tarry.chats.matrix.content import KEY_FIELD
from tarry.chats.matrix.rooms import Room
from tarry.messages import json
from tarry.messages.errors import InvalidInputError
from tarry.messages.text import clean_json

MEDIA_URL = re.compile(r"mxc://([\w\[][\w.:\[\]-]*)/([\w-]+)", re.ASCII)

_FILE_TYPES = ("m.image", "m.file", "m.audio", "m.video")
_THUMB = re.compile("([👍👎])[\ufe0f\U0001f3fb-\U0001f3ff]*")
# Older clients begin a reply with a quotation of the message that it answers.
_REPLY_FALLBACK = re.compile(r"\A> (?:\* )?<@[^\n]*\n(?:>[^\n]*\n)*\n?")


def edited_id(event: object) -> str | None:
    """The id of the message that an event replaces, if the event is an edit."""
    relation = object_at(event, "content", "m.relates_to")
    return text_at(relation, "event_id") if relation.get("rel_type") == "m.replace" else None


def translate(room: Room, event: object, original: object = None) -> Event | None:
    """It is None for an event that means nothing to a chat. An edit comes with its `original`."""
    try:
        match text_at(event, "type"):
            case "m.room.message":
                return _message(room, _cleaned(event), original)
            case "m.reaction":
                return _reaction(room, _cleaned(event))
            case "m.room.redaction":
                # Rooms before version 11 have `redacts` beside the content, and trust only that.
                fields = _cleaned(event)
                target = text_at(fields, "redacts") or text_at(fields, "content", "redacts")
                return Deleted(room.id, target) if target else None
            case "m.room.encrypted" | "m.room.encryption":
                return Encrypted(room.id)
            case None:
                raise InvalidInputError("the event has no type")
    except InvalidInputError as error:
        return Malformed(str(error), _raw(event))
    return None


def _cleaned(event: object) -> Object:
    """`unsigned` is left out, as it holds other people's events, which may be malformed."""
    fields = {key: value for key, value in object_at(event).items() if key != "unsigned"}
    fields["is_redacted"] = "redacted_because" in object_at(event, "unsigned")
    return object_at(clean_json(fields))


def _raw(event: object) -> bytes:
    try:
        return json.lenient_dumps(event).encode()
    except RecursionError:
        return json.lenient_dumps({"event_id": text_at(event, "event_id")}).encode()


def _field(event: Object, key: str) -> str:
    if found := text_at(event, key):
        return found
    raise InvalidInputError(f"the event has no {key}")


def _message(room: Room, event: Object, original: object) -> Event | None:
    if event["is_redacted"]:
        return None
    event_id, content, edited = _field(event, "event_id"), event.get("content"), edited_id(event)
    if _field(event, "sender") == room.us:
        key = text_at(content, KEY_FIELD)
        return Echo(room.id, event_id, key, _thread(content)) if key and not edited else None
    if not edited:
        return _said(room, event, object_at(content))
    # An edit cannot move a message, so the relation is the original's.
    said = _said(room, event, object_at(content, "m.new_content"))
    before = object_at(original, "content")
    said = attrs.evolve(said, id=edited, thread=_thread(before), replies_to=_replies_to(before))
    return Edited(said, edit_id=event_id)


def _said(room: Room, event: Object, content: Object) -> Said:
    kind, text, sender = text_at(content, "msgtype"), content.get("body"), event["sender"]
    if not kind or not isinstance(text, str):
        raise InvalidInputError("the message has no msgtype, or its body is not text")
    if replies_to := _replies_to(content):
        text = _REPLY_FALLBACK.sub("", text)
    files: tuple[File, ...] = ()
    if kind in _FILE_TYPES:
        name = text_at(content, "filename") or text
        files = (_file(content, name),)
        text = "" if text == name else text  # A body that is not the file's name is its caption.
    is_bot = kind == "m.notice" or KEY_FIELD in content  # The key marks another Tarry's post.
    return Said(
        room=room.id,
        id=event["event_id"],
        author=Person(sender, room.members.get(sender), is_bot=is_bot),
        text=text,
        files=files,
        is_direct=room.is_direct,
        thread=_thread(content),
        replies_to=replies_to,
        mentions_us=_mentions_us(room, content, text),
    )


def _thread(content: object) -> str | None:
    relation = object_at(content, "m.relates_to")
    return text_at(relation, "event_id") if relation.get("rel_type") == "m.thread" else None


def _replies_to(content: object) -> str | None:
    return text_at(content, "m.relates_to", "m.in_reply_to", "event_id")


def _file(content: Object, name: str) -> File:
    url = text_at(content, "url") or ""
    if not MEDIA_URL.fullmatch(url):
        raise InvalidInputError("the message's file has no mxc:// URL")
    size = object_at(content, "info").get("size")
    return File(
        url,
        text_at(content, "info", "mimetype") or "application/octet-stream",
        name=name or None,
        size_bytes=size if isinstance(size, int) and size >= 0 else None,
    )


def _mentions_us(room: Room, content: Object, text: str) -> bool:
    """Only a client that does not list its mentions has its text searched."""
    if "m.mentions" in content:
        return room.us in list_at(content, "m.mentions", "user_ids")
    names = "|".join(re.escape(name) for name in (room.us, room.members.get(room.us)) if name)
    return bool(re.search(rf"(?<!\w)(?:{names})(?![.:-]?\w)", text, re.IGNORECASE))


def _reaction(room: Room, event: Object) -> Pressed | None:
    relation = object_at(event, "content", "m.relates_to")
    thumb, sender = _THUMB.fullmatch(text_at(relation, "key") or ""), _field(event, "sender")
    if not thumb or sender == room.us or relation.get("rel_type") != "m.annotation":
        return None
    return Pressed(
        room=room.id,
        message_id=_field(relation, "event_id"),
        person=Person(sender, room.members.get(sender)),
        decision="approve" if thumb[1] == "👍" else "deny",
    )
