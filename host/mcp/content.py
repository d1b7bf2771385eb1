"""Turns a server's content blocks into blocks for a model. The host never fetches a URI in them."""

from contextlib import suppress
from typing import Any

from tarry.mcp.log import shorten
from tarry.mcp.rpc import Json, NotSentError, RpcError, ServerError
from tarry.messages import documents, json
from tarry.messages.errors import InvalidInputError
from tarry.messages.history import Block, Document, Image, Text, check_content
from tarry.plugin import ToolOutput

_LABEL_CHARS = 100


def _placeholder(kind: str, block: Json) -> Text:
    """Describe a block that the model is not shown. Its URI may be a credential, and is omitted."""
    labels = [block.get("name"), block.get("mimeType")]
    facts = [shorten(label, _LABEL_CHARS) for label in labels if isinstance(label, str)]
    size = block.get("sizeBytes", block.get("size"))
    if type(size) is int and 0 <= size < 1 << 53:
        facts.append(f"said to be {size} bytes")
    return Text(f"[{kind} not shown{': ' if facts else ''}{', '.join(facts)}]")


def _document(media_type: Any, data: Any, name: Any) -> Document:
    document = Document(media_type, data, name)
    check_content([document])
    return document


def _read_resource(resource: Json) -> Block:
    """An embedded PDF or text file is a document. Any other resource is only described."""
    with suppress(InvalidInputError):
        media_type = resource.get("mimeType") or "application/octet-stream"
        document = _document(media_type, resource.get("blob"), resource.get("name"))
        if documents.is_pdf(document.decode()) or documents.text_of(document):
            return document
    return _placeholder("resource", resource)


def _read_block(block: Any) -> Block:
    match block:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image" | "audio" | "resource" | "resource_link" as kind, "disposition": _}:
            return _placeholder(kind, block)
        case {"type": "document", "disposition": _}:
            return _placeholder("document", block)
        case {"type": "document", "data": data}:
            return _document(block.get("mediaType", block.get("mimeType")), data, block.get("name"))
        case {"type": "image", "data": str(data), "mimeType": str(media_type)}:
            return Image(media_type, data)
        case {"type": "resource", "resource": {"text": str(text)}}:
            return Text(text)
        case {"type": "resource", "resource": dict(resource)}:
            return _read_resource(resource)
        case {"type": "image" | "audio" | "resource" | "resource_link" as kind, "uri": str()}:
            return _placeholder(kind, block)
        case {"type": "audio", "data": str()}:
            return _placeholder("audio", block)
    raise InvalidInputError("a content block is not valid text, image, document, audio or resource")


def content_of(blocks: Any) -> tuple[Block, ...]:
    """Read a list of blocks, or a string, and raise `InvalidInputError` for anything else.

    Blank text is dropped, since providers reject it.
    """
    if isinstance(blocks, str):
        blocks = [{"type": "text", "text": blocks}]
    if not isinstance(blocks, list):
        raise InvalidInputError("content must be a list of blocks")
    read = map(_read_block, blocks)
    return tuple([block for block in read if not isinstance(block, Text) or block.text.strip()])


def output_of(result: Json) -> ToolOutput:
    """Read a tool's result. The tool has run, so one bad block must not lose the other blocks."""
    try:
        content = content_of(result.get("content", []))
    except InvalidInputError:
        blocks = result["content"]
        content = tuple(map(_read_any_block, blocks if isinstance(blocks, list) else [blocks]))
    if not content:
        structured = result.get("structuredContent")
        content = (Text("(no output)") if structured is None else _as_json(structured),)
    return ToolOutput(content, is_error=result.get("isError") is True)


def failure_of(server: str, error: ServerError) -> ToolOutput:
    """Tell the model why a call has no result, and whether the tool may have run all the same."""
    if isinstance(error, RpcError):
        return ToolOutput.error(f"The server {server} answered with an error: {error}")
    if isinstance(error, NotSentError):
        return ToolOutput.error(f"The call did not reach the server {server}, as {error}.")
    return ToolOutput.error(
        f"Outcome unknown: the server {server} gave no result, as {error}. "
        "Check whether the call took effect before you make it again."
    )


def _read_any_block(block: Any) -> Block:
    try:
        return _read_block(block)
    except InvalidInputError:
        return _placeholder("content", block) if isinstance(block, dict) else _as_json(block)


def _as_json(value: object) -> Text:
    return Text(json.to_text(value))
