"""Finding what a provider rejects, without knowing its words for it.

Each probe is the rejected request with some entries hidden. Nothing is blamed until a probe that
shows it alone has been rejected too. So neither a passing fault nor a limit on the request's size
costs an innocent entry its place.
"""

import re
from collections.abc import Awaitable, Callable, Container, Sequence
from typing import Literal

import attrs

from tarry.actors.agent.context import masks, prompt
from tarry.actors.agent.context.prompt import PromptEntry
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.model_caller import ModelCaller, ModelRequest
from tarry.actors.agent.profile import key_of
from tarry.actors.agent.window import ContextWindow, start_conversation
from tarry.actors.ports import ModelError, ToolSpec
from tarry.messages.history import Document, Image, Message, Text, Thinking
from tarry.messages.profiles import ABOUT_REASONING, Profile

_TOOL_INDEX = re.compile(r"tools[.\[](\d{1,4})")
_PLAIN_TOOL = ToolSpec("wait", "Do nothing.", {"type": "object", "properties": {}})
GREETING = PromptEntry(0, Message("user", (Text("Answer with the word OK."),)), "", 20)


@attrs.frozen
class RejectionCause:
    """What a rejection was about."""

    # "size" blames the history as a whole, "built_in" the built-in tools, and "setup" something
    # that is no part of the history. "nothing" means that the request has since been accepted.
    # "tool" blames one tool, or their number, and comes with a `lesson`.
    cause: Literal["thinking", "image", "entry", "size", "tool", "built_in", "setup", "nothing"]
    seq: int = 0
    lesson: Profile = attrs.Factory(Profile)


def _has(entry: PromptEntry, *kinds: type) -> bool:
    return any(type(block) in kinds for block in entry.message.content)


async def blame_tools(
    tools: Sequence[ToolSpec],
    rejection: ModelError,
    takes: Callable[[Sequence[ToolSpec]], Awaitable[bool]],
) -> Profile | None:
    """Find a tool that a server rejects, or the most that it takes. None if it takes no tool.

    `takes` sends a small request with some tools. With all of them, it has been rejected.
    """
    if not await takes([_PLAIN_TOOL]):
        return None
    named = _TOOL_INDEX.search(str(rejection))
    for tool in tools[int(named[1]) :][:1] if named else ():
        if not await takes([tool]):
            return Profile(rejected_tools=frozenset({key_of(tool)}))
    good, bad = 0, len(tools)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if await takes(tools[:middle]) else (good, middle)
    if not await takes([tools[good]]):
        return Profile(rejected_tools=frozenset({key_of(tools[good])}))
    return Profile(most_tools=good) if good and not await takes(tools[:bad]) else Profile()


class Diagnosis:
    """Sends the probes for one rejected request."""

    def __init__(self, agent: AgentDefinition, context: ContextWindow, caller: ModelCaller) -> None:
        self._agent = agent
        self._caller = caller
        self._tools = caller.route.profile.tools_taken(context.tools)
        shown = context.shown_to(caller.route.model.name)
        self._has_thinking = any(_has(entry, Thinking) for entry in shown)
        # Hiding an entry would break the signatures after it, so probes go without thinking.
        self._entries = [
            attrs.evolve(entry, message=prompt.without_thinking(entry.message)) for entry in shown
        ]

    async def run(self, rejection: ModelError) -> RejectionCause:
        entries, tools = self._entries, self._tools
        if self._has_thinking and ABOUT_REASONING.search(str(rejection)):
            return RejectionCause("thinking")
        if not await self.takes_a_greeting():
            return await self._blame_setup(rejection)
        if await self._takes(entries, tools):
            return RejectionCause("thinking" if self._has_thinking else "nothing")
        pictures = [entry.seq for entry in entries if _has(entry, Image, Document)]
        if seq := await self._isolate(pictures, only_attachments=True):
            return RejectionCause("image", seq)
        if seq := await self._isolate([entry.seq for entry in entries]):
            return RejectionCause("entry", seq)
        return RejectionCause("nothing" if await self._takes(entries, tools) else "size")

    async def find_refused_entry(self, through: int) -> int | None:
        """An entry of an earlier turn for which the model refuses to answer later ones."""
        return await self._isolate([entry.seq for entry in self._entries if entry.seq <= through])

    async def _blame_setup(self, rejection: ModelError) -> RejectionCause:
        """Even the smallest request is rejected, so the history is not at fault."""
        if not self._tools:
            return RejectionCause("setup")
        lesson = await blame_tools(self._tools, rejection, lambda it: self._takes([GREETING], it))
        if lesson is not None:
            return RejectionCause("nothing" if lesson == Profile() else "tool", lesson=lesson)
        if self._agent.toolbox.has_own_tools or not await self._takes([GREETING], ()):
            return RejectionCause("setup")
        return RejectionCause("nothing" if await self.takes_a_greeting() else "built_in")

    async def takes_a_greeting(self) -> bool:
        return await self._takes([GREETING], self._tools)

    async def _isolate(self, suspects: list[int], *, only_attachments: bool = False) -> int | None:
        """The first suspect that makes the request fail when it is shown."""

        async def takes_without(hidden: Container[int]) -> bool:
            masked, imageless = ((), hidden) if only_attachments else (hidden, ())
            return await self._takes(masks.hidden(self._entries, masked, imageless), self._tools)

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
