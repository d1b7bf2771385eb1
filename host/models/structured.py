"""The providers' structured output, which holds a model to the schema of a typed ask.

The model is told the whole schema in any case, and the turn checks its answer against that. So a
rule that a strict mode lacks is left out here, and a schema that has no strict form is not sent.
"""

from collections.abc import Mapping
from typing import Any

from tarry.messages.profiles import Api

# Other servers force the schema on every answer, so their models could call no tool.
SERVERS_THAT_STILL_CALL_TOOLS = ("OpenAI", "Azure", "Anthropic")

_NAME = "answer"
_WITHOUT_STRICT_FORM = ("allOf", "prefixItems", "if", "definitions")
_TYPE_NAMES = {str: "string", int: "integer", bool: "boolean"}


class _NotStrictError(Exception):
    """A strict form would be refused, or would rule out answers that the asker wants."""


def with_format(
    options: Mapping[str, Any], api: Api, schema: dict[str, Any]
) -> dict[str, Any] | None:
    """The options that ask for answers of this schema, or None if it has no strict form."""
    if schema.get("type") != "object":
        return None
    try:
        strict = _strict(schema, requires_all=api != "messages")
    except _NotStrictError:
        return None
    if api == "messages":
        wanted: dict[str, Any] = {"format": {"type": "json_schema", "schema": strict}}
        return {**options, "output_config": {**options.get("output_config", {}), **wanted}}
    named = {"name": _NAME, "strict": True, "schema": strict}
    if api == "responses":
        wanted = {"format": {"type": "json_schema", **named}}
        return {**options, "text": {**options.get("text", {}), **wanted}}
    return {**options, "response_format": {"type": "json_schema", "json_schema": named}}


def _strict(schema: Any, *, requires_all: bool) -> dict[str, Any]:
    """OpenAI's strict mode `requires_all` of an object's properties. Anthropic's does not."""
    if not isinstance(schema, dict) or any(name in schema for name in _WITHOUT_STRICT_FORM):
        raise _NotStrictError

    def each_of(table: dict[str, Any]) -> dict[str, Any]:
        return {name: _strict(it, requires_all=requires_all) for name, it in table.items()}

    if reference := schema.get("$ref"):  # A reference may have nothing beside it.
        if reference != "#" and reference.rpartition("/")[0] != "#/$defs":
            raise _NotStrictError
        return {"$ref": reference}
    strict = {name: schema[name] for name in ("type", "description", "enum") if name in schema}
    if "$defs" in schema:
        strict["$defs"] = each_of(schema["$defs"])
    if "const" in schema:
        strict["enum"] = [schema["const"]]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        if "type" in schema:
            raise _NotStrictError
        return strict | {"anyOf": [_strict(it, requires_all=requires_all) for it in choices]}
    if "type" not in strict:
        found = {_TYPE_NAMES.get(type(value)) for value in strict.get("enum", ())}
        if len(found) != 1 or None in found:
            raise _NotStrictError
        strict["type"] = found.pop()
    kinds = strict["type"] if isinstance(strict["type"], list) else [strict["type"]]
    if "array" in kinds:
        strict["items"] = _strict(schema.get("items"), requires_all=requires_all)
    if "object" in kinds:
        required = _required(schema, requires_all=requires_all)
        properties = each_of(schema["properties"])
        strict |= {"properties": properties, "required": required, "additionalProperties": False}
    return strict


def _required(schema: dict[str, Any], *, requires_all: bool) -> list[str]:
    """An optional property is made required only if it has a default for the model to give."""
    properties, required = schema.get("properties"), list(schema.get("required", ()))
    if not properties or schema.get("additionalProperties") or set(required) - properties.keys():
        raise _NotStrictError
    if not requires_all:
        return required
    for name, it in properties.items():
        if name not in required and not _can_be_left_empty(it):
            raise _NotStrictError
    return list(properties)


def _can_be_left_empty(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    return "default" in schema or (schema.get("type") == "array" and not schema.get("minItems"))
