"""Making a background tool of an ordinary one."""

from collections.abc import Callable
from functools import partial

import attrs

from tarry.actors.agent.call import call_safely
from tarry.actors.ports import Background, Invocation, Tool, ToolSpec
from tarry.messages.errors import InvalidInputError


def in_background(tool: Tool, check: Callable[[Invocation], object]) -> Tool:
    return attrs.evolve(tool, background=Background(partial(call_safely, tool.run), check))


def check_required(spec: ToolSpec, invocation: Invocation) -> None:
    """The check for a tool in a worker. Only the worker knows which values its types accept."""
    given = invocation.call.arguments
    if missing := [name for name in spec.schema.get("required", ()) if name not in given]:
        raise InvalidInputError(f"{missing[0]!r} is missing")
