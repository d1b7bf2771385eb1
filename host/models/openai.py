"""OpenAI's Chat Completions API, and the many servers that copy it more or less closely."""

import json
from collections.abc import Sequence
from typing import Any

import attrs
import orjson

from tarry.actors.ports import ModelError, Progress, ToolSpec
from tarry.messages.history import Block, Image, Message, Text, Thinking, Usage
from tarry.models import wire
from tarry.models.http import HttpModel


class OpenAIModel(HttpModel):
    # Some chat templates take no two user messages in a row: their roles "must alternate".
    quirks = ("alternate", "stream_options")

    def start(self) -> "OpenAIConversation":
        return OpenAIConversation(self)

    def _url(self) -> str:
        return self.endpoint.url("/chat/completions")

    def _headers(self) -> dict[str, str]:
        key = self.endpoint.api_key
        return {"Authorization": f"Bearer {key}"} if key else {}

    def _settings(self, system: str, tools: Sequence[ToolSpec]) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        if "stream_options" not in self.refuses:
            settings["stream_options"] = {"include_usage": True}
        if most := self._config.max_output_tokens:
            key = "max_completion_tokens" if self.endpoint.is_providers_own else "max_tokens"
            settings[key] = most
        if tools:
            settings["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": tool.schema,
                    },
                }
                for tool in tools
            ]
        return settings


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _image_parts(message: Message) -> list[dict[str, Any]]:
    return [
        {"type": "image_url", "image_url": {"url": f"data:{block.media_type};base64,{block.data}"}}
        for block in message.content
        if type(block) is Image
    ]


def _alternating(history: bytearray) -> bytes:
    merged: list[dict[str, Any]] = []
    for message in orjson.loads(b"[%s]" % history[:-1]):
        if not merged or not merged[-1]["role"] == message["role"] == "user":
            merged.append(message)
            continue
        both = merged[-1]["content"], message["content"]
        if all(isinstance(content, str) for content in both):
            merged[-1]["content"] = "\n\n".join(both)
        else:
            first, second = ([_text_part(c)] if isinstance(c, str) else c for c in both)
            merged[-1]["content"] = first + second
    return orjson.dumps(merged)[1:-1] + b","


class OpenAIConversation:
    def __init__(self, model: OpenAIModel) -> None:
        self._model = model
        self._history = bytearray()  # Each message, with a comma after it.
        self._role = "assistant"
        self._images: list[dict[str, Any]] = []  # From results, which cannot hold them.

    def append(self, message: Message, header: str = "") -> None:
        text = message.text
        if message.role == "tool":
            if images := _image_parts(message):
                self._images += [_text_part(f"[From the result of {message.call_id}:]"), *images]
                text = f"{text}\n[Its images follow the results.]".lstrip()
            content = text if text.strip() else wire.NO_OUTPUT
            content = f"Error: {content}" if message.is_error else content
            self._add({"role": "tool", "tool_call_id": message.call_id, "content": content})
            return
        self._end_round()
        if message.role == "assistant":
            if text.strip() or message.calls:
                self._add(self._assistant(message, text))
            return
        text = f"{header}\n{text}" if header else text
        if images := _image_parts(message):
            self._add({"role": "user", "content": [_text_part(text), *images] if text else images})
        elif text.strip():
            self._add({"role": "user", "content": text})

    async def complete(self, system: str, tools: Sequence[ToolSpec], progress: Progress) -> Message:
        model = self._model
        self._end_round()
        if self._role == "assistant":
            self._add({"role": "user", "content": wire.GO_ON})
        first = orjson.dumps({"role": "system", "content": system}) + b"," if system else b""

        def body() -> bytes:
            history = _alternating(self._history) if "alternate" in model.refuses else self._history
            with memoryview(history) as view:
                return b"".join((model.head(system, tools), first, view[:-1], b"]}"))

        return await model.stream(body, _Assembler(model.name, progress), progress)

    def _assistant(self, message: Message, text: str) -> dict[str, Any]:
        encoded: dict[str, Any] = {"role": "assistant", "content": text if text.strip() else None}
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": wire.replayable_name(call.name),
                    "arguments": orjson.dumps(call.arguments).decode(),
                },
            }
            for call in message.calls
        ]
        if not calls:
            return encoded
        for block in message.content:  # Servers that send these want them back with the calls.
            if type(block) is Thinking and block.model == self._model.name:
                fields = dict(block.block)
                (calls[fields.pop("call")] if "call" in fields else encoded).update(fields)
        return encoded | {"tool_calls": calls}

    def _end_round(self) -> None:
        if self._images:
            self._add({"role": "user", "content": self._images})
            self._images = []

    def _add(self, message: dict[str, Any]) -> None:
        self._history += orjson.dumps(message) + b","
        self._role = message["role"]


@attrs.define
class _Call:
    id: object
    index: object
    name: str = ""
    arguments: list[str] = attrs.Factory(list)
    extra: object = None

    @property
    def is_whole(self) -> bool:
        text = "".join(self.arguments)
        return bool(text.strip()) and wire.parse_call(self.name, text).problem is None


class _Assembler:
    def __init__(self, model: str, progress: Progress) -> None:
        self.ended = False
        self._model = model
        self._progress = progress
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_Call] = []
        self._finish: str | None = None

    def feed(self, event: Any) -> None:
        if event is None:
            self.ended = True
            return
        if event.get("error"):
            raise wire.stream_error(event)
        if usage := event.get("usage"):
            details = usage.get("prompt_tokens_details") or {}
            self._progress.usage = Usage(
                wire.count(usage.get("prompt_tokens")),
                wire.count(usage.get("completion_tokens")),
                wire.count(details.get("cached_tokens")),
                wire.count(details.get("cache_write_tokens")),
            )
        for choice in (event.get("choices") or ())[:1]:
            self._finish = choice.get("finish_reason") or self._finish
            self._extend(choice.get("delta") or choice.get("message") or {})

    def answer(self) -> Message:
        is_empty = not self._text and not self._calls
        if self._finish == "error" or (not self._finish and (is_empty or not self.ended)):
            raise ModelError("transient", "the stream ended before the answer did")
        if self._finish == "content_filter" and (self._calls or is_empty):
            raise ModelError("rejected", "the provider's content filter stopped the answer")
        blocks: list[Block] = []
        calls = [call for call in self._calls if call.name.strip()]
        if self._reasoning and calls:
            reasoning = {"reasoning_content": wire.joined(self._reasoning)}
            blocks.append(Thinking(self._model, reasoning))
        if (text := wire.joined(self._text)).strip():
            blocks.append(Text(text))
        for place, call in enumerate(calls):
            if call.extra:
                blocks.append(Thinking(self._model, {"call": place, "extra_content": call.extra}))
            cut_off = self._finish == "length" and call is self._calls[-1]
            blocks.append(wire.parse_call(call.name, wire.joined(call.arguments), cut_off=cut_off))
        return Message("assistant", tuple(blocks), usage=self._progress.usage)

    def _extend(self, delta: dict[str, Any]) -> None:
        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        if content:
            self._text.append(wire.text_of(content))
            self._progress(content)
        if reasoning := delta.get("reasoning_content"):
            self._reasoning.append(wire.text_of(reasoning))
        self._progress.characters += len(reasoning or delta.get("reasoning") or "")
        for piece in delta.get("tool_calls") or ():
            function = piece.get("function") or {}
            name, arguments = wire.text_of(function.get("name") or ""), function.get("arguments")
            if not isinstance(arguments, str):
                arguments = "" if arguments is None else json.dumps(arguments)
            call = self._call_for(piece.get("id"), piece.get("index"), name, arguments)
            if name != call.name:  # Some servers repeat the name in each piece, and some split it.
                call.name += name
                self._progress.characters += len(name)
            call.arguments.append(arguments)
            call.extra = piece.get("extra_content") or call.extra
            self._progress.characters += len(arguments)

    def _call_for(self, call_id: object, index: object, name: str, arguments: str) -> _Call:
        """A new id or index starts a call, and so does a name that follows whole arguments."""
        for call in reversed(self._calls):
            if index not in (None, call.index):
                continue
            if call_id and call.id and call_id != call.id:
                continue
            is_echo = call_id and name == call.name and not arguments
            if name and call.name and not is_echo and call.is_whole:
                break
            call.id = call.id or call_id
            return call
        if self._calls and not call_id and not name and self._calls[-1].index is None:
            return self._calls[-1]
        self._calls.append(_Call(call_id, index))
        return self._calls[-1]
