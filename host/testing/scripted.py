"""A model that says what it is told to."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence

import trio

from tarry.actors.ports import ToolSpec
from tarry.messages.history import Block, Message, Text, ToolCall
from tarry.tools.loops import run_on_callers_loop

_Answer = str | Block | Sequence[str | Block] | Message | BaseException
Step = _Answer | Callable[[list[Message]], _Answer | Awaitable[_Answer]]


def call(name: str, /, **arguments: object) -> ToolCall:
    """A step of a script that calls a tool."""
    return ToolCall("", name, arguments)


class ScriptedModel:
    """A model that answers each request with the next step of its script, and then with `default`.

    A step is a reply's text, a `call(...)`, a list of those, a `Message`, an exception to raise,
    or a plain or async function from the request's messages to any of these. An async one runs
    on the loop of the test.
    """

    name = "scripted"

    def __init__(self, *script: Step, default: Step = "Done.", seconds: float = 0.0) -> None:
        self.script: deque[Step] = deque(script)
        self.default: Step = default
        self.seconds = seconds  # How long each answer takes.
        self.requests: list[list[Message]] = []

    def start(self) -> "ScriptedConversation":
        return ScriptedConversation(self)

    async def answer(self, request: list[Message]) -> Message:
        self.requests.append(request)
        step = self.script.popleft() if self.script else self.default
        await trio.sleep(self.seconds)
        given = step(request) if callable(step) else step
        answer = await run_on_callers_loop(lambda: given) if isinstance(given, Awaitable) else given
        if isinstance(answer, BaseException):
            raise answer
        if isinstance(answer, Message):
            return answer
        parts = [answer] if isinstance(answer, str | Block) else answer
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
