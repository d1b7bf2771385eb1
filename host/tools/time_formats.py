"""Adding the `format` of dates and times to a schema that msgspec has made.

Msgspec describes a `datetime` or a `time` as any string unless it must have a time zone. A model
would then be told nothing of the form, and the host would take any text.
"""

from contextlib import suppress
from typing import Any

from msgspec import inspect

_FORMATS = {inspect.DateTimeType: "date-time", inspect.TimeType: "time"}


def add_time_formats(kind: Any, schema: dict[str, Any], definitions: dict[str, Any]) -> None:
    """Change `schema`, which describes `kind`, and the definitions that it refers to."""
    seen: set[tuple[int, int]] = set()

    def visit(info: inspect.Type, part: Any) -> None:
        if not isinstance(part, dict) or (id(info), id(part)) in seen:
            return
        seen.add((id(info), id(part)))
        if "$ref" in part:
            visit(info, definitions[part["$ref"].rpartition("/")[2]])
        for option in part.get("anyOf", ()):
            visit(info, option)
        if type(info) in _FORMATS and part.get("type") == "string":
            part.setdefault("format", _FORMATS[type(info)])
        for inner, described in _inside(info, part):
            visit(inner, described)

    with suppress(TypeError):  # Pydantic has described such a type, with its formats.
        visit(inspect.type_info(kind), schema)


def _inside(info: inspect.Type, part: dict[str, Any]) -> list[tuple[inspect.Type, Any]]:
    """Each type directly within `info`, with the schema that describes it."""
    match info:
        case inspect.Metadata():
            return [(info.type, part)]
        case inspect.UnionType():  # Msgspec allows a union only one kind of string, list or object.
            return [(member, part) for member in info.types]
        case inspect.CollectionType():
            return [(info.item_type, part.get("items"))]
        case inspect.TupleType():
            return list(zip(info.item_types, part.get("prefixItems", ()), strict=False))
        case inspect.DictType():
            return [(info.value_type, part.get("additionalProperties"))]
    properties = part.get("properties", {})
    return [(it.type, properties.get(it.encode_name)) for it in getattr(info, "fields", ())]
