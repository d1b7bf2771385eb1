"""What the turn loop asks of a tool."""

from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from tarry.messages.history import Block, Channel, Text, ToolCall
from tarry.store.operation import Operation


@attrs.frozen
class ToolSpec:
    name: str
    description: str
    schema: dict[str, Any]


@attrs.frozen
class Invocation:
    address: str
    call: ToolCall
    channel: Channel | None  # Where the turn's reply will go.
    hops: int
    approved: bool = False  # A person allowed this very call.


@attrs.frozen
class ToolOutput:
    content: tuple[Block, ...]
    is_error: bool = False
    effects: tuple[Operation[Any], ...] = ()  # Committed together with the result, or not at all.

    @classmethod
    def of(cls, text: str, *effects: Operation[Any]) -> "ToolOutput":
        return cls((Text(text),), effects=effects)

    @classmethod
    def error(cls, text: str) -> "ToolOutput":
        return cls((Text(text),), is_error=True)


@attrs.frozen
class Tool:
    spec: ToolSpec  # Under its own name. The toolbox gives it one that providers take.
    run: Callable[[Invocation], Awaitable[ToolOutput]]  # An exception becomes an error result.
    idempotent: bool = False  # Calling it twice does no more than calling it once.
    atomic: bool = (
        False  # All that it does is in its output's `effects`, so a crash leaves nothing.
    )
    interruptible: bool = True  # False for code on a thread, which a cancelled turn waits out.
    server: str | None = None


# Given the tool that a call names, it returns the tool that is to run, which may wrap that one or
# stand in for it. Every call passes through it, just before the commit that starts the call.
Middleware = Callable[[Tool, Invocation], Tool]
