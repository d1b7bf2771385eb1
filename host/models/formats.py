"""What the providers' formats for messages and answers have in common."""

import re

from tarry.messages.errors import InvalidInputError
from tarry.messages.history import ToolCall
from tarry.messages.text import parse_json

GO_ON = "[Go on.]"  # A request must begin and end with a user's message. This fills in for one.
NO_OUTPUT = "[No output.]"  # This fills in for a tool's result that is empty.

_NOT_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")


def joined(pieces: list[str]) -> str:
    """Join the pieces of a streamed text, mending any surrogate pair that the server split."""
    text = "".join(pieces)
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def replayable_name(name: str) -> str:
    """Make a tool's name fit to send back. A model may make up one that its provider rejects."""
    return _NOT_IN_NAME.sub("_", name)[:64] or "_"


def parse_call(name: str, arguments: str, *, cut_off: bool = False) -> ToolCall:
    """Read a tool call. One whose arguments are not whole gets a `problem`, and never runs.

    The call has no id yet, since the host gives it one of its own.
    """
    try:
        parsed = parse_json(arguments) if arguments.strip() or cut_off else {}
    except InvalidInputError as error:
        cause = "were cut off at the output limit" if cut_off else f"are incomplete or bad: {error}"
        return ToolCall(id="", name=name, arguments={}, problem=f"its arguments {cause}")
    if not isinstance(parsed, dict | None):
        problem = "its arguments are not a JSON object"
        return ToolCall(id="", name=name, arguments={}, problem=problem)
    return ToolCall(id="", name=name, arguments=parsed or {})


def require_text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("not text")
    return value


def token_count(value: object) -> int:
    """A number of tokens, or 0 for anything that is not one."""
    return value if type(value) is int and 0 < value < 1 << 40 else 0
