"""Requests of the Responses API. Each holds the whole history, and asks that nothing be stored."""

from collections.abc import Mapping
from typing import Any

from tarry.messages import json
from tarry.messages.history import Document, Image, Message, Text, Thinking, ToolCall
from tarry.messages.profiles import Profile
from tarry.models import formats, profiles
from tarry.models.apis import Settings

# These options of Chat Completions have no form in Responses.
CHAT_ONLY_OPTIONS = (
    *("audio", "frequency_penalty", "function_call", "functions", "logit_bias", "logprobs"),
    *("modalities", "n", "prediction", "presence_penalty", "seed", "stop", "web_search_options"),
)
_LEAST_OUTPUT_TOKENS = 16
_ENCRYPTED_REASONING = "reasoning.encrypted_content"


def fields(settings: Settings) -> dict[str, Any]:
    options = _translated(settings.options)
    include = [*(options.pop("include", None) or ()), _ENCRYPTED_REASONING]
    request: dict[str, Any] = {"store": False, "include": list(dict.fromkeys(include))}
    if settings.output_tokens:
        request["max_output_tokens"] = max(settings.output_tokens, _LEAST_OUTPUT_TOKENS)
    if settings.system:
        request["instructions"] = settings.system
    if settings.tools:
        request["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.schema,
                "strict": False,  # Otherwise the model would have to give each optional argument.
            }
            for tool in settings.tools
        ]
    return {**request, **options, "input": []}


def _translated(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with those of Chat Completions in the form that Responses has for them."""
    dropped = (*CHAT_ONLY_OPTIONS, "stream_options", "input")
    options = {name: value for name, value in given.items() if name not in dropped}
    for name, table, key in (
        ("reasoning_effort", "reasoning", "effort"),
        ("verbosity", "text", "verbosity"),
        ("response_format", "text", "format"),
    ):
        if name in options:
            options[table] = {key: _flat(options.pop(name)), **options.get(table, {})}
    if "tool_choice" in options:
        options["tool_choice"] = _flat(options["tool_choice"])
    return options


def _flat(option: Any) -> Any:
    """Chat nests an option's fields under the name of its type, and Responses does not."""
    if isinstance(option, Mapping) and isinstance(inner := option.get(option.get("type")), Mapping):
        if isinstance(tools := inner.get("tools"), list | tuple):
            inner = {**inner, "tools": [_flat(tool) for tool in tools]}
        return {"type": option["type"], **inner}
    return option


def _content(message: Message, text: str) -> object:
    parts: list[dict[str, Any]] = []
    for block in message.content:
        if type(block) is Image:
            url = formats.data_url(block)
            parts.append({"type": "input_image", "image_url": url, "detail": "auto"})
        elif type(block) is Document:
            file = {"filename": formats.file_name(block), "file_data": formats.data_url(block)}
            parts.append({"type": "input_file", **file})
    if parts and text.strip():
        parts.insert(0, {"type": "input_text", "text": text})
    return parts or (text if text.strip() else None)


class ResponsesHistory:
    """Owns one history, encoded as the `input` of a request."""

    def __init__(self, model: str, profile: Profile, options: Mapping[str, Any]) -> None:
        self._model = model
        self._sends_ids = profiles.NO_ITEM_IDS not in profile.quirks
        self._encoded = bytearray()  # It has the JSON of each item, with a comma after each.
        self._is_answered = True  # The last item is the model's, so it has nothing to answer.

    def append(self, message: Message, header: str) -> None:
        if message.role == "assistant":
            if items := self._answer_items(message):
                self._encoded += self._before_answer() + json.dumps(items)[1:-1] + b","
                self._is_answered = True
            return
        text = message.text
        if message.role == "tool":
            output = _content(message, formats.result_text(message, text))
            item = {"type": "function_call_output", "call_id": message.call_id, "output": output}
        elif content := _content(message, f"{header}\n{text}" if header else text):
            item = {"role": "user", "content": content}
        else:
            return
        self._encoded += json.dumps(item) + b","
        self._is_answered = False

    def body(self, head: bytes) -> bytes:
        return formats.whole_body(head, self._encoded, self._before_answer())

    def _before_answer(self) -> bytes:
        go_on = {"role": "user", "content": formats.GO_ON}
        return json.dumps(go_on) + b"," if self._is_answered else b""

    def _answer_items(self, message: Message) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        phase: dict[str, Any] = {}
        for block in message.content:
            if type(block) is Text and block.text.strip():
                items.append(
                    {"type": "message", "role": "assistant", "content": block.text} | phase
                )
                phase = {}
            elif type(block) is ToolCall:
                name, arguments = formats.replayable_name(block.name), json.to_text(block.arguments)
                call = {"call_id": block.id, "name": name, "arguments": arguments}
                items.append({"type": "function_call", **call})
            elif type(block) is Thinking and block.model == self._model:
                exact = block.block
                if exact.get("type") == "phase":
                    phase = {"phase": exact["phase"]}
                elif exact.get("type") == "reasoning":
                    items.append({k: v for k, v in exact.items() if k != "id" or self._sends_ids})
        while items and items[-1]["type"] == "reasoning":
            items.pop()  # The API refuses reasoning that led to nothing.
        return items
