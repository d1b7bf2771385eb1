"""Streaming an answer into a draft that vanishes, since the answer may yet be discarded."""

import zlib
from contextlib import suppress

import attrs
import trio

from tarry.chats.adapter import Adapter, ChatError
from tarry.chats.names import Names
from tarry.messages.history import Channel
from tarry.messages.silence import may_be_silence
from tarry.plugin import Events, next_part

_PAUSE_SECONDS = 1.0


@attrs.frozen
class Drafts:
    """Shows the text that a model is writing for a direct chat, about once a second."""

    _names: Names
    _adapter: Adapter
    _events: Events

    async def follow(self, address: str, channel: Channel) -> None:
        """Runs until it is cancelled, at the turn's end."""
        if not self._names.is_direct(address, channel):
            return
        number = zlib.crc32(f"{address} {trio.current_time()}".encode()) // 2 + 1
        text = shown = ""
        with self._events.watch("turn:text", "turn:retry", address=address) as events:
            while True:
                with trio.move_on_after(_PAUSE_SECONDS):
                    async for event in events:
                        text = text + event.data["text"] if event.name == "turn:text" else ""
                    return
                if text != shown and not may_be_silence(text):
                    shown = text
                    part, _ = next_part(text, 0, self._adapter.part_chars)
                    with suppress(ChatError):
                        await self._adapter.show_draft(channel.id, channel.thread_id, number, part)
