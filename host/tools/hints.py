"""Finding out whose constraints a type hint holds, at any depth.

Msgspec ignores pydantic's constraints without a word, and pydantic ignores msgspec's. So a hint is
searched before either library is given it. Nothing here imports pydantic.
"""

import dataclasses
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import attrs
import msgspec

_PYDANTIC_PACKAGES = ("pydantic", "pydantic_core", "annotated_types")


def parts_of(hint: Any) -> list[Any]:
    """Every type, `Annotated` extra and field default in `hint`. Raises `NameError`."""
    found: dict[int, Any] = {}
    waiting = [hint]
    while waiting:
        part = waiting.pop()
        if id(part) not in found:
            found[id(part)] = part
            waiting += _inside(part)
    return list(found.values())


def is_typed_dict(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__total__")


def _inside(part: Any) -> Iterator[Any]:
    origin = get_origin(part)
    if origin is Annotated:
        yield from get_args(part)
    elif origin is not None:
        if origin not in (Literal, typing.ClassVar):
            yield from (origin, *get_args(part))
    elif isinstance(part, type):
        yield from _inside_class(part)
    elif isinstance(part, TypeVar):
        yield from (part.__bound__, *part.__constraints__)
    elif isinstance(part, typing.NewType):
        yield part.__supertype__
    elif type(part).__name__ == "TypeAliasType":
        yield part.__value__
    elif type(part).__name__ == "FieldInfo":
        yield from getattr(part, "metadata", ())


def _inside_class(kind: Any) -> Iterator[Any]:
    if hasattr(kind, "__pydantic_fields__"):
        for field in kind.__pydantic_fields__.values():
            yield from (field.annotation, *field.metadata)
        return
    if dataclasses.is_dataclass(kind):
        defaults = [field.default for field in dataclasses.fields(kind)]
    elif attrs.has(kind):
        defaults = [field.default for field in attrs.fields(kind)]
    elif issubclass(kind, msgspec.Struct):
        defaults = list(kind.__struct_defaults__)
    elif is_typed_dict(kind) or hasattr(kind, "_field_defaults"):
        defaults = list(getattr(kind, "_field_defaults", {}).values())
    else:
        return
    yield from filter(is_field, defaults)
    yield from typing.get_type_hints(kind, include_extras=True).values()


def comes_from(part: object, *packages: str) -> bool:
    """Whether `part` is a class from one of `packages`, a subclass of one, or an instance."""
    kind = part if isinstance(part, type) else type(part)
    return any(
        f"{base.__module__}.".startswith(f"{package}.")
        for base in kind.__mro__
        for package in packages
    )


def is_field(default: object) -> bool:
    """Whether a default is the result of `pydantic.Field(...)`."""
    return any(base.__name__ == "FieldInfo" for base in type(default).__mro__)


def needs_pydantic(part: object) -> bool:
    kind = part if isinstance(part, type) else type(part)
    signs = (
        "__get_pydantic_core_schema__",
        "__pydantic_validator__",
        "__pydantic_config__",
        "__is_annotated_types_grouped_metadata__",
    )
    return comes_from(kind, *_PYDANTIC_PACKAGES) or any(hasattr(kind, sign) for sign in signs)
