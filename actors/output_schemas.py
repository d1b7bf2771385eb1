"""Checking the JSON Schema of a typed ask, and the model's answer against it.

Any sender may give a schema, so nothing here may take long on the loop. Patterns run on an engine
that never backtracks, and a check that needs many steps moves to a thread, where it has a deadline.
This module is imported only for a typed ask.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import date, datetime, time
from functools import lru_cache
from time import thread_time
from typing import Annotated, Any, Literal, Union
from uuid import UUID

import attrs
import jsonschema
import msgspec
import pydantic_core
import referencing
import referencing.exceptions
import trio
from referencing.jsonschema import DRAFT202012

from tarry.messages import json
from tarry.messages.errors import InvalidInputError
from tarry.messages.output import read_output
from tarry.messages.text import parse_json

_SCHEMA_BYTES = 32 << 10
_SCHEMA_BYTES_PER_TOKEN = 0.3  # The model is shown all of a schema, so it must fit the context.
_COMPILING_SECONDS = 0.1  # All the patterns of one schema may take this much processor time.
_LOOP_CHARS = 16_000  # A longer answer is checked on a thread.
_LOOP_STEPS = 1_000
_THREAD_SECONDS = 2.0
_MOST_DEPTH = 120
_MESSAGE_CHARS = 600
_FORMATS = {"date": date, "date-time": datetime, "time": time, "uuid": UUID}
# With these, jsonschema would run Python's own patterns, or go over to another dialect's rules.
_REFUSED = ("patternProperties", "$schema", "$id", "$dynamicRef", "dependencies")

_Kind = Literal["object", "array", "string", "number", "integer", "boolean", "null"]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Schema = Union["_Keywords", bool]
_Schemas = Annotated[list[_Schema], msgspec.Meta(min_length=1)]


class _Keywords(msgspec.Struct, rename="camel"):
    """The type of each keyword's value. The official metaschema takes far longer to check."""

    type: _Kind | list[_Kind] = "object"
    ref: str = msgspec.field(default="", name="$ref")
    anchor: str = msgspec.field(default="", name="$anchor")
    dynamic_anchor: str = msgspec.field(default="", name="$dynamicAnchor")
    defs: dict[str, _Schema] = msgspec.field(default_factory=dict, name="$defs")
    definitions: dict[str, _Schema] = {}
    properties: dict[str, _Schema] = {}
    dependent_schemas: dict[str, _Schema] = {}
    dependent_required: dict[str, list[str]] = {}
    required: list[str] = []
    enum: list[Any] = []
    all_of: _Schemas = []
    any_of: _Schemas = []
    one_of: _Schemas = []
    prefix_items: _Schemas = []
    items: _Schema = True
    contains: _Schema = True
    content_schema: _Schema = True
    additional_properties: _Schema = True
    property_names: _Schema = True
    unevaluated_items: _Schema = True
    unevaluated_properties: _Schema = True
    not_: _Schema = msgspec.field(default=True, name="not")
    if_: _Schema = msgspec.field(default=True, name="if")
    then: _Schema = True
    else_: _Schema = msgspec.field(default=True, name="else")
    description: str = ""
    format: str = ""
    pattern: Annotated[str, msgspec.Meta(max_length=1_000)] = ""
    unique_items: bool = False
    multiple_of: Annotated[float, msgspec.Meta(gt=0)] = 1
    minimum: float = 0
    maximum: float = 0
    exclusive_minimum: float = 0
    exclusive_maximum: float = 0
    min_length: _Count = 0
    max_length: _Count = 0
    min_items: _Count = 0
    max_items: _Count = 0
    min_contains: _Count = 0
    max_contains: _Count = 0
    min_properties: _Count = 0
    max_properties: _Count = 0


class _TooDeepError(Exception):
    """A check has gone through more schemas within each other than it may."""


class _TooLongError(Exception):
    """A check has used up its steps or its time."""


@attrs.define
class _Allowance:
    """What one check may still use. It has a `deadline` of processor time, or else `steps`."""

    deadline: float | None = None
    steps: int = _LOOP_STEPS
    depth: int = 0

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.depth > _MOST_DEPTH:
            raise _TooDeepError
        if self.steps < 0 if self.deadline is None else thread_time() > self.deadline:
            raise _TooLongError


_allowance: ContextVar[_Allowance] = ContextVar("allowance")


@lru_cache(maxsize=64)
def matcher(pattern: str) -> Callable[[str], bool] | None:
    """A search that takes linear time, or None if the pattern cannot be run that way."""
    schema = pydantic_core.core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
    try:
        return pydantic_core.SchemaValidator(schema).isinstance_python
    except pydantic_core.SchemaError:
        return None


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Exception]:
    if isinstance(value, str) and (matches := matcher(pattern)) and not matches(value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Any) -> Iterator[Exception]:
    """The library's own check compares each pair of items."""
    if (
        wanted
        and isinstance(value, list)
        and len(set(map(json.to_sorted_text, value))) < len(value)
    ):
        yield jsonschema.ValidationError("the array has the same item twice")


def _format(validator: Any, name: str, value: Any, schema: Any) -> Iterator[Exception]:
    if isinstance(value, str) and name in _FORMATS:
        try:
            msgspec.convert(value, _FORMATS[name])
        except msgspec.ValidationError:
            yield jsonschema.ValidationError(f"{value!r} is not a {name}")


def _counted(keyword: Any) -> Any:
    def check(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[Exception]:
        allowance = _allowance.get()
        allowance.spend(1 + len(rule) // 8 if isinstance(rule, list | dict) else 1)
        allowance.depth += 1
        try:
            yield from keyword(validator, rule, value, schema) or ()
        finally:
            allowance.depth -= 1

    return check


_KEYWORDS = {
    **jsonschema.Draft202012Validator.VALIDATORS,
    "pattern": _pattern,
    "uniqueItems": _unique_items,
    "format": _format,
}
_extend: Any = jsonschema.validators.extend
_Validator = _extend(
    jsonschema.Draft202012Validator, {name: _counted(it) for name, it in _KEYWORDS.items()}
)


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema and each one within it, except those that are just true or false."""
    if isinstance(schema, dict):
        yield schema
        for inner in DRAFT202012.subresources_of(schema):
            yield from subschemas(inner)


def checked_schema(given: object, context_tokens: int) -> dict[str, Any]:
    """A copy of the schema that is fit to store. Raises `InvalidInputError`, naming the cause."""
    try:
        if not isinstance(given, dict):
            raise InvalidInputError("it must be a JSON object")
        most = min(_SCHEMA_BYTES, int(context_tokens * _SCHEMA_BYTES_PER_TOKEN))
        if len(encoded := json.dumps(given)) > most:
            raise InvalidInputError(
                f"it has {len(encoded)} bytes, and this agent's limit is {most}"
            )
        schema: dict[str, Any] = parse_json(encoded)
        for name in ("$schema", "$id"):
            schema.pop(name, None)
        msgspec.convert(schema, _Keywords)
        _check_parts(schema)
    except (InvalidInputError, TypeError, msgspec.ValidationError) as error:
        raise InvalidInputError(f"the output schema cannot be used: {error}") from None
    return schema


def _check_parts(schema: dict[str, Any]) -> None:
    parts = {id(part): part for part in subschemas(schema)}
    if refused := [name for part in parts.values() for name in _REFUSED if name in part]:
        raise InvalidInputError(f"`{refused[0]}` is not supported in it")
    spent = 0.0
    for pattern in {part["pattern"] for part in parts.values() if "pattern" in part}:
        started = thread_time()
        if not matcher(pattern):
            raise InvalidInputError(
                f"the pattern {pattern!r} is not valid, is too large, or has a look-around or a "
                "backreference"
            )
        if (spent := spent + thread_time() - started) > _COMPILING_SECONDS:
            raise InvalidInputError("its patterns take too long to compile")
    # The registry is empty, and has no way to fetch.
    resolver = referencing.Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in {part["$ref"] for part in parts.values() if "$ref" in part}:
        try:
            is_pointer = reference == "#" or reference.startswith("#/")
            target = resolver.lookup(reference).contents if is_pointer else None
        except (referencing.exceptions.Unresolvable, ValueError, TypeError):
            target = None
        if id(target) not in parts and not isinstance(target, bool):
            raise InvalidInputError(
                f"it refers to {reference!r}, which is not a schema within it. Nothing is fetched, "
                "so put that definition under `$defs`, and refer to it as `#/$defs/NAME`"
            )
    try:
        _first_error(schema, None, _Allowance())
    except (_TooDeepError, _TooLongError, RecursionError):
        raise InvalidInputError("its references go in a circle, or branch too often") from None


def _first_error(schema: dict[str, Any], value: object, allowance: _Allowance) -> str | None:
    token = _allowance.set(allowance)
    try:
        # Without a registry of its own, the validator would fetch a remote `$ref`.
        first = next(_Validator(schema, registry=referencing.Registry()).iter_errors(value), None)
    finally:
        _allowance.reset(token)
    if first is None:
        return None
    error = jsonschema.exceptions.best_match([first])
    message, half = f"{error.message} - at `{error.json_path}`", _MESSAGE_CHARS // 2
    return message if len(message) <= _MESSAGE_CHARS else f"{message[:half]}…{message[-half:]}"


def _problem(schema: dict[str, Any], text: str, allowance: _Allowance) -> str | None:
    try:
        return _first_error(schema, read_output(text), allowance)
    except (InvalidInputError, OverflowError) as error:
        return str(error)
    except (_TooDeepError, RecursionError):
        return "it is nested too deeply to be checked"


def _problem_on_thread(schema: dict[str, Any], text: str) -> str | None:
    try:
        return _problem(schema, text, _Allowance(thread_time() + _THREAD_SECONDS))
    except _TooLongError:
        return "it takes too long to check"


async def problem_with(text: str, schema: dict[str, Any]) -> str | None:
    """Why the text is not JSON that fits a checked schema, or None if it is."""
    if len(text) <= _LOOP_CHARS:
        try:
            return _problem(schema, text, _Allowance())
        except _TooLongError:
            pass  # The check starts again on a thread.
    return await trio.to_thread.run_sync(_problem_on_thread, schema, text, abandon_on_cancel=True)
