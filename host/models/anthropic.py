"""Anthropic's Messages API.

The API caches a request up to each *breakpoint*, which is a block marked with `cache_control`.
"""

from collections.abc import Sequence
from typing import Any

import attrs

from tarry.actors.ports import ModelError, Progress, ToolSpec
from tarry.messages import json
from tarry.messages.history import Block, Document, Image, Message, Text, Thinking, ToolCall, Usage
from tarry.models import failures, formats
from tarry.models.http import HttpModel

_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_LOOKBACK_BLOCKS = 20  # The API looks this far back from a breakpoint for a cached prefix.
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_DELTA_KEYS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class AnthropicModel(HttpModel):
    """A model behind the Messages API."""

    quirks = ("cache_control",)  # Not every server takes this key at the top of a request.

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
        if "cache_control" not in self.quirks_seen:
            # Here it marks whichever block is last, so the encoded history need not change.
            settings |= _BREAKPOINT
        if tools:
            settings["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in tools
            ]
        if system.strip():  # The cache runs from the tools through the system prompt.
            settings["system"] = [{"type": "text", "text": system, **_BREAKPOINT}]
        elif tools:
            settings["tools"][-1] |= _BREAKPOINT
        return settings


def _as_content(blocks: list[dict[str, Any]]) -> object:
    """Join blocks that are all text into a string, since some chat templates ignore a list."""
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    return "\n".join(texts) if len(texts) == len(blocks) else blocks


def _with_breakpoint(encoded: memoryview) -> bytes:
    """Encode one message of the history again, with a breakpoint on its last block."""
    message = json.loads(encoded[:-1])
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    message["content"][-1] |= _BREAKPOINT
    return json.dumps(message) + b","


class AnthropicConversation:
    """Owns one history, encoded as the `messages` of a request, and knows how far it is cached."""

    def __init__(self, model: AnthropicModel) -> None:
        self._model = model
        self._history = bytearray()  # It has the JSON of each message, with a comma after each.
        self._last_role = ""
        self._results: list[dict[str, Any]] = []  # A round's results share one message.
        self._last_message = slice(0, 0)  # These slices are places in `_history`.
        self._last_cached = slice(0, 0)  # This message ended the last request that was answered.
        self._blocks_since_cached = 0

    def append(self, message: Message, header: str = "") -> None:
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

    async def complete(self, system: str, tools: Sequence[ToolSpec], progress: Progress) -> Message:
        model = self._model
        self._add_results()
        if self._last_role != "user":
            self._add("user", [{"type": "text", "text": formats.GO_ON}])

        def build_body() -> bytes:
            cached, head = self._last_cached, model.request_head(system, tools)
            with memoryview(self._history) as history:
                if self._blocks_since_cached < _LOOKBACK_BLOCKS or not cached.stop:
                    return b"".join((head, history[:-1], b"]}"))
                # The cached prefix ends too far back for the API to find it without a mark.
                before, after = history[: cached.start], history[cached.stop : -1]
                return b"".join((head, before, _with_breakpoint(history[cached]), after, b"]}"))

        return await model.stream(build_body, _MessagesAssembler(model.name, progress), progress)

    def _encode(self, block: Block) -> dict[str, Any] | None:
        match block:
            case Text(text):
                return {"type": "text", "text": text} if text.strip() else None
            case Image(media_type, data):
                source = {"type": "base64", "media_type": media_type, "data": data}
                return {"type": "image", "source": source}
            case Document(media_type, data):
                source = {"type": "base64", "media_type": media_type, "data": data}
                return {"type": "document", "source": source}
            case Thinking(model, exact):
                return exact if model == self._model.name else None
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


@attrs.define
class _PartialBlock:
    """One content block: the event that started it, and the pieces that have followed."""

    start: dict[str, Any]
    pieces: dict[str, list[str]] = attrs.Factory(dict)

    def whole(self, key: str) -> str:
        return formats.joined([str(self.start.get(key) or ""), *self.pieces.get(key, ())])


class _MessagesAssembler:
    """Owns the pieces of one answer while they stream in as events of the Messages API."""

    def __init__(self, model: str, progress: Progress) -> None:
        self.ended = False
        self._model = model
        self._progress = progress
        self._parts: dict[int, _PartialBlock] = {}
        self._counts: dict[str, int] = {}
        self._stop_reason: str | None = None

    def feed(self, event: Any) -> None:
        match event["type"] if event is not None else "message_stop":
            case "content_block_delta":
                self._extend(self._parts[event["index"]], event["delta"])
            case "content_block_start":
                self._parts[event["index"]] = _PartialBlock(dict(event["content_block"]))
                self._progress.characters += 1
            case "message_start":
                self._note_usage(event["message"].get("usage"))
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._note_usage(event.get("usage"))
            case "message_stop":
                self.ended = True
            case "message":
                parts = [_PartialBlock(dict(block)) for block in event["content"]]
                self._parts = dict(enumerate(parts))
                self._stop_reason = event.get("stop_reason")
                self._note_usage(event.get("usage"))
            case "error":
                raise failures.stream_error(event)

    def answer(self) -> Message:
        if not self.ended and not self._stop_reason:
            raise ModelError("transient", "the stream ended before the answer did")
        parts = list(self._parts.values())
        blocks = filter(None, [self._block(part, is_last=part is parts[-1]) for part in parts])
        message = Message("assistant", tuple(blocks), usage=self._progress.usage)
        if self._stop_reason == "refusal" and (message.calls or not message.text):
            raise ModelError("rejected", "the model refused to answer")
        return message

    def _extend(self, part: _PartialBlock, delta: dict[str, Any]) -> None:
        key = _DELTA_KEYS.get(delta["type"])
        if key and (piece := delta[key]):
            part.pieces.setdefault(key, []).append(formats.require_text(piece))
            if key == "text":
                self._progress(piece)
            else:
                self._progress.characters += len(piece)

    def _note_usage(self, usage: dict[str, Any] | None) -> None:
        """Each report is a running total. `input_tokens` leaves the cached ones out."""
        counts = self._counts
        counts |= {key: n for key, n in (usage or {}).items() if formats.token_count(n)}
        if counts:
            read = counts.get("cache_read_input_tokens", 0)
            written = counts.get("cache_creation_input_tokens", 0)
            total = counts.get("input_tokens", 0) + read + written
            self._progress.usage = Usage(total, counts.get("output_tokens", 0), read, written)

    def _block(self, part: _PartialBlock, *, is_last: bool) -> Block | None:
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
                at_start = json.lenient_dumps(given) if given else ""
                arguments = part.whole("partial_json") or at_start
                cut_off = is_last and self._stop_reason in _CUT_OFF
                return formats.parse_call(name, arguments, cut_off=cut_off)
        return None
