"""What all layers know of typed answers: where the JSON is, and how their turns are kept apart."""

import re
from typing import Any

from tarry.messages.history import Channel, Message
from tarry.messages.text import parse_json

_OPENING_FENCE = re.compile(r"^```[a-zA-Z]*+", re.MULTILINE)
_BEFORE_ID = "\n"  # No channel's key holds this character.


def read_output(text: str) -> Any:
    """The JSON that is the whole text, or its one block of code. Raises `InvalidInputError`."""
    if (fence := _OPENING_FENCE.search(text := text.strip())) and "```" in text[fence.end() :]:
        text = text[fence.end() :].rpartition("```")[0]
    return parse_json(text)


def turn_key(message: Message, write_id: str) -> str | None:
    """Only waking writes with the same key share a turn. A typed ask shares its key with none."""
    key = message.channel.key if message.channel else None
    return key if message.output_schema is None else f"{key or ''}{_BEFORE_ID}{write_id}"


def channel_of(key: str | None) -> Channel | None:
    """The channel that the reply of a turn with this key goes to."""
    channel_key = key and key.partition(_BEFORE_ID)[0]
    return Channel.from_key(channel_key) if channel_key else None


def is_typed(key: str | None) -> bool:
    """Whether a turn with this key answers a typed ask."""
    return key is not None and _BEFORE_ID in key
