"""OpenAI's Chat Completions API, and the many servers that copy it more or less closely."""

from collections.abc import Sequence
from typing import Any

import attrs

from tarry.actors.ports import ModelError, Progress, ToolSpec
from tarry.messages import json
from tarry.messages.history import Block, Image, Message, Text, Thinking, Usage
from tarry.models import failures, formats
from tarry.models.http import HttpModel


class OpenAIModel(HttpModel):
    """A model behind the Chat Completions API."""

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
        if "stream_options" not in self.quirks_seen:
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


def _merge_user_messages(history: bytearray) -> bytes:
    """Encode the history again, with each run of user messages joined into one."""
    merged: list[dict[str, Any]] = []
    for message in json.loads(b"[%s]" % history[:-1]):
        if not merged or not merged[-1]["role"] == message["role"] == "user":
            merged.append(message)
            continue
        both = merged[-1]["content"], message["content"]
        if all(isinstance(content, str) for content in both):
            merged[-1]["content"] = "\n\n".join(both)
        else:
            first, second = ([_text_part(c)] if isinstance(c, str) else c for c in both)
            merged[-1]["content"] = first + second
    return json.dumps(merged)[1:-1] + b","


class OpenAIConversation:
    """Owns one history, encoded as the `messages` of a request."""

    def __init__(self, model: OpenAIModel) -> None:
        self._model = model
        self._history = bytearray()  # It has the JSON of each message, with a comma after each.
        self._last_role = "assistant"
        # A tool's result cannot hold images, so they follow the results as a user's message.
        self._result_images: list[dict[str, Any]] = []

    def append(self, message: Message, header: str = "") -> None:
        text = message.text
        if message.role == "tool":
            if images := _image_parts(message):
                caption = _text_part(f"[From the result of {message.call_id}:]")
                self._result_images += [caption, *images]
                text = f"{text}\n[Its images follow the results.]".lstrip()
            content = text if text.strip() else formats.NO_OUTPUT
            content = f"Error: {content}" if message.is_error else content
            self._add({"role": "tool", "tool_call_id": message.call_id, "content": content})
            return
        self._add_result_images()
        if message.role == "assistant":
            if text.strip() or message.calls:
                self._add(self._encode_answer(message, text))
            return
        text = f"{header}\n{text}" if header else text
        if images := _image_parts(message):
            self._add({"role": "user", "content": [_text_part(text), *images] if text else images})
        elif text.strip():
            self._add({"role": "user", "content": text})

    async def complete(self, system: str, tools: Sequence[ToolSpec], progress: Progress) -> Message:
        model = self._model
        self._add_result_images()
        if self._last_role == "assistant":
            self._add({"role": "user", "content": formats.GO_ON})
        first = json.dumps({"role": "system", "content": system}) + b"," if system else b""

        def build_body() -> bytes:
            must_alternate = "alternate" in model.quirks_seen
            history = _merge_user_messages(self._history) if must_alternate else self._history
            with memoryview(history) as view:
                return b"".join((model.request_head(system, tools), first, view[:-1], b"]}"))

        return await model.stream(build_body, _ChatAssembler(model.name, progress), progress)

    def _encode_answer(self, message: Message, text: str) -> dict[str, Any]:
        encoded: dict[str, Any] = {"role": "assistant", "content": text if text.strip() else None}
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": formats.replayable_name(call.name),
                    "arguments": json.to_text(call.arguments),
                },
            }
            for call in message.calls
        ]
        if not calls:
            return encoded
        # A server that sent reasoning or extra content with its calls wants it back with them.
        for block in message.content:
            if type(block) is Thinking and block.model == self._model.name:
                fields = dict(block.block)
                (calls[fields.pop("call")] if "call" in fields else encoded).update(fields)
        return encoded | {"tool_calls": calls}

    def _add_result_images(self) -> None:
        if self._result_images:
            self._add({"role": "user", "content": self._result_images})
            self._result_images = []

    def _add(self, message: dict[str, Any]) -> None:
        self._history += json.dumps(message) + b","
        self._last_role = message["role"]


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


class _ChatAssembler:
    """Owns the pieces of one answer while they stream in as Chat Completions chunks."""

    def __init__(self, model: str, progress: Progress) -> None:
        self.ended = False
        self._model = model
        self._progress = progress
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_PartialCall] = []
        self._finish_reason: str | None = None

    def feed(self, event: Any) -> None:
        if event is None:
            self.ended = True
            return
        if event.get("error"):
            raise failures.stream_error(event)
        if usage := event.get("usage"):
            details = usage.get("prompt_tokens_details") or {}
            self._progress.usage = Usage(
                formats.token_count(usage.get("prompt_tokens")),
                formats.token_count(usage.get("completion_tokens")),
                formats.token_count(details.get("cached_tokens")),
                formats.token_count(details.get("cache_write_tokens")),
            )
        for choice in (event.get("choices") or ())[:1]:
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            self._extend(choice.get("delta") or choice.get("message") or {})

    def answer(self) -> Message:
        is_empty = not self._text and not self._calls
        broke_off = not self._finish_reason and (is_empty or not self.ended)
        if broke_off or self._finish_reason == "error":
            raise ModelError("transient", "the stream ended before the answer did")
        if self._finish_reason == "content_filter" and (self._calls or is_empty):
            raise ModelError("rejected", "the provider's content filter stopped the answer")
        blocks: list[Block] = []
        calls = [call for call in self._calls if call.name.strip()]
        if self._reasoning and calls:
            reasoning = {"reasoning_content": formats.joined(self._reasoning)}
            blocks.append(Thinking(self._model, reasoning))
        if (text := formats.joined(self._text)).strip():
            blocks.append(Text(text))
        for place, call in enumerate(calls):
            if call.extra:
                blocks.append(Thinking(self._model, {"call": place, "extra_content": call.extra}))
            cut_off = self._finish_reason == "length" and call is self._calls[-1]
            arguments = formats.joined(call.arguments)
            blocks.append(formats.parse_call(call.name, arguments, cut_off=cut_off))
        return Message("assistant", tuple(blocks), usage=self._progress.usage)

    def _extend(self, delta: dict[str, Any]) -> None:
        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        if content:
            self._text.append(formats.require_text(content))
            self._progress(content)
        if reasoning := delta.get("reasoning_content"):
            self._reasoning.append(formats.require_text(reasoning))
        self._progress.characters += len(reasoning or delta.get("reasoning") or "")
        for piece in delta.get("tool_calls") or ():
            function = piece.get("function") or {}
            name = formats.require_text(function.get("name") or "")
            arguments = function.get("arguments")
            if not isinstance(arguments, str):
                arguments = "" if arguments is None else json.lenient_dumps(arguments)
            call = self._call_for(piece.get("id"), piece.get("index"), name, arguments)
            if name != call.name:  # Some servers repeat the name in each piece, and some split it.
                call.name += name
                self._progress.characters += len(name)
            call.arguments.append(arguments)
            call.extra = piece.get("extra_content") or call.extra
            self._progress.characters += len(arguments)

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
        self._calls.append(_PartialCall(call_id, index))
        return self._calls[-1]
