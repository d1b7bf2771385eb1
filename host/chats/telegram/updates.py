"""Turning Telegram's updates into the events that all chats share."""

import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import msgspec

from tarry.chats.adapter import Edited, Event, File, Malformed, Missed, Person, Pressed, Said
from tarry.chats.telegram.shapes import CallbackQuery, Message, Stopped, Update, User
from tarry.messages import json

KINDS = ("message", "edited_message", "callback_query", "stopped_message_generation")
TOPIC = "topic-"  # A topic's thread has this before its number, unlike a chain of replies.
_ADDRESSED_COMMAND = re.compile(r"/\w+@\w+bot\b", re.IGNORECASE)

# The agent is told that such a thing was sent, so that the sender is not ignored in silence.
_UNREADABLE = {
    "voice": "a voice message",
    "audio": "a sound file",
    "video": "a video",
    "video_note": "a video",
    "location": "a location",
    "contact": "a contact",
    "poll": "a poll",
    "rich_message": "a rich message",
}


def event_of(raw: Any, bot: User) -> Event | None:
    """The event in an update. It is None for what concerns no agent, such as someone joining."""
    try:
        update = msgspec.convert(raw, Update)
    except msgspec.ValidationError as error:
        return Malformed(str(error), json.dumps(raw))
    if message := update.message:
        if message.migrate_to_chat_id:
            why = (
                f"The group {message.chat.id} has become the supergroup "
                f"{message.migrate_to_chat_id}, where its conversations start afresh. Put the new "
                "id wherever the config names the room."
            )
            return Missed(why, str(message.chat.id))
        return _said(message, raw["message"], bot)
    if message := update.edited_message:
        return _edited(message, raw["edited_message"], bot)
    if update.callback_query:
        return _pressed(update.callback_query)
    if update.stopped_message_generation:
        return _stopped(update.stopped_message_generation, update.update_id)
    return None


def _person(user: User) -> Person:
    name = f"{user.first_name} {user.last_name}".strip()
    return Person(str(user.id), name or None, user.is_bot)


def _said(message: Message, raw: Mapping[str, Any], bot: User) -> Said | None:
    if chat := message.sender_chat:
        # An anonymous admin or a channel could be anyone, so `allow` has to name it, like a bot.
        author = Person(str(chat.id), chat.title, is_bot=True)
    elif message.sender and message.sender.id != bot.id:
        author = _person(message.sender)
    else:
        return None
    text, mentions_us = _read_text(message, bot)
    if _ADDRESSED_COMMAND.match(text) and not mentions_us:
        return None  # `/stop@other_bot` must not stop this one.
    notes = [
        f"[Sent {what}, which you cannot open.]" for k, what in _UNREADABLE.items() if k in raw
    ]
    if message.sticker:
        notes.append(f"[Sent a sticker: {message.sticker.emoji}]")
    text, files = "\n".join(filter(None, [text, *notes])), _files(message)
    if not text and not files:
        return None
    answered = message.reply_to_message
    if answered and answered.forum_topic_created is not None:
        answered = None  # A topic's messages that answer nothing point at its start.
    prefix = TOPIC if message.is_topic_message else ""
    return Said(
        room=str(message.chat.id),
        id=str(message.message_id),
        author=author,
        text=text,
        files=files,
        is_direct=message.chat.type == "private",
        thread=f"{prefix}{message.message_thread_id}" if message.message_thread_id else None,
        replies_to=str(answered.message_id) if answered else None,
        mentions_us=mentions_us,
        answers_us=bool(answered and answered.sender and answered.sender.id == bot.id),
    )


def _read_text(message: Message, bot: User) -> tuple[str, bool]:
    """Return the text, with the targets of links written out, and whether it mentions the bot."""
    units, handle = (
        (message.text or message.caption).encode("utf-16-le"),
        f"@{bot.username}".lower(),
    )
    mentions_us = False
    links: list[tuple[int, str]] = []
    for entity in message.entities or message.caption_entities:
        start, end = 2 * entity.offset, 2 * (entity.offset + entity.length)
        if entity.type in ("mention", "bot_command"):
            mentions_us |= units[start:end].decode("utf-16-le", "replace").lower().endswith(handle)
        elif entity.user:
            mentions_us |= entity.user.id == bot.id
        elif entity.url:
            links.append((end, entity.url))
    for end, url in sorted(links, reverse=True):
        units = units[:end] + f" ({url})".encode("utf-16-le") + units[end:]
    return units.decode("utf-16-le", "replace"), mentions_us


def _files(message: Message) -> list[File]:
    if message.photo:
        largest = max(message.photo, key=lambda size: size.width)
        return [File(largest.file_id, "image/jpeg", size_bytes=largest.file_size)]
    if file := message.document:
        media_type = file.mime_type or "application/octet-stream"
        return [File(file.file_id, media_type, file.file_name, file.file_size)]
    return []


def _edited(message: Message, raw: Mapping[str, Any], bot: User) -> Edited | None:
    """Telegram also reports changes that are not edits, such as a live location that has moved."""
    if not message.edit_date or "location" in raw or not (said := _said(message, raw, bot)):
        return None
    # The date has whole seconds, so only the text tells two quick edits apart.
    digest = blake2b(said.text.encode(), digest_size=4).hexdigest()
    return Edited(said, f"{message.edit_date}-{digest}")


def _pressed(query: CallbackQuery) -> Pressed | None:
    decision, _, approval_id = query.data.partition(":")
    if not query.message or decision not in ("approve", "deny"):
        return None
    return Pressed(
        room=str(query.message.chat.id),
        message_id=str(query.message.message_id),
        person=_person(query.sender),
        decision="approve" if decision == "approve" else "deny",
        approval_id=approval_id or None,
        reference=query.id,
    )


def _stopped(stopped: Stopped, update_id: int) -> Said:
    """Only a private chat has drafts, and its id is that of the person."""
    room, topic = str(stopped.chat.id), stopped.message_thread_id
    return Said(
        room=room,
        id=f"stop-{update_id}",
        author=Person(room),
        text="/stop",
        is_direct=True,
        thread=f"{TOPIC}{topic}" if topic else None,
    )
