"""Answers of the Messages API."""

from typing import Any

import attrs

from tarry.actors.ports import Attempt
from tarry.messages import json
from tarry.messages.history import Block, Message, Thinking, Usage
from tarry.messages.profiles import Profile
from tarry.models import failures, formats
from tarry.models.apis import Assembler

_OUTCOMES = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence", "stop"), "good"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "cut"),
    **dict.fromkeys(("refusal", "schema_enforcement_failed"), "refused"),
}
_COUNT_KEYS = (
    *("input_tokens", "output_tokens"),
    *("cache_read_input_tokens", "cache_creation_input_tokens"),
)
_USAGE_KEYS = (*_COUNT_KEYS, "cache_creation", "service_tier", "speed")
_DELTA_KEYS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


@attrs.define
class _PartialBlock:
    """One content block: the event that started it, and the pieces that have followed."""

    start: dict[str, Any]
    pieces: dict[str, list[str]] = attrs.Factory(dict)

    def whole(self, key: str) -> str:
        return formats.joined([str(self.start.get(key) or ""), *self.pieces.get(key, ())])


class MessagesAssembler(Assembler):
    """Owns the pieces of one answer while they stream in as events of the Messages API."""

    def __init__(self, model: str, profile: Profile, attempt: Attempt) -> None:
        super().__init__(model, profile, attempt)
        self._parts: dict[int, _PartialBlock] = {}
        self._counts: dict[str, Any] = {}

    def feed(self, event: Any) -> None:
        match event["type"] if event is not None else "message_stop":
            case "content_block_delta":
                self._extend(self._parts[event["index"]], event["delta"])
            case "content_block_start":
                if len(self._parts) == formats.MOST_BLOCKS:
                    raise ValueError("too many blocks")
                part = self._parts[event["index"]] = _PartialBlock(dict(event["content_block"]))
                self._attempt.is_thinking = "thinking" in str(part.start.get("type"))
                self._attempt.characters += 1
            case "content_block_stop":
                self._attempt.is_thinking = False
            case "message_start":
                self._note_usage(event["message"].get("usage"))
            case "message_delta":
                self._note_end(event["delta"].get("stop_reason"), event.get("usage"))
            case "message_stop":
                self.ended = True
            case "message":
                parts = [_PartialBlock(dict(block)) for block in event["content"]]
                self._parts = dict(enumerate(parts[: formats.MOST_BLOCKS]))
                self._note_end(event.get("stop_reason"), event.get("usage"))
            case "error":
                raise failures.stream_error(event)

    def answer(self) -> Message:
        if not self.ended and not self.stop_reason:
            raise self.broke_off()
        parts = list(self._parts.values())
        blocks = [self._block(part, is_last=part is parts[-1]) for part in parts]
        return self._finish(blocks, _OUTCOMES)

    def _note_end(self, stop_reason: object, usage: dict[str, Any] | None) -> None:
        if stop_reason:
            self.stop_reason, self._attempt.is_thinking = formats.require_text(stop_reason), False
        self._note_usage(usage)

    def _extend(self, part: _PartialBlock, delta: dict[str, Any]) -> None:
        key = _DELTA_KEYS.get(delta["type"])
        if key and (piece := delta[key]):
            part.pieces.setdefault(key, []).append(formats.require_text(piece))
            if key == "text":
                self._stream.add(piece)
            else:
                self._attempt.characters += len(piece)

    def _note_usage(self, usage: dict[str, Any] | None) -> None:
        """Each report is a running total. `input_tokens` leaves the cached ones out."""
        if not usage:
            return
        counts = self._counts
        counts |= {key: usage[key] for key in _USAGE_KEYS if usage.get(key)}
        asked, answered, read, written = [formats.token_count(counts.get(it)) for it in _COUNT_KEYS]
        long_lived = (counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
        self._attempt.usage = Usage(
            input_tokens=asked + read + written,
            output_tokens=answered,
            cache_read_tokens=read,
            cache_write_tokens=written,
            long_cache_write_tokens=min(written, formats.token_count(long_lived)),
            service_tier=formats.special_price(counts.get("service_tier")),
            speed=formats.special_price(counts.get("speed")),
        )

    def _block(self, part: _PartialBlock, *, is_last: bool) -> Block | None:
        match part.start.get("type"):
            case "text":
                return self._text_block(part.whole("text"))
            case "thinking" if signature := part.whole("signature"):
                exact = part.start | {"thinking": part.whole("thinking"), "signature": signature}
                return Thinking(self._model, exact)
            case "redacted_thinking":
                return Thinking(self._model, part.start)
            case "tool_use" if (name := part.whole("name")).strip():
                given = part.start.get("input")
                at_start = json.lenient_dumps(given) if given else ""
                arguments = part.whole("partial_json") or at_start
                cut_off = is_last and _OUTCOMES.get(str(self.stop_reason)) == "cut"
                return formats.parse_call(name, arguments, cut_off=cut_off)
        return None
