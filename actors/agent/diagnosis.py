"""Finding what a provider rejects, without knowing its words for it.

Each probe is the rejected request with some entries hidden. Nothing is blamed until a probe that
shows it alone has been rejected too. So neither a passing fault nor a limit on the request's size
costs an innocent entry its place.
"""

import re
from collections.abc import Callable, Container, Sequence
from typing import Literal

import attrs

from tarry.actors.agent.context import prompt
from tarry.actors.agent.context.prompt import PromptEntry
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.model_caller import ModelCaller, ModelRequest
from tarry.actors.agent.window import ContextWindow, start_conversation
from tarry.actors.ports import ModelError, ToolSpec
from tarry.messages.history import Image, Message, Text, Thinking

_ABOUT_THINKING = re.compile("signature|thinking|reasoning", re.IGNORECASE)
_GREETING = PromptEntry(0, Message("user", (Text("Answer with the word OK."),)), "", 20)


@attrs.frozen
class RejectionCause:
    """What a rejection was about."""

    # "size" blames the history as a whole, "tools" the built-in tools, and "setup" something that
    # is no part of the history. "nothing" means that the same request has since been accepted.
    cause: Literal["thinking", "image", "entry", "size", "tools", "setup", "nothing"]
    seq: int = 0


def _has(entry: PromptEntry, kind: type) -> bool:
    return any(type(block) is kind for block in entry.message.content)


def _masked(entry: PromptEntry) -> PromptEntry:
    return PromptEntry(entry.seq, prompt.masked(entry.seq, entry.message), "", prompt.MARKER_TOKENS)


def _imageless(entry: PromptEntry) -> PromptEntry:
    return attrs.evolve(entry, message=prompt.without_images(entry.message))


def _paired(entries: list[PromptEntry]) -> list[PromptEntry]:
    calls = {call.id for entry in entries for call in entry.message.calls}
    return [
        attrs.evolve(entry, message=prompt.unpaired(entry.message))
        if entry.message.role == "tool" and entry.message.call_id not in calls
        else entry
        for entry in entries
    ]


class Diagnosis:
    """Sends the probes for one rejected request."""

    def __init__(self, agent: AgentDefinition, context: ContextWindow, caller: ModelCaller) -> None:
        self._agent = agent
        self._context = context
        self._caller = caller
        # Hiding an entry would break the signatures after it, so probes go without thinking.
        self._entries = [
            attrs.evolve(entry, message=prompt.without_thinking(entry.message))
            for entry in context.entries
        ]

    async def run(self, rejection: ModelError) -> RejectionCause:
        entries, tools = self._entries, self._context.tools
        has_thinking = any(_has(entry, Thinking) for entry in self._context.entries)
        if has_thinking and _ABOUT_THINKING.search(str(rejection)):
            return RejectionCause("thinking")
        if not await self.takes_a_greeting():
            if (
                not tools
                or self._agent.toolbox.has_own_tools
                or not await self._takes([_GREETING], ())
            ):
                return RejectionCause("setup")
            return RejectionCause("nothing" if await self.takes_a_greeting() else "tools")
        if await self._takes(entries, tools):
            return RejectionCause("thinking" if has_thinking else "nothing")
        pictures = [entry.seq for entry in entries if _has(entry, Image)]
        if seq := await self._isolate(pictures, _imageless):
            return RejectionCause("image", seq)
        if seq := await self._isolate([entry.seq for entry in entries], _masked):
            return RejectionCause("entry", seq)
        return RejectionCause("nothing" if await self._takes(entries, tools) else "size")

    async def takes_a_greeting(self) -> bool:
        return await self._takes([_GREETING], self._context.tools)

    async def _isolate(
        self, suspects: list[int], hide: Callable[[PromptEntry], PromptEntry]
    ) -> int | None:
        """The first suspect that makes the request fail when it is shown."""

        async def takes_without(hidden: Container[int]) -> bool:
            entries = [hide(entry) if entry.seq in hidden else entry for entry in self._entries]
            return await self._takes(_paired(entries), self._context.tools)

        # What came before the last answer has been taken once, so the search begins after it.
        answers = [entry.seq for entry in self._entries if entry.message.role == "assistant"]
        last_answer = max(answers, default=0)
        good, bad = sum(seq < last_answer for seq in suspects), len(suspects)
        while good == bad or not await takes_without(set(suspects[good:])):
            if not good:
                return None
            good, bad = 0, good
        while bad - good > 1:
            middle = (good + bad) // 2
            if await takes_without(set(suspects[middle:])):
                good = middle
            else:
                bad = middle
        # A result is shown with its call, as a provider may reject it only in that form.
        suspect = suspects[good]
        call = max((seq for seq in answers if seq < suspect), default=0)
        is_result = any(s.seq == suspect and s.message.role == "tool" for s in self._entries)
        alone = {suspect, call} if is_result else {suspect}
        return None if await takes_without({*suspects} - alone) else suspect

    async def _takes(self, entries: Sequence[PromptEntry], tools: Sequence[ToolSpec]) -> bool:
        agent = self._agent
        tokens = agent.budget.fixed_tokens + sum(entry.tokens for entry in entries)
        request = ModelRequest(
            "probe", agent.system, tools, lambda m: start_conversation(m, entries), tokens
        )
        try:
            await self._caller.ask_aside(request)
        except ModelError:
            return False
        return True
