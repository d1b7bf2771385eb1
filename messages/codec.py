"""JSON for every message: camelCase, with defaults left out. The store uses the same form."""

from datetime import UTC, datetime
from typing import Any, TypeVar

import attrs
from cattrs import Converter
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from cattrs.strategies import configure_tagged_union

from tarry.messages import json
from tarry.messages.history import Block, Document, Image, Text, Thinking, ToolCall

T = TypeVar("T")

BLOCK_TYPES: dict[type, str] = {
    Text: "text",
    Image: "image",
    Document: "document",
    Thinking: "thinking",
    ToolCall: "toolCall",
}


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def renames(cls: type) -> dict[str, Any]:
    """cattrs' overrides that give each field of a class its camelCase name.

    A field whose metadata has "always" is written even when it has its default.
    """
    return {
        field.name: override(
            rename=camel_case(field.name),
            omit_if_default=False if "always" in field.metadata else None,
        )
        for field in attrs.fields(cls)
    }


converter = Converter(detailed_validation=False)
converter.register_unstructure_hook_factory(
    attrs.has,
    lambda cls: make_dict_unstructure_fn(
        cls, converter, _cattrs_omit_if_default=True, **renames(cls)
    ),
)
converter.register_structure_hook_factory(
    attrs.has, lambda cls: make_dict_structure_fn(cls, converter, **renames(cls))
)
configure_tagged_union(Block, converter, tag_name="type", tag_generator=BLOCK_TYPES.__getitem__)

# Every message has content, and the generic hooks for tuples cost more than all its other fields.
_to_block = converter.get_structure_hook(Block)
_from_block = converter.get_unstructure_hook(Block)
converter.register_structure_hook_func(
    lambda kind: kind == tuple[Block, ...],
    lambda blocks, _: tuple([_to_block(block, Block) for block in blocks]),
)
converter.register_unstructure_hook_func(
    lambda kind: kind == tuple[Block, ...], lambda blocks: list(map(_from_block, blocks))
)
converter.register_unstructure_hook_func(lambda kind: kind == frozenset[str], sorted)


def to_plain(value: object) -> Any:
    return converter.unstructure(value)


def to_json(value: object) -> bytes:
    return json.dumps(converter.unstructure(value))


def from_json(data: bytes | str, cls: type[T]) -> T:
    """Read JSON that `to_json` wrote. Input from users needs stricter checks than these."""
    return converter.structure(json.loads(data), cls)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def stored_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """An entry as HTTP gives it, in the form that `converter` reads."""
    return {**entry, "at": datetime.fromisoformat(entry["at"]).timestamp(), "message": entry}
