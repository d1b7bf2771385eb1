"""JSON Schemas for parameters, as msgspec reads them, and for results, as the codec writes them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence, Set
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import attrs
import msgspec

from tarry.messages.codec import BLOCK_TYPES, camel_case
from tarry.messages.history import Entry, Message, ToolCall

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def object_schema(properties: Mapping[str, Schema], required: Iterable[str]) -> Schema:
    return {"type": "object", "properties": dict(properties), "required": list(required)}


class Schemas:
    """Owns the named schemas of one document, which the schemas that it gives refer to."""

    def __init__(self, input_types: Sequence[Any]) -> None:
        inputs, self.named = msgspec.json.schema_components(input_types, ref_template=_REFERENCE)
        self._inputs = list(zip(input_types, inputs, strict=True))
        self._names: dict[type, str] = {}

    def of_input(self, kind: Any) -> Schema:
        return next(schema for known, schema in self._inputs if known is kind)

    def of_result(self, kind: Any) -> Schema:
        """A type whose JSON is not known here gets the schema that allows anything."""
        origin, arguments = get_origin(kind) or kind, get_args(kind)
        if origin is Annotated:
            return self.of_result(arguments[0])
        if origin is Literal:
            is_plain = all(type(each) in _SCALARS for each in arguments)
            return {"enum": list(arguments)} if is_plain else {}
        if origin in (Union, UnionType):
            return {"anyOf": [self.of_result(each) for each in arguments]}
        if origin in _SCALARS:
            return {"type": _SCALARS[origin]}
        if origin in (dict, Mapping):
            values = self.of_result(arguments[1]) if arguments else {}
            return {"type": "object", "additionalProperties": values}
        if origin in (list, tuple, Sequence, set, frozenset, Set):
            is_uniform = len(set(arguments) - {...}) == 1
            return {"type": "array", "items": self.of_result(arguments[0]) if is_uniform else {}}
        if attrs.has(origin) or dataclasses.is_dataclass(origin) or is_typeddict(origin):
            return self._refer_to(origin)
        return {}

    def _refer_to(self, cls: Any) -> Schema:
        if cls not in self._names:
            name = cls.__name__
            while name in self.named:  # A plugin may have a class of the same name.
                name += "_"
            self._names[cls], self.named[name] = name, {}  # The class may refer to itself.
            self.named[name] = self._entry() if cls is Entry else self._record(cls)
        return {"$ref": _REFERENCE.format(name=self._names[cls])}

    def _record(self, cls: Any, *, is_tagged: bool = True) -> Schema:
        properties = {name: self.of_result(kind) for name, kind in get_type_hints(cls).items()}
        if cls is Message:  # Outside `content`, a call is written without its `type`.
            properties["approved"] = self._record(ToolCall, is_tagged=False)
        if is_typeddict(cls):
            return object_schema(properties, sorted(cls.__required_keys__))
        if not attrs.has(cls):
            return object_schema(properties, [field.name for field in dataclasses.fields(cls)])
        fields = attrs.fields(cls)
        schema = object_schema(
            {camel_case(field.name): properties.get(field.name, {}) for field in fields},
            [camel_case(field.name) for field in fields if field.default is attrs.NOTHING],
        )
        if cls in BLOCK_TYPES and is_tagged:
            schema["properties"]["type"] = {"const": BLOCK_TYPES[cls]}
            schema["required"].append("type")
        return schema

    def _entry(self) -> Schema:
        """The form that `plain_entry` gives."""
        properties = self._record(Entry)["properties"] | self._record(Message)["properties"]
        del properties["message"]
        properties |= {"at": {"type": "string", "format": "date-time"}, "text": {"type": "string"}}
        return object_schema(properties, ["seq", "at", "role", "text", "content"])
