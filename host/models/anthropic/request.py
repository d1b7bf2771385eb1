"""Requests of the Messages API.

The API caches a request up to each *breakpoint*, which is a block marked with `cache_control`.
"""

from collections.abc import Mapping
from typing import Any

from tarry.messages import json
from tarry.messages.history import Block, Document, Image, Message, Text, Thinking, ToolCall
from tarry.messages.profiles import Profile
from tarry.models import formats, profiles
from tarry.models.apis import Settings

_LOOKBACK_BLOCKS = 20  # The API looks this far back from a breakpoint for a cached prefix.
_GO_ON = json.dumps({"role": "user", "content": formats.GO_ON}) + b","


def _breakpoint(profile: Profile, options: Mapping[str, Any]) -> dict[str, Any]:
    """All breakpoints have one lifetime, since a longer one may not follow a shorter."""
    if profiles.NO_CACHE_MARKS in profile.quirks:
        return {}
    return {"cache_control": options.get("cache_control") or {"type": "ephemeral"}}


def fields(settings: Settings) -> dict[str, Any]:
    mark = _breakpoint(settings.profile, settings.options)
    # At the top, the mark is for whichever block is last, so the encoded history need not change.
    request = {"max_tokens": settings.output_tokens or settings.default_output_tokens, **mark}
    if settings.tools:
        request["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in settings.tools
        ]
    if settings.system.strip():  # The cache runs from the tools through the system prompt.
        request["system"] = [{"type": "text", "text": settings.system, **mark}]
    elif settings.tools:
        request["tools"][-1] |= mark
    return {**request, **settings.options, "messages": []}


def _as_content(blocks: list[dict[str, Any]]) -> object:
    """Join blocks that are all text into a string, since some chat templates ignore a list."""
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    return "\n".join(texts) if len(texts) == len(blocks) else blocks


def _with_breakpoint(encoded: bytearray, mark: dict[str, Any]) -> bytes:
    """Encode one message of the history again, with a breakpoint on its last block."""
    message = json.loads(encoded[:-1])
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    message["content"][-1] |= mark
    return json.dumps(message) + b","


class MessagesHistory:
    """Owns one history, encoded as the `messages` of a request, and knows how far it is cached."""

    def __init__(self, model: str, profile: Profile, options: Mapping[str, Any]) -> None:
        self._model = model
        self._mark = _breakpoint(profile, options)
        self._history = bytearray()  # It has the JSON of each message, with a comma after each.
        self._last_role = ""
        self._results: list[dict[str, Any]] = []  # A round's results share one message.
        self._last_message = slice(0, 0)  # These slices are places in `_history`.
        self._last_cached = slice(0, 0)  # This message ended the last request that was answered.
        self._blocks_since_cached = 0

    def append(self, message: Message, header: str) -> None:
        blocks = [encoded for block in message.content if (encoded := self._encode(block))]
        if message.role == "tool":
            result = {
                "type": "tool_result",
                "tool_use_id": message.call_id,
                "content": _as_content(blocks) or formats.NO_OUTPUT,
            }
            self._results.append(result | {"is_error": True} if message.is_error else result)
            return
        self._add_results()
        if message.role == "assistant":
            while blocks and blocks[-1]["type"] not in ("text", "tool_use"):
                blocks.pop()  # The API refuses an answer that ends in thinking.
        elif header and blocks and blocks[0]["type"] == "text":
            blocks[0]["text"] = f"{header}\n{blocks[0]['text']}"
        elif header:
            blocks.insert(0, {"type": "text", "text": header})
        if blocks:
            self._add("assistant" if message.role == "assistant" else "user", blocks)

    def body(self, head: bytes) -> bytes:
        self._add_results()
        history, cached = self._history, self._last_cached
        if self._blocks_since_cached >= _LOOKBACK_BLOCKS and cached.stop and self._mark:
            # The cached prefix ends too far back for the API to find it without a mark.
            marked = _with_breakpoint(history[cached], self._mark)
            history = history[: cached.start] + marked + history[cached.stop :]
        return formats.whole_body(head, history, b"" if self._last_role == "user" else _GO_ON)

    def _encode(self, block: Block) -> dict[str, Any] | None:
        match block:
            case Text(text):
                return {"type": "text", "text": text} if text.strip() else None
            case Image(media_type, data):
                source = {"type": "base64", "media_type": media_type, "data": data}
                return {"type": "image", "source": source}
            case Document(media_type, data, name):
                source = {"type": "base64", "media_type": media_type, "data": data}
                return {"type": "document", "source": source} | ({"title": name} if name else {})
            case Thinking(model, exact):
                return exact if model == self._model and block.is_signed else None
            case ToolCall(call_id, name, arguments):
                name = formats.replayable_name(name)
                return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def _add_results(self) -> None:
        if self._results:
            self._add("user", self._results)
            self._results = []

    def _add(self, role: str, blocks: list[dict[str, Any]]) -> None:
        if role == "assistant" and self._last_role != "user":
            self._add("user", [{"type": "text", "text": formats.GO_ON}])
        if role == "assistant":
            self._last_cached, self._blocks_since_cached = self._last_message, 0
        start = len(self._history)
        self._history += json.dumps({"role": role, "content": _as_content(blocks)}) + b","
        self._last_message, self._last_role = slice(start, len(self._history)), role
        self._blocks_since_cached += len(blocks)
