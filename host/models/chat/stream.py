"""Answers of the Chat Completions API, as its many servers really stream them."""

from typing import Any

import attrs

from tarry.actors.ports import Attempt, ModelError
from tarry.messages import json
from tarry.messages.history import Block, Message, Thinking
from tarry.messages.profiles import Profile
from tarry.models import failures, formats
from tarry.models.apis import Assembler

_OUTCOMES = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "tool_call", "tool_use"), "good"),
    **dict.fromkeys(("end_turn", "stop_sequence", "eos", "eos_token", "complete"), "good"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "cut"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "sensitive"), "refused"),
    **dict.fromkeys(("prohibited_content", "blocklist", "guardrail_intervened"), "refused"),
}
_SPLIT_KEYS = ("text", "summary")  # A piece of `reasoning_details` may hold a part of one of these.


@attrs.define
class _PartialCall:
    """The pieces of one tool call that have arrived so far."""

    id: object
    index: object
    name: str = ""
    arguments: list[str] = attrs.Factory(list)
    extra: object = None

    @property
    def is_whole(self) -> bool:
        text = "".join(self.arguments)
        return bool(text.strip()) and formats.parse_call(self.name, text).problem is None


class ChatAssembler(Assembler):
    """Owns the pieces of one answer while they stream in as Chat Completions chunks."""

    def __init__(self, model: str, profile: Profile, attempt: Attempt) -> None:
        super().__init__(model, profile, attempt)
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning: list[str] = []
        self._details: list[dict[str, Any]] = []
        self._calls: list[_PartialCall] = []

    def feed(self, event: Any) -> None:
        if event is None:
            self.ended = True
            return
        if event.get("error"):
            raise failures.stream_error(event)
        if counts := event.get("usage"):
            tier = event.get("service_tier")
            self._attempt.usage = formats.openai_usage(counts, ("prompt", "completion"), tier)
        for choice in (event.get("choices") or ())[:1]:
            if reason := choice.get("finish_reason"):
                # Gemini puts the filter's own name after a colon.
                self.stop_reason = formats.require_text(reason).partition(":")[0]
            self._extend(choice.get("delta") or choice.get("message") or {})
            if choice.get("error"):
                raise failures.stream_error(choice)

    def answer(self) -> Message:
        if self._refusal:
            raise ModelError("refused", f"the model said: {formats.joined(self._refusal)}")
        if not self.stop_reason and not (self.ended and (self._text or self._calls)):
            raise self.broke_off()
        calls = [call for call in self._calls if call.name.strip()]
        blocks: list[Block | None] = [self._thinking()] if calls else []
        blocks.append(self._text_block(formats.joined(self._text)))
        named = [detail.get("id") for detail in self._details]
        is_cut = _OUTCOMES.get(str(self.stop_reason).lower()) == "cut"
        for place, call in enumerate(calls):
            fields = {"extra_content": call.extra} if call.extra else {}
            if isinstance(call.id, str) and call.id and call.id in named:
                fields["id"] = call.id
            if fields:
                blocks.append(Thinking(self._model, {"call": place, **fields}))
            cut_off = is_cut and call is self._calls[-1]
            arguments = formats.joined(call.arguments)
            blocks.append(formats.parse_call(call.name, arguments, cut_off=cut_off))
        return self._finish(blocks, _OUTCOMES)

    def _thinking(self) -> Thinking | None:
        fields: dict[str, Any] = {}
        if self._reasoning:
            fields["reasoning_content"] = formats.joined(self._reasoning)
        if self._details:
            fields["reasoning_details"] = _merged(self._details)
        return Thinking(self._model, fields) if fields else None

    def _extend(self, delta: dict[str, Any]) -> None:
        attempt, content = self._attempt, delta.get("content")
        if isinstance(content, list):  # Mistral gives its reasoning as parts that have no text.
            attempt.characters += len(json.lenient_dumps(content))
            content = "".join(part.get("text", "") for part in content)
        if content:
            self._text.append(formats.require_text(content))
            self._stream.add(content)
            if len(delta) == 1:  # Nearly every chunk has only this.
                return
        if refusal := delta.get("refusal"):
            self._refusal.append(formats.require_text(refusal))
            attempt.characters += len(refusal)
        if reasoning := delta.get("reasoning_content"):
            self._reasoning.append(formats.require_text(reasoning))
        attempt.characters += len(reasoning or delta.get("reasoning") or "")
        if details := delta.get("reasoning_details"):
            self._details += [dict(detail) for detail in details]
            attempt.characters += len(json.lenient_dumps(details))
        for piece in delta.get("tool_calls") or ():
            self._extend_call(piece)

    def _extend_call(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        name = formats.require_text(function.get("name") or "")
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.lenient_dumps(arguments)
        call = self._call_for(piece.get("id"), piece.get("index"), name, arguments)
        if name != call.name:  # Some servers repeat the name in each piece, and some split it.
            call.name += name
            self._attempt.characters += len(name)
        if arguments:
            call.arguments.append(arguments)
            self._attempt.characters += len(arguments)
        if extra := piece.get("extra_content"):
            call.extra = extra
            self._attempt.characters += len(json.lenient_dumps(extra))

    def _call_for(self, call_id: object, index: object, name: str, arguments: str) -> _PartialCall:
        """Find the call that a piece belongs to, or start one.

        A new id or index starts a call, and so does a name that follows whole arguments.
        """
        for call in reversed(self._calls):
            if index not in (None, call.index):
                continue
            if call_id and call.id and call_id != call.id:
                continue
            repeats_name = call_id and name == call.name and not arguments
            if name and call.name and not repeats_name and call.is_whole:
                break
            call.id = call.id or call_id
            return call
        if self._calls and not call_id and not name and self._calls[-1].index is None:
            return self._calls[-1]
        if len(self._calls) == formats.MOST_BLOCKS:
            raise ValueError("too many calls")
        self._calls.append(_PartialCall(call_id, index))
        return self._calls[-1]


def _merged(pieces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join the pieces of `reasoning_details` into the blocks that the model made."""
    blocks: list[dict[str, Any]] = []
    texts: list[list[str]] = []
    for piece in pieces:
        last = blocks[-1] if blocks else {}
        is_same_block = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if last and is_same_block and not last.get("signature") and "data" not in piece:
            last |= {key: value for key, value in piece.items() if value or key not in last}
        else:
            blocks.append(piece)
            texts.append([])
        texts[-1] += [piece[key] for key in _SPLIT_KEYS if isinstance(piece.get(key), str)]
    for block, parts in zip(blocks, texts, strict=True):
        block |= {key: formats.joined(parts) for key in _SPLIT_KEYS if parts and key in block}
    return blocks
