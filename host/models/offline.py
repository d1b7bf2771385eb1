"""The offline model, which needs no key. It echoes, and calls a tool on `/tool NAME {json}`."""

from collections.abc import Callable, Sequence
from typing import Any

import trio

from tarry.actors.ports import ToolSpec
from tarry.messages import json, results
from tarry.messages.history import Message, Text, ToolCall, Usage
from tarry.models.examples import Example
from tarry.models.formats import parse_call

_CHARS_PER_TOKEN = 4


def _parse_command(command: str) -> ToolCall:
    _, name, arguments = (*command.split(maxsplit=2), "{}")[:3]
    return parse_call(name, arguments)


def _typed_answer(text: str, schema: dict[str, Any]) -> str:
    """A message that looks like JSON is echoed, so that a test can choose the answer."""
    if text.startswith(("{", "[")):
        return text
    return json.lenient_dumps(Example(schema).of(schema))


class OfflineConversation:
    """Owns the next answer: the calls that were asked for, or else the texts to echo."""

    def __init__(self) -> None:
        self._characters = 0
        self._to_call: list[ToolCall] = []
        self._called: dict[str, ToolCall] = {}  # It has the last answer's calls, by id.
        self._to_say: list[str] = []
        self._typed_answer: str | None = None

    def append(self, message: Message, header: str = "") -> None:
        text = message.text
        self._characters += len(header) + len(text)
        if message.output_schema is not None:
            self._typed_answer = _typed_answer(text, message.output_schema)
        if message.ending:
            self._to_call, self._to_say, self._typed_answer = [], [], None
        elif message.role == "assistant":
            self._to_call, self._called = [], {call.id: call for call in message.calls}
        elif message.call_id in self._called and text == results.HELD:
            self._to_call.append(self._called[message.call_id])  # A held call is made again.
        elif message.role == "user" and text.startswith("/tool ") and text[6:].strip():
            self._to_call.append(_parse_command(text))
        elif message.role in ("user", "tool"):
            self._to_say.append(text)

    async def complete(
        self, system: str, tools: Sequence[ToolSpec], on_text: Callable[[str], None]
    ) -> Message:
        await trio.lowlevel.checkpoint()
        input_tokens = self._characters // _CHARS_PER_TOKEN
        if self._to_call:
            calls = tuple(self._to_call)
            return Message("assistant", calls, usage=Usage(input_tokens, output_tokens=len(calls)))
        text = self._typed_answer or "[offline model] " + "\n".join(self._to_say)
        on_text(text)
        usage = Usage(input_tokens, output_tokens=len(text) // _CHARS_PER_TOKEN)
        return Message("assistant", (Text(text),), usage=usage)


class OfflineModel:
    """The model of `model = "offline"`. It has no state, and uses no network."""

    name = "offline"

    def start(self) -> OfflineConversation:
        return OfflineConversation()

    async def aclose(self) -> None:
        """There is nothing to close."""
