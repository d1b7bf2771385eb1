"""Binding a tool's arguments without a host."""

from tarry.actors.ports import Invocation
from tarry.messages.history import ToolCall
from tarry.tools.functions import inspect_function


def bound(tool, /, **arguments):
    """The call that a host would make for these arguments."""
    invocation = Invocation("a", ToolCall("1", "tool", arguments), channel=None, hops=0)
    return inspect_function(tool).bind(invocation)
