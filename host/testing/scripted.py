"""A model that says what it is told to."""

import inspect
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import trio

from tarry.actors.ports import ToolSpec
from tarry.messages.history import Message, Text, ToolCall


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A step of a script that calls a tool."""
    return ToolCall("", name, arguments)


class ScriptedModel:
    """A model that answers each request with the next step of its script, and then with `default`.

    A step is a reply's text, a `call(...)`, a list of those, a `Message`, an exception to raise,
    or a plain or async function from the request's messages to any of these.
    """

    name = "scripted"

    def __init__(self, *script: object, default: object = "Done.", seconds: float = 0.0) -> None:
        self.script = deque(script)
        self.default = default
        self.seconds = seconds  # How long each answer takes.
        self.requests: list[list[Message]] = []

    def start(self) -> "ScriptedConversation":
        return ScriptedConversation(self)

    async def answer(self, request: list[Message]) -> Message:
        self.requests.append(request)
        step = self.script.popleft() if self.script else self.default
        await trio.sleep(self.seconds)
        if callable(step):
            step = step(request)
        if inspect.isawaitable(step):
            step = await step
        if isinstance(step, BaseException):
            raise step
        if isinstance(step, Message):
            return step
        parts: Sequence[Any] = step if isinstance(step, list | tuple) else [step]
        return Message("assistant", tuple(Text(p) if isinstance(p, str) else p for p in parts))

    async def aclose(self) -> None:
        """There is no connection to close."""


class ScriptedConversation:
    """One address's messages, which go to the `ScriptedModel` as each request."""

    def __init__(self, model: ScriptedModel) -> None:
        self._model = model
        self._messages: list[Message] = []

    def append(self, message: Message, header: str = "") -> None:
        self._messages.append(message)

    async def complete(
        self, system: str, tools: Sequence[ToolSpec], on_text: Callable[[str], None]
    ) -> Message:
        answer = await self._model.answer(self._messages[:])
        if answer.text:
            on_text(answer.text)
        return answer
