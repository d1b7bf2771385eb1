"""Anthropic's Messages API."""

import json
from collections.abc import Sequence
from typing import Any

import attrs
import orjson

from tarry.actors.ports import ModelError, Progress, ToolSpec
from tarry.messages.history import Block, Image, Message, Text, Thinking, ToolCall, Usage
from tarry.models import wire
from tarry.models.http import HttpModel

_CACHED = {"cache_control": {"type": "ephemeral"}}
_LOOKBACK_BLOCKS = 20  # How far back from a breakpoint the API looks for a cached prefix.
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_DELTA_KEYS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class AnthropicModel(HttpModel):
    quirks = ("cache_control",)  # Not every server takes the request's own breakpoint.

    def start(self) -> "AnthropicConversation":
        return AnthropicConversation(self)

    def _url(self) -> str:
        has_version = self.endpoint.base_url.partition("?")[0].rstrip("/").endswith("/v1")
        return self.endpoint.url("/messages" if has_version else "/v1/messages")

    def _headers(self) -> dict[str, str]:
        key = self.endpoint.api_key
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def _settings(self, system: str, tools: Sequence[ToolSpec]) -> dict[str, Any]:
        settings: dict[str, Any] = {"max_tokens": self._config.output_tokens}
        if "cache_control" not in self.refuses:
            settings |= _CACHED  # It stands for a breakpoint on the last block, and moves no byte.
        if tools:
            settings["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in tools
            ]
        if system.strip():  # The cache runs from the tools through the system prompt.
            settings["system"] = [{"type": "text", "text": system, **_CACHED}]
        elif tools:
            settings["tools"][-1] |= _CACHED
        return settings


def _plain(blocks: list[dict[str, Any]]) -> object:
    """Mere text goes as a string. Some chat templates show a model nothing of a list."""
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    return "\n".join(texts) if len(texts) == len(blocks) else blocks


def _with_breakpoint(encoded: memoryview) -> bytes:
    message = orjson.loads(encoded[:-1])
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    message["content"][-1] |= _CACHED
    return orjson.dumps(message) + b","


class AnthropicConversation:
    def __init__(self, model: AnthropicModel) -> None:
        self._model = model
        self._history = bytearray()  # Each message, with a comma after it.
        self._role = ""
        self._results: list[dict[str, Any]] = []  # A round's results share one message.
        self._last = slice(0, 0)  # Where the last message is,
        self._cached = slice(0, 0)  # and the one that ended the last answered request,
        self._blocks = 0  # and how many blocks have followed that.

    def append(self, message: Message, header: str = "") -> None:
        blocks = [encoded for block in message.content if (encoded := self._encode(block))]
        if message.role == "tool":
            result = {
                "type": "tool_result",
                "tool_use_id": message.call_id,
                "content": _plain(blocks) or wire.NO_OUTPUT,
            }
            self._results.append(result | {"is_error": True} if message.is_error else result)
            return
        self._end_round()
        if message.role == "assistant":
            while blocks and blocks[-1]["type"] not in ("text", "tool_use"):
                blocks.pop()
        elif header and blocks and blocks[0]["type"] == "text":
            blocks[0]["text"] = f"{header}\n{blocks[0]['text']}"
        elif header:
            blocks.insert(0, {"type": "text", "text": header})
        if blocks:
            self._add("assistant" if message.role == "assistant" else "user", blocks)

    async def complete(self, system: str, tools: Sequence[ToolSpec], progress: Progress) -> Message:
        model = self._model
        self._end_round()
        if self._role != "user":
            self._add("user", [{"type": "text", "text": wire.GO_ON}])

        def body() -> bytes:
            cached, head = self._cached, model.head(system, tools)
            with memoryview(self._history) as history:
                if self._blocks < _LOOKBACK_BLOCKS or not cached.stop:
                    return b"".join((head, history[:-1], b"]}"))
                before, after = history[: cached.start], history[cached.stop : -1]
                return b"".join((head, before, _with_breakpoint(history[cached]), after, b"]}"))

        return await model.stream(body, _Assembler(model.name, progress), progress)

    def _encode(self, block: Block) -> dict[str, Any] | None:
        match block:
            case Text(text):
                return {"type": "text", "text": text} if text.strip() else None
            case Image(media_type, data):
                source = {"type": "base64", "media_type": media_type, "data": data}
                return {"type": "image", "source": source}
            case Thinking(model, exact):
                return exact if model == self._model.name else None
            case ToolCall(call_id, name, arguments):
                name = wire.replayable_name(name)
                return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def _end_round(self) -> None:
        if self._results:
            self._add("user", self._results)
            self._results = []

    def _add(self, role: str, blocks: list[dict[str, Any]]) -> None:
        if role == "assistant" and self._role != "user":
            self._add("user", [{"type": "text", "text": wire.GO_ON}])
        if role == "assistant":
            self._cached, self._blocks = self._last, 0
        start = len(self._history)
        self._history += orjson.dumps({"role": role, "content": _plain(blocks)}) + b","
        self._last, self._role = slice(start, len(self._history)), role
        self._blocks += len(blocks)


@attrs.define
class _Part:
    start: dict[str, Any]
    pieces: dict[str, list[str]] = attrs.Factory(dict)

    def whole(self, key: str) -> str:
        return wire.joined([str(self.start.get(key) or ""), *self.pieces.get(key, ())])


class _Assembler:
    def __init__(self, model: str, progress: Progress) -> None:
        self.ended = False
        self._model = model
        self._progress = progress
        self._parts: dict[int, _Part] = {}
        self._counts: dict[str, int] = {}
        self._stop: str | None = None

    def feed(self, event: Any) -> None:
        match event["type"] if event is not None else "message_stop":
            case "content_block_delta":
                self._extend(self._parts[event["index"]], event["delta"])
            case "content_block_start":
                self._parts[event["index"]] = _Part(dict(event["content_block"]))
                self._progress.characters += 1
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._stop = event["delta"].get("stop_reason") or self._stop
                self._count(event.get("usage"))
            case "message_stop":
                self.ended = True
            case "message":
                self._parts = dict(enumerate(_Part(dict(block)) for block in event["content"]))
                self._stop = event.get("stop_reason")
                self._count(event.get("usage"))
            case "error":
                raise wire.stream_error(event)

    def answer(self) -> Message:
        if not self.ended and not self._stop:
            raise ModelError("transient", "the stream ended before the answer did")
        parts = list(self._parts.values())
        blocks = [block for part in parts if (block := self._block(part, part is parts[-1]))]
        message = Message("assistant", tuple(blocks), usage=self._progress.usage)
        if self._stop == "refusal" and (message.calls or not message.text):
            raise ModelError("rejected", "the model refused to answer")
        return message

    def _extend(self, part: _Part, delta: dict[str, Any]) -> None:
        key = _DELTA_KEYS.get(delta["type"])
        if key and (piece := delta[key]):
            part.pieces.setdefault(key, []).append(wire.text_of(piece))
            if key == "text":
                self._progress(piece)
            else:
                self._progress.characters += len(piece)

    def _count(self, usage: dict[str, Any] | None) -> None:
        """Each report is a running total. `input_tokens` leaves the cached ones out."""
        counts = self._counts
        counts |= {key: n for key, n in (usage or {}).items() if wire.count(n)}
        if counts:
            read = counts.get("cache_read_input_tokens", 0)
            written = counts.get("cache_creation_input_tokens", 0)
            total = counts.get("input_tokens", 0) + read + written
            self._progress.usage = Usage(total, counts.get("output_tokens", 0), read, written)

    def _block(self, part: _Part, is_last: bool) -> Block | None:
        match part.start.get("type"):
            case "text" if (text := part.whole("text")).strip():
                return Text(text)
            case "thinking" if signature := part.whole("signature"):
                exact = part.start | {"thinking": part.whole("thinking"), "signature": signature}
                return Thinking(self._model, exact)
            case "redacted_thinking":
                return Thinking(self._model, part.start)
            case "tool_use" if (name := part.whole("name")).strip():
                given = part.start.get("input")
                arguments = part.whole("partial_json") or (json.dumps(given) if given else "")
                return wire.parse_call(name, arguments, cut_off=is_last and self._stop in _CUT_OFF)
        return None
