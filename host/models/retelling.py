"""Other ways to tell a model of what its server will not take as it is."""

from collections.abc import Sequence

import attrs

from tarry.actors.agent.context.lookalikes import mark
from tarry.messages import json
from tarry.messages.history import Block, Document, Image, Message, Text, Thinking
from tarry.models import profiles


def with_markers(message: Message, quirks: frozenset[str]) -> Message:
    """The message, with a marker in place of each attachment that the server cannot read."""

    def shown(block: Block) -> Block:
        if type(block) is Image and profiles.NO_IMAGES in quirks:
            return Text("[An image is not shown: this model takes none.]")
        if type(block) is Document and profiles.NO_DOCUMENTS in quirks:
            name = f" named {mark(json.to_text(block.name))}" if block.name else ""
            return Text(f"[A PDF document{name} is not shown: this model takes none.]")
        return block

    return attrs.evolve(message, content=tuple(map(shown, message.content)))


def with_calls_as_text(messages: Sequence[Message], model: str) -> list[Message]:
    """The messages, with each call of the open turn that lacks the model's reasoning as text."""
    start = max((index for index, each in enumerate(messages) if each.ending), default=0)
    retold, calls = list(messages[:start]), {}
    for message in messages[start:]:
        has_reasoning = any(type(it) is Thinking and it.model == model for it in message.content)
        if message.calls and not has_reasoning:
            calls = {call.id: call for call in message.calls}
            message = Message("assistant", (Text(message.text),))
        elif call := calls.get(message.call_id or ""):
            outcome = "It failed:" if message.is_error else "Its result:"
            arguments = mark(json.to_text(call.arguments))
            told = Text(f"[The tool {mark(call.name)} was called with {arguments}. {outcome}]")
            message = Message("user", (told, *message.content))
        retold.append(message)
    return retold
