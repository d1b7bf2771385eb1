"""Checking each value of a config against its annotation, for a config that is built in code.

An error names the type of a wrong value and never the value, which may be a secret.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from tarry.messages.errors import ConfigError

_NAMES: dict[object, str] = {
    str: "a string",
    bytes: "bytes",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    NoneType: "None",
    Path: "a path",
    Sequence: "a list",
    Mapping: "a dict",
    dict: "a dict",
    Callable: "a function",
}


def check_types(_: type, fields: "list[attrs.Attribute[Any]]") -> "list[attrs.Attribute[Any]]":
    """A `field_transformer` for attrs. Each field's own validator then sees only the right type."""

    def check(_: object, field: "attrs.Attribute[Any]", value: object) -> None:
        _check(field.name, value, field.type)

    return [
        field.evolve(validator=attrs.validators.and_(check, *filter(None, [field.validator])))
        for field in fields
    ]


def to_path(value: str | PathLike[str]) -> Path:
    """Convert a path. A value of any other type passes through, for `check_types` to refuse."""
    return Path(value) if isinstance(value, str | PathLike) else value


def options_of(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the annotation alone."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _check(key: str, value: Any, annotation: Any) -> None:
    options = options_of(annotation)
    option = next((each for each in options if _fits(value, each)), None)
    if option is None:
        *others, last = (name for each in options for name in _describe(each))
        wanted = f"{', '.join(others)} or {last}" if others else last
        is_bad_choice = isinstance(value, str) and any(get_origin(it) is Literal for it in options)
        found = "another string" if is_bad_choice else _describe_value(value)
        raise ConfigError(f"{key} must be {wanted}, not {found}")
    if get_origin(option) is Sequence:
        for index, item in enumerate(value):
            _check(f"{key}[{index}]", item, get_args(option)[0])
    elif get_origin(option) is Mapping:
        for name, item in value.items():
            _check(f"each key of {key}", name, get_args(option)[0])
            _check(f"{key}.{name}", item, get_args(option)[1])


def _fits(value: object, annotation: Any) -> bool:
    """Whether the value itself has the type. The items of a list or a dict are not looked at."""
    kind = get_origin(annotation) or annotation
    if kind is Any:
        return True
    if kind is Literal:
        return isinstance(value, str) and value in get_args(annotation)
    if kind is Sequence:  # A set or a dict's values will do, but not an iterator, which runs out.
        return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
    if kind in (int, float):
        return isinstance(value, int | kind) and not isinstance(value, bool)
    if isinstance(value, type) and kind is not Callable:  # A class can pass for a protocol.
        return False
    return isinstance(value, kind)


def _describe(annotation: Any) -> list[str]:
    kind = get_origin(annotation) or annotation
    if kind is Literal:
        return [f'"{choice}"' for choice in get_args(annotation)]
    return [_NAMES.get(kind) or _with_article(kind.__name__.removesuffix("Like"))]


def _describe_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, type):
        return f"the class {value.__name__}"
    if isinstance(value, float):
        return "a float"
    return _NAMES.get(type(value)) or _with_article(type(value).__name__)


def _with_article(name: str) -> str:
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"
