"""A history as OpenAI-style messages, which can be imported again, or as Markdown."""

import re
from collections.abc import Iterator
from typing import Any

from tarry.messages import json, limits
from tarry.messages.codec import iso_time
from tarry.messages.history import Block, Document, Entry, Image, Text, ToolCall, View
from tarry.messages.text import printable
from tarry.messages.transfer import Export, Format
from tarry.store import reads
from tarry.store.address import find_address
from tarry.store.database import Database

_BACKTICKS = re.compile("`+")
_LINE_BREAKS = re.compile(r"[\n\r]")


def read_page(db: Database, address: str, format: Format, after: int) -> Export:
    """The pages of one format, joined in order, are the whole export."""
    found = find_address(db, address)
    view = found.pending.view if found else View()
    entries = reads.history(db, address, after, limit=limits.HISTORY_PAGE)
    has_more = found and entries and entries[-1].seq < found.head
    following = entries[-1].seq if has_more else None
    if format == "json":
        return Export(messages=[_as_message(entry, view) for entry in entries], next=following)
    title = "" if after else f"# {_code(address)}\n"
    sections = (f"\n{part}\n" for entry in entries for part in _as_markdown(entry, view))
    return Export(markdown=title + "".join(sections), next=following)


def _as_message(entry: Entry, view: View) -> dict[str, Any]:
    """A model's reasoning is left out, since it holds only for the request that led to it."""
    message = entry.message
    is_hosts = message.role in ("notice", "summary")
    parts = [part for block in message.content if (part := _as_part(block))]
    is_one_text = len(parts) == 1 and parts[0]["type"] == "text"
    nothing = None if message.calls else ""
    optional = {
        "name": message.sender,
        "tool_calls": list(map(_as_call, message.calls)),
        "tool_call_id": message.call_id,
        "seq": entry.seq,
        "at": iso_time(entry.at),
        "kind": is_hosts and message.role,
        "writeId": entry.write_id,
        "source": entry.write_id and message.source,
        "origins": list(dict.fromkeys(message.all_origins)),
        "isError": message.is_error,
        "ending": message.ending,
        "hidden": view.hides(entry),
        "mayQuoteHidden": message.role == "tool" and view.may_quote_hidden(entry.seq),
        "beforeReset": entry.seq <= view.reset,
    }
    return {
        "role": "system" if is_hosts else message.role,
        "content": parts[0]["text"] if is_one_text else parts or nothing,
        **{key: value for key, value in optional.items() if value},
    }


def _as_part(block: Block) -> dict[str, Any] | None:
    match block:
        case Text(text):
            return {"type": "text", "text": text}
        case Image(media_type, data):
            return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}
        case Document(media_type, data, name):
            file = {"file_data": f"data:{media_type};base64,{data}"}
            return {"type": "file", "file": file | {"filename": name} if name else file}
    return None


def _as_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": function}


def _as_markdown(entry: Entry, view: View) -> Iterator[str]:
    """All that a sender, a tool or a model has chosen is set as code, so it cannot be markup."""
    message = entry.message
    facts = [f"## {entry.seq}. {message.role}", iso_time(entry.at)]
    if entry.write_id:
        facts.append(f"via {_code(message.source)}")
    if message.sender:
        facts.append(f"from {_code(message.sender)}")
    if message.is_error:
        facts.append("error")
    if view.hides(entry):
        facts.append("**hidden**")
    if entry.seq <= view.reset:
        facts.append("before a reset")
    yield ", ".join(facts)
    for block in message.content:
        match block:
            case Text(text):
                yield _fenced(text)
            case ToolCall(name=name, arguments=arguments):
                yield f"Calls {_code(name)} with:"
                yield _fenced(json.dumps(arguments).decode())
            case Image(media_type):
                yield f"An image of the type {_code(media_type)}."
            case Document(media_type, name=file_name):
                named = f", named {_code(file_name)}" if file_name else ""
                yield f"A document of the type {_code(media_type)}{named}."


def _fence(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, _BACKTICKS.findall(text)), default=0))


def _fenced(text: str) -> str:
    fence = _fence(text, least=3)
    return f"{fence}text\n{printable(text)}\n{fence}"


def _code(text: str) -> str:
    line = printable(_LINE_BREAKS.sub(" ", text))
    fence = _fence(line, least=1)
    return f"{fence} {line} {fence}" if "`" in line else f"{fence}{line}{fence}"
