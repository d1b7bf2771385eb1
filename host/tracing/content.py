"""The text that spans carry if the operator asks for it, with the host's secrets masked."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import attrs
import trio

from tarry.actors.reader import Reader
from tarry.messages import json
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.history import Block, Message, Text, ToolCall
from tarry.messages.secrets import Secrets
from tarry.messages.text import clean
from tarry.store import reads

MOST_CHARS = 16_000  # A collector refuses a whole batch if one span makes it too large.
_READ_SECONDS = 1.0


@attrs.frozen
class Content:
    """Turns messages into attributes, in the JSON forms of the GenAI conventions."""

    _reader: Reader
    _secrets: Secrets

    def text(self, text: str) -> str:
        """Masking comes first, since a cut could leave the start of a secret."""
        masked = clean(self._secrets.mask(text))
        return masked if len(masked) <= MOST_CHARS else masked[:MOST_CHARS] + "…"

    def arguments(self, call: ToolCall) -> str:
        return self.text(json.dumps(call.arguments).decode())

    def result(self, content: Sequence[Block]) -> str:
        return self.text("\n".join(block.text for block in content if isinstance(block, Text)))

    def output(self, answer: Message, finish_reason: str) -> str:
        parts: list[dict[str, Any]] = [self._text_part(answer.text)] if answer.text else []
        parts += [
            {"type": "tool_call", "name": self.text(call.name), "arguments": self.arguments(call)}
            for call in answer.calls
        ]
        message = {"role": "assistant", "parts": parts, "finish_reason": finish_reason}
        return json.dumps([message]).decode()

    async def input(self, address: str, after: int, through: int) -> str | None:
        """The newest writes in a stretch of history. Gives None if the store is slow or away."""
        with trio.move_on_after(_READ_SECONDS), suppress(StoreUnavailableError):
            entries = await self._reader.read(reads.history, address, after, through, newest=True)
            messages: list[dict[str, Any]] = []
            room = MOST_CHARS
            for entry in reversed(entries):
                if entry.write_id and room > 0:
                    part = self._text_part(entry.message.text)
                    messages.insert(0, {"role": "user", "parts": [part]})
                    room -= len(part["content"])
            return json.dumps(messages).decode()
        return None

    def _text_part(self, text: str) -> dict[str, str]:
        return {"type": "text", "content": self.text(text)}
