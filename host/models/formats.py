"""What the providers' formats for messages and answers have in common."""

import re
from collections.abc import Mapping
from typing import Any

from tarry.messages.errors import InvalidInputError
from tarry.messages.history import Document, Image, Message, ToolCall, Usage
from tarry.messages.text import parse_json

GO_ON = "[Go on.]"  # A request must begin and end with a user's message. This fills in for one.
NO_OUTPUT = "[No output.]"  # This fills in for a tool's result that is empty.

MOST_BLOCKS = 1_024  # An answer with more blocks or calls than this is taken for a broken one.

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


def data_url(block: Image | Document) -> str:
    return f"data:{block.media_type};base64,{block.data}"


def file_name(document: Document) -> str:
    """OpenAI tells a file's type by the end of its name."""
    name = document.name or "document"
    return name if name.lower().endswith(".pdf") else f"{name}.pdf"


def result_text(message: Message, text: str) -> str:
    """A tool's result, for an API that has no field to say that it is an error."""
    text = text if text.strip() else NO_OUTPUT
    return f"Error: {text}" if message.is_error else text


def whole_body(head: bytes, history: bytearray, tail: bytes = b"") -> bytes:
    """Join a request. Each item of `history` and of `tail` has a comma after it."""
    if tail:
        return b"".join((head, history, tail[:-1], b"]}"))
    with memoryview(history) as view:
        return b"".join((head, view[:-1], b"]}"))


def openai_usage(counts: Mapping[str, Any], names: tuple[str, str], service_tier: object) -> Usage:
    """Read the usage of either of OpenAI's APIs. `names` are its words for input and output.

    Gemini and xAI leave reasoning out of the output's count, and bill it all the same. It then
    shows in the total, or as more reasoning than there is output.
    """
    asked, answered = (token_count(counts.get(f"{name}_tokens")) for name in names)
    of_input, of_output = (counts.get(f"{name}_tokens_details") or {} for name in names)
    reasoning = token_count(of_output.get("reasoning_tokens"))
    return Usage(
        input_tokens=asked,
        output_tokens=max(
            answered + reasoning if reasoning > answered else answered,
            token_count(counts.get("total_tokens")) - asked if asked else 0,
        ),
        cache_read_tokens=token_count(
            of_input.get("cached_tokens") or counts.get("prompt_cache_hit_tokens")
        ),
        cache_write_tokens=token_count(of_input.get("cache_write_tokens")),
        service_tier=special_price(service_tier),
    )


def special_price(name: object) -> str | None:
    """The name of a service tier or a speed, unless it is the usual one."""
    is_name = isinstance(name, str) and name.isascii() and len(name) < 32
    return str(name) if is_name and name not in ("default", "standard", "auto", "") else None
