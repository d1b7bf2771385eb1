"""The offline model, which needs no key. It echoes, and calls a tool on `/tool NAME {json}`."""

from collections.abc import Callable, Sequence

import trio

from tarry.actors.ports import ToolSpec
from tarry.messages import results
from tarry.messages.history import Message, Text, ToolCall, Usage
from tarry.models.wire import parse_call


def _call(command: str) -> ToolCall:
    _, name, arguments = (*command.split(maxsplit=2), "{}")[:3]
    return parse_call(name, arguments)


class OfflineConversation:
    def __init__(self) -> None:
        self._characters = 0
        self._to_call: list[ToolCall] = []
        self._called: dict[str, ToolCall] = {}  # The calls of its last answer, by id.
        self._to_say: list[str] = []

    def append(self, message: Message, header: str = "") -> None:
        text = message.text
        self._characters += len(header) + len(text)
        if message.ending:
            self._to_call, self._to_say = [], []
        elif message.role == "assistant":
            self._to_call, self._called = [], {call.id: call for call in message.calls}
        elif message.call_id in self._called and text == results.HELD:
            self._to_call.append(self._called[message.call_id])
        elif message.role == "user" and text.startswith("/tool ") and text[6:].strip():
            self._to_call.append(_call(text))
        elif message.role in ("user", "tool"):
            self._to_say.append(text)

    async def complete(
        self, system: str, tools: Sequence[ToolSpec], on_text: Callable[[str], None]
    ) -> Message:
        await trio.lowlevel.checkpoint()
        if self._to_call:
            calls = tuple(self._to_call)
            return Message("assistant", calls, usage=Usage(self._characters // 4, len(calls)))
        text = "[offline model] " + "\n".join(self._to_say)
        on_text(text)
        return Message(
            "assistant", (Text(text),), usage=Usage(self._characters // 4, len(text) // 4)
        )


class OfflineModel:
    name = "offline"

    def start(self) -> OfflineConversation:
        return OfflineConversation()

    async def aclose(self) -> None:
        """It holds nothing."""
