"""A server's content blocks, as a model may see them. No reference is ever fetched."""

from typing import Any

import orjson

from tarry.mcp.log import shorten
from tarry.mcp.rpc import Json, NotSentError, RpcError, ServerError
from tarry.messages.errors import InvalidInputError
from tarry.messages.history import Block, Image, Text
from tarry.plugin import ToolOutput

_LABEL_CHARS = 100


def _stub(kind: str, block: Json) -> Text:
    """Stands in for what is withheld. It leaves out the URI, which may be a credential."""
    labels = [block.get("name"), block.get("mimeType")]
    facts = [shorten(label, _LABEL_CHARS) for label in labels if isinstance(label, str)]
    size = block.get("sizeBytes", block.get("size"))
    if type(size) is int and 0 <= size < 1 << 53:
        facts.append(f"said to be {size} bytes")
    return Text(f"[{kind} not shown{': ' if facts else ''}{', '.join(facts)}]")


def _block(block: Any) -> Block:
    match block:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image" | "audio" | "resource" | "resource_link" as kind, "disposition": _}:
            return _stub(kind, block)
        case {"type": "image", "data": str(data), "mimeType": str(media_type)}:
            return Image(media_type, data)
        case {"type": "resource", "resource": {"text": str(text)}}:
            return Text(text)
        case {"type": "resource", "resource": dict(resource)}:
            return _stub("resource", resource)
        case {"type": "image" | "audio" | "resource" | "resource_link" as kind, "uri": str()}:
            return _stub(kind, block)
        case {"type": "audio", "data": str()}:
            return _stub("audio", block)
    raise InvalidInputError("a content block is not valid text, image, audio or resource")


def content_of(blocks: Any) -> tuple[Block, ...]:
    """Raises `InvalidInputError`. Blank text is dropped, since providers reject it."""
    if isinstance(blocks, str):
        blocks = [{"type": "text", "text": blocks}]
    if not isinstance(blocks, list):
        raise InvalidInputError("content must be a list of blocks")
    return tuple([b for b in map(_block, blocks) if not isinstance(b, Text) or b.text.strip()])


def output_of(result: Json) -> ToolOutput:
    """The tool has run, so a block of an unknown form does not cost the rest of its result."""
    try:
        content = content_of(result.get("content", []))
    except InvalidInputError:
        blocks = result["content"]
        content = tuple(map(_tolerated, blocks if isinstance(blocks, list) else [blocks]))
    if not content:
        structured = result.get("structuredContent")
        content = (Text("(no output)") if structured is None else _as_json(structured),)
    return ToolOutput(content, is_error=result.get("isError") is True)


def failure_of(server: str, error: ServerError) -> ToolOutput:
    if isinstance(error, RpcError):
        return ToolOutput.error(f"The server {server} answered with an error: {error}")
    if isinstance(error, NotSentError):
        return ToolOutput.error(f"The call did not reach the server {server}, as {error}.")
    return ToolOutput.error(
        f"Outcome unknown: the server {server} gave no result, as {error}. "
        "Check whether the call took effect before you make it again."
    )


def _tolerated(block: Any) -> Block:
    try:
        return _block(block)
    except InvalidInputError:
        return _stub("content", block) if isinstance(block, dict) else _as_json(block)


def _as_json(value: object) -> Text:
    return Text(orjson.dumps(value).decode())
