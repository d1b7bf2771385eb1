"""From a Python type to the JSON Schema of a typed ask, and from the answer back to that type.

The type is read as a tool's only parameter would be, so the two take the same types.
"""

from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any, Generic, Self, TypeVar

import attrs

from tarry.actors.ports import Invocation
from tarry.messages import json
from tarry.messages.errors import InvalidInputError, InvalidOutputError
from tarry.messages.history import Reply, ToolCall, TypedReply
from tarry.messages.output import read_output
from tarry.messages.stream import (
    ApprovalRequested,
    StreamEvent,
    TextDelta,
    TextVoid,
    ToolEnded,
    ToolStarted,
)
from tarry.tools.arguments import Arguments, read_arguments
from tarry.tools.parameters import NotAToolError
from tarry.tools.time_formats import add_time_formats

T = TypeVar("T")
TypedStreamEvent = (
    TextDelta | TextVoid | ToolStarted | ToolEnded | ApprovalRequested | TypedReply[T]
)

_WHY_NO_OUTPUT = {
    "stopped": "the model kept giving answers that do not fit the schema, or the turn reached "
    "another limit. The last entries of the history say which",
    "cancelled": "the turn was cancelled",
    "refused": "the model refused to answer",
}


@lru_cache(maxsize=256)
def _arguments(kind: Any) -> Arguments:
    def answer(output: object) -> None:
        """It stands for a tool that takes the answer."""

    answer.__annotations__["output"] = kind
    try:
        return read_arguments(answer, "")
    except NotAToolError as error:
        cause = str(error).removeprefix("its parameter 'output' ").partition(" If the model")[0]
        raise InvalidInputError(f"output {cause}") from None


@lru_cache(maxsize=256)
def _encoded_schema(kind: Any) -> bytes:
    from tarry.actors.output_schemas import matcher, subschemas

    whole = json.loads(json.dumps(_arguments(kind).schema))
    schema, definitions = whole["properties"]["output"], whole.get("$defs", {})
    add_time_formats(kind, schema, definitions)
    if reference := schema.pop("$ref", None):  # Providers want the object itself at the top.
        name = reference.rpartition("/")[2]
        schema = definitions[name] | schema
        if json.dumps(reference) not in json.dumps(definitions):
            del definitions[name]
    if definitions:
        schema["$defs"] = definitions
    for part in list(subschemas(schema)):
        # The host cannot check these rules in bounded time, so they are left to the type itself.
        if "pattern" in part and not matcher(part["pattern"]):
            rule = f"It must match {part.pop('pattern')}"
            part["description"] = f"{part.get('description', '')} {rule}".lstrip()
        if by_pattern := part.pop("patternProperties", None):
            part["additionalProperties"] = {"anyOf": list(by_pattern.values())}
    return json.dumps(schema)


def schema_of(kind: type[Any]) -> dict[str, Any]:
    """The JSON Schema of a type. Raises `InvalidInputError` if JSON cannot be made into it."""
    if isinstance(kind, dict):
        raise InvalidInputError("output must be a type. Give a JSON Schema as output_schema")
    if isinstance(kind, str) or type(kind).__hash__ is None:
        raise InvalidInputError("output must be a type, such as a dataclass or a pydantic model")
    key: Any = kind
    schema: dict[str, Any] = json.loads(_encoded_schema(key))
    return schema


def schema_for(
    output: type[Any] | None, output_schema: dict[str, Any] | None
) -> dict[str, Any] | None:
    """The schema of an ask that may have been given a type, a schema or neither."""
    if output is not None and output_schema is not None:
        raise InvalidInputError("give output or output_schema, not both")
    if isinstance(output_schema, type):
        raise InvalidInputError("output_schema must be a JSON Schema. Give a type as output")
    return output_schema if output is None else schema_of(output)


def parse_output(text: str, kind: type[T]) -> T:
    """Make an answer into `kind`. Raises `InvalidOutputError` if that type refuses it."""
    key: Any = kind
    try:
        call = ToolCall("", "", {"output": read_output(text)})
        output: T = _arguments(key).keywords(Invocation("", call, None, 0))["output"]
    except InvalidInputError as error:
        name, cause = getattr(kind, "__name__", kind), str(error).replace("`$.output", "`$")
        raise InvalidOutputError(f"The answer is not a valid {name}: {cause}") from None
    return output


def typed_reply(reply: Reply, kind: type[T]) -> TypedReply[T]:
    """The reply with its `output` as a `kind`. Raises `InvalidOutputError` if it has none."""
    if reply.ending != "replied":
        why = _WHY_NO_OUTPUT.get(reply.ending, f"its turn ended as {reply.ending}")
        raise InvalidOutputError(f"{reply.agent} gave no typed answer: {why}.", reply)
    try:
        output = parse_output(reply.text, kind)
    except InvalidOutputError as error:
        raise InvalidOutputError(str(error), reply) from None
    return TypedReply(reply.id, reply.agent, reply.text, reply.in_reply_to, reply.ending, output)


@attrs.frozen
class TypedStream(Generic[T]):
    """The events of a stream, with the reply's `output` made into `kind`."""

    events: AsyncIterator[StreamEvent]
    kind: type[T]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TypedStreamEvent[T]:
        event = await anext(self.events)
        return typed_reply(event, self.kind) if isinstance(event, Reply) else event
