"""The body of a request: which options are honoured, which are ignored, and which are refused."""

from typing import Annotated, Any, Literal

import msgspec

from tarry.http import wire
from tarry.http.openai_errors import OpenAiError
from tarry.messages.errors import InvalidInputError

# Clients send these unasked. The agent's config decides them, or only OpenAI has a use for them.
_IGNORED = frozenset(
    {"temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty"}
    | {"repetition_penalty", "max_tokens", "max_completion_tokens", "reasoning_effort", "verbosity"}
    | {"metadata", "store", "service_tier", "safety_identifier", "parallel_tool_calls"}
    | {"prediction", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
)
_OWN_TOOLS = "an agent runs the tools of its own config, and cannot call a client's"
_NO_TOKENS = "an agent's answer has no token probabilities"
_TEXT_ONLY = "an agent answers in text"
# Each of these has the values that ask for nothing, and the reason to refuse any other but null.
_REFUSED: dict[str, tuple[tuple[object, ...], str]] = {
    "tools": (([],), _OWN_TOOLS),
    "functions": (([],), _OWN_TOOLS),
    "tool_choice": (("auto", "none"), _OWN_TOOLS),
    "function_call": (("auto", "none"), _OWN_TOOLS),
    "web_search_options": ((), _OWN_TOOLS),
    "n": ((1,), "a request runs one turn, which has one answer"),
    "logprobs": ((False,), _NO_TOKENS),
    "top_logprobs": ((0,), _NO_TOKENS),
    "logit_bias": (({},), _NO_TOKENS),
    "audio": ((), _TEXT_ONLY),
    "modalities": ((["text"], []), _TEXT_ONLY),
    "stop": (([], ""), "an agent's answer is not cut at a stop sequence"),
}
# An export has further fields, such as the name of a person who replied. A client may not set them.
_MESSAGE_FIELDS = ("role", "content", "name", "refusal")
_OBJECT = msgspec.json.Decoder(dict[str, Any])


class _StreamOptions(msgspec.Struct):
    """What a stream holds besides the text."""

    include_usage: bool | None = None


class _JsonSchema(msgspec.Struct):
    """The schema of an answer. Its name and `strict` change nothing, as every answer is checked."""

    schema: dict[str, Any] | None = None


class _ResponseFormat(msgspec.Struct):
    """The form that the answer must have."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None

    def __post_init__(self) -> None:
        if self.type == "json_schema" and not self.json_schema:
            raise ValueError("The type json_schema needs the field `json_schema`")


class ChatBody(msgspec.Struct):
    """The fields of a request that are honoured."""

    model: str
    messages: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    user: str | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    response_format: _ResponseFormat | None = None

    @property
    def output_schema(self) -> dict[str, Any] | None:
        form = self.response_format
        if form is None or form.type == "text":
            return None
        given = form.json_schema.schema if form.json_schema and form.type == "json_schema" else None
        return given or {"type": "object"}

    def earlier_messages(self) -> list[dict[str, Any]]:
        """Tool calls and results are refused, as the agent would take them for its own tools'."""
        earlier = self.messages[:-1]
        for index, it in enumerate(earlier):
            if it.get("role") == "tool" or it.get("tool_calls") or it.get("function_call"):
                problem = f"messages[{index}] has a tool's call or result: {_OWN_TOOLS}."
                raise OpenAiError(400, "unsupported_parameter", problem, "messages")
        return [{key: it[key] for key in _MESSAGE_FIELDS if key in it} for it in earlier]


def read_body(data: bytes) -> ChatBody:
    fields = wire.decode(data, _OBJECT)
    for name, value in fields.items():
        if value is None or name in ChatBody.__struct_fields__ or name in _IGNORED:
            continue
        if name not in _REFUSED:
            raise OpenAiError(400, "unknown_parameter", f"{name[:100]!r} is unknown.", name[:100])
        harmless, reason = _REFUSED[name]
        if value not in harmless:
            raise OpenAiError(400, "unsupported_parameter", f"{name} is refused: {reason}.", name)
    try:
        return msgspec.convert(fields, ChatBody)
    except msgspec.ValidationError as error:
        raise InvalidInputError(str(error)) from None
