"""Which JSON value stands for each kind of object that a tool may return.

`simplify` opens one level of an object, and leaves what is inside to the caller. No library is
trusted with a whole result, since it would build all of it before it could be measured, and would
show the fields that a pydantic dataclass excludes. Other libraries' types are known by their
attributes, so that none of those libraries is imported.
"""

import dataclasses
import datetime
import enum
import math
import numbers
import re
from collections import UserString
from collections.abc import Callable, Iterable, Iterator, MappingView, Sequence, Set
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import attrs
import msgspec

from tarry.messages import limits

_DEFAULT_REPR = re.compile(r"<[^\n]{0,300} at 0x[0-9a-fA-F]+>")
_REASON_CHARS = 1_000
_SMALL_ARRAY_ITEMS = 10_000


class UnusableResultError(Exception):
    """A result cannot be given to the model. The message says why."""


def too_large() -> UnusableResultError:
    return UnusableResultError(
        f"it is larger than the limit of {limits.RESULT_BYTES:,} bytes. Ask for less at a time"
    )


def type_name(kind: type) -> str:
    name = kind.__qualname__.rpartition("<locals>.")[2]
    return name if kind.__module__ == "builtins" else f"{kind.__module__}.{name}"


@attrs.frozen
class Members:
    """The keys and values of a JSON object, which may be produced one at a time."""

    pairs: Iterable[tuple[object, object]]


def simplify(value: object) -> Any:
    """Give a JSON scalar, a dict, `Members`, or an iterable that stands for a JSON array.

    Raises `UnusableResultError`. No generator is run here.
    """
    kind: type = type(value)
    try:
        return _rule_for(kind)(value)
    except UnusableResultError:
        raise
    except Exception as error:
        try:
            reason = f"{type(error).__name__}: {error}"[:_REASON_CHARS]
        except Exception:
            reason = type(error).__name__
        problem = f"a value of type {type_name(kind)} could not be encoded ({reason})"
        raise UnusableResultError(problem) from error


def is_cursor(kind: type) -> bool:
    return hasattr(kind, "fetchone") and hasattr(kind, "execute")


def row_of(cursor: Any, row: object) -> object:
    """Give the columns' names to a row that a database cursor gave as a plain tuple."""
    if type(row) is tuple and getattr(cursor, "description", None):
        return _row([column[0] for column in cursor.description], row)
    return row


@lru_cache(maxsize=512)
def _rule_for(kind: type) -> Callable[[Any], Any]:
    """The first rule that fits. Many types fit several, so the order matters."""

    def has(*names: str) -> bool:
        return all(hasattr(kind, name) for name in names)

    has_own_str = any("__str__" in vars(base) for base in kind.__mro__[:-1])
    rules: list[tuple[bool, Callable[[Any], Any]]] = [
        (issubclass(kind, enum.Enum), lambda member: simplify(member.value)),
        (kind in (bool, type(None), dict, list, tuple), lambda value: value),
        (issubclass(kind, str), str.__str__),
        (issubclass(kind, int), _integer),
        (issubclass(kind, float), _float),
        (issubclass(kind, bytes | bytearray | memoryview), _base64),
        (issubclass(kind, datetime.date | datetime.time | datetime.timedelta), _iso_8601),
        (has("__pydantic_serializer__"), _pydantic_model),
        (has("__fields_set__", "dict"), lambda model: model.dict()),  # This is pydantic 1.
        (issubclass(kind, msgspec.Struct), _struct),
        (dataclasses.is_dataclass(kind), _dataclass),
        (attrs.has(kind), _attrs_instance),
        (issubclass(kind, SimpleNamespace), vars),
        (has("_fields", "_asdict"), lambda row: _row(row._fields, row)),
        (has("keys", "items", "__getitem__"), lambda mapping: Members(mapping.items())),
        (has("keys", "__getitem__"), _keyed_row),
        (is_cursor(kind) and has("__iter__"), _cursor),
        (issubclass(kind, UserString), str),
        (issubclass(kind, Sequence | Set | MappingView | Iterator), iter),
        (has("tolist"), _array),
        (type_name(kind).startswith("pandas.") and kind.__name__ == "NAType", lambda _: None),
        (has_own_str or issubclass(kind, numbers.Number), _own_text),
        (has("__iter__"), iter),
    ]
    return next((rule for fits, rule in rules if fits), _refuse)


def _refuse(value: object) -> Any:
    raise UnusableResultError(f"a value of type {type_name(type(value))} has no JSON form")


def _integer(value: int) -> int | str:
    """A number that JSON readers cannot hold becomes its text."""
    number = int.__int__(value)
    return number if -(1 << 63) <= number < 1 << 64 else str(number)


def _float(value: float) -> float | str:
    number = float.__float__(value)
    return number if math.isfinite(number) else str(number)


def _base64(value: bytes) -> Any:
    view = memoryview(value)
    if view.nbytes * 4 // 3 > limits.RESULT_BYTES:
        raise too_large()
    return msgspec.to_builtins(view)


def _iso_8601(value: object) -> Any:
    """Msgspec hands a subclass, such as the `Timestamp` of pandas, to the hook."""
    return msgspec.to_builtins(value, enc_hook=lambda it: getattr(it, "isoformat", it.__str__)())


def _own_text(value: object) -> Any:
    text = str.__str__(str(value))
    return _refuse(value) if _DEFAULT_REPR.fullmatch(text) else text


def _fields(value: object, names: Iterable[str]) -> dict[str, object]:
    found = ((name, getattr(value, name, msgspec.UNSET)) for name in names)
    return {name: item for name, item in found if item is not msgspec.UNSET}


def _dataclass(value: Any) -> dict[str, object]:
    return _fields(value, [field.name for field in dataclasses.fields(value)])


def _attrs_instance(value: Any) -> dict[str, object]:
    names = [field.name for field in attrs.fields(type(value))]
    return _fields(value, [name for name in names if not name.startswith("_")])


def _struct(value: Any) -> object:
    """Open a `msgspec.Struct` as msgspec does, with its tag, its renames and its other options."""
    config, items = value.__struct_config__, msgspec.structs.astuple(value)
    tag = {} if config.tag is None else {config.tag_field: config.tag}
    if config.array_like:
        return [*tag.values(), *items]
    members = dict(zip(value.__struct_encode_fields__, items, strict=True))
    if config.omit_defaults:
        # The defaults belong to the last fields.
        defaults = reversed(value.__struct_defaults__)
        for name, default in zip(reversed(value.__struct_encode_fields__), defaults, strict=False):
            item, factory = members[name], getattr(default, "factory", None)
            if item is default or (type(item) is factory in (list, dict, set) and not item):
                del members[name]
    return tag | {name: item for name, item in members.items() if item is not msgspec.UNSET}


def _row(columns: Iterable[object], items: Iterable[object]) -> dict[object, object]:
    """A join may give two columns one name. The second is then `id_2`, so that both are shown."""
    row: dict[object, object] = {}
    for column, item in zip(columns, items, strict=True):
        name, count = column, 1
        while name in row:
            count += 1
            name = f"{column}_{count}"
        row[name] = item
    return row


def _keyed_row(row: Any) -> object:
    keys = row.keys()
    if isinstance(row, Sequence):  # `sqlite3.Row` is one.
        return _row(keys, row)
    return Members((key, row[key]) for key in keys)


def _cursor(cursor: Any) -> Iterator[object]:
    if getattr(cursor, "description", ()) is None:  # The statement gave no rows.
        return iter(())
    return (row_of(cursor, row) for row in cursor)


def _array(array: Any) -> Any:
    """A large array is read item by item, because its list may be many times the size limit."""
    items = math.prod(max(length, 1) for length in getattr(array, "shape", ()))
    if items > _SMALL_ARRAY_ITEMS:
        return iter(array)
    listed = array.tolist()
    return _own_text(array) if type(listed) is type(array) else simplify(listed)


def _pydantic_model(model: Any) -> Any:
    _refuse_generators(model)
    # Pydantic's warnings quote the value that they are about, which may be a secret.
    dumped = model.__pydantic_serializer__.to_python(
        model, mode="json", warnings=False, fallback=_for_pydantic
    )
    return simplify(dumped)


def _for_pydantic(value: object) -> object:
    """Open a value of a type that pydantic does not know."""
    simple = simplify(value)
    if isinstance(simple, Members):
        return dict(_bounded(simple.pairs))
    return list(_bounded(simple)) if isinstance(simple, Iterator) else simple


def _bounded(items: Iterable[Any]) -> Iterator[Any]:
    for count, item in enumerate(items):
        if count * 2 > limits.RESULT_BYTES:  # Each item takes at least a character and a comma.
            raise too_large()
        yield item


def _refuse_generators(model: object) -> None:
    """Pydantic would read a generator to its end, if it has one, before any of it was measured."""
    seen: set[int] = set()
    waiting: list[Any] = [model]
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        inside: Iterable[object] = ()
        if (fields := getattr(type(value), "__pydantic_fields__", None)) is not None:
            shown = [name for name, field in fields.items() if not field.exclude]
            extra = getattr(value, "__pydantic_extra__", None) or {}
            inside = [*_fields(value, shown).values(), *extra.values()]
        elif dataclasses.is_dataclass(value):
            inside = _dataclass(value).values()
        elif isinstance(value, dict):
            inside = value.values()
        elif isinstance(value, list | tuple):
            inside = value
        elif isinstance(value, Iterator):
            raise UnusableResultError(
                f"a value of type {type_name(type(model))} holds a generator or an iterator, "
                "where a pydantic model must hold a list"
            )
        waiting += (item for item in inside if not isinstance(item, (str, int, float)))
