"""Shows a model the `structuredContent` of a tool's result, unless the result's text repeats it.

MCP asks a server to repeat that data as JSON text, but the text may be a mere summary. Prose is
never taken for a repeat, since showing a value twice costs less than losing it.
"""

from contextlib import suppress
from typing import Any

from tarry.mcp.rpc import Json
from tarry.messages import json
from tarry.messages.errors import InvalidInputError
from tarry.messages.text import parse_json

_SEE_ABOVE = "[see above]"
# A shorter value may equal a block's text by chance, and costs little to show again.
_LONG_CHARS = 100


def with_structured_text(result: Json) -> Json:
    """Return `result` with one more text block, if its blocks lack some of its structured data."""
    data = result.get("structuredContent")
    if data is None or data == {}:
        return result
    blocks = result.get("content") or []
    if isinstance(blocks, str):
        blocks = [{"type": "text", "text": blocks}]
    elif not isinstance(blocks, list):
        blocks = [blocks]
    readings = [_readings(block) for block in blocks]
    if _is_repeated(data, readings):
        return result
    if known := _known_values(blocks, readings):
        data = _without(data, known)
    return result | {"content": [*blocks, {"type": "text", "text": json.to_text(data)}]}


def _readings(block: Any) -> list[Any]:
    """List the values that a block may stand for: itself, its text, and the JSON in that text."""
    match block:
        case {"type": "text", "text": str(text)} | {"resource": {"text": str(text)}}:
            found = [block, text]
        case _:
            return [block]
    # The JSON may have a heading before it, or a code fence around it.
    spans = [
        text[text.find(opening) : text.rfind(closing) + 1] for opening, closing in ("{}", "[]")
    ]
    for span in (text, *spans):
        with suppress(InvalidInputError):
            found.append(parse_json(span))
            if span is text:
                break
    return found


def _is_repeated(data: Any, readings: list[list[Any]]) -> bool:
    if any(data in each for each in readings):
        return True
    if isinstance(data, list):  # The Python SDK gives each item of a list a block of its own.
        pairs = zip(data, readings, strict=False)
        return 0 < len(data) == len(readings) and all(item in each for item, each in pairs)
    # Before 2026-07-28 the data had to be an object, so servers wrap other values in one.
    if isinstance(data, dict) and len(data) == 1:
        (wrapped,) = data.values()
        return _is_repeated(wrapped, readings)
    return False


def _known_values(blocks: list[Any], readings: list[list[Any]]) -> set[str]:
    """Give, as JSON, the blocks' long values, and the bytes and URIs that are not to be text."""
    texts = (json.to_sorted_text(value) for each in readings for value in each)
    known = {text for text in texts if len(text) >= _LONG_CHARS}
    for block in blocks:
        match block:
            case {"resource": dict(members)} | dict(members):
                values = [members.get(key) for key in ("data", "blob", "uri")]
                known |= {json.to_text(each) for each in values if isinstance(each, str) and each}
    return known


def _without(data: Any, known: set[str]) -> Any:
    """Put a pointer to the blocks in place of each part of `data` that they already have."""
    if json.to_sorted_text(data) in known:
        return _SEE_ABOVE
    if isinstance(data, dict):
        return {key: _without(value, known) for key, value in data.items()}
    return [_without(item, known) for item in data] if isinstance(data, list) else data
