"""The schema of a function's arguments, and the check of a call against it.

Msgspec checks each parameter that it can, because it is fast and is loaded already. Pydantic checks
a parameter that uses any of pydantic's types or constraints, or whose type msgspec does not know.
"""

from collections.abc import Callable
from typing import Any

import attrs
import msgspec

from tarry.actors.ports import Invocation
from tarry.messages.errors import InvalidInputError
from tarry.tools.hints import is_field, needs_pydantic, parts_of
from tarry.tools.parameters import NO_DEFAULT, Parameter, described_in, read_parameters


@attrs.frozen
class Arguments:
    """What a model must give a function, and how that becomes the function's keywords."""

    schema: dict[str, Any]
    keywords: Callable[[Invocation], dict[str, Any]]  # It raises `InvalidInputError`.


def _field(parameter: Parameter) -> tuple[str, Any, Any]:
    default = msgspec.NODEFAULT if parameter.default is NO_DEFAULT else parameter.default
    if isinstance(default, list | dict | set) and default:
        default = msgspec.field(default_factory=default.copy)
    return parameter.name, parameter.hint, default


def _struct(fields: list[Any]) -> type[msgspec.Struct]:
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _schema(struct: type[msgspec.Struct]) -> dict[str, Any]:
    whole = msgspec.json.schema(struct)
    definitions = whole["$defs"]
    schema: dict[str, Any] = definitions.pop(whole["$ref"].rpartition("/")[2])
    del schema["title"]
    return schema | {"$defs": definitions} if definitions else schema


def _refuse_unknown_type(kind: type) -> dict[str, Any]:
    """Msgspec would accept an unknown type that has a description, and then refuse every call."""
    raise TypeError(kind)


def _suits_msgspec(parameter: Parameter) -> bool:
    try:
        parts = parts_of(parameter.hint)
    except (NameError, TypeError) as error:
        raise parameter.undefined(error) from error
    if is_field(parameter.default) or any(map(needs_pydantic, parts)):
        return False
    try:
        msgspec.json.schema(_struct([_field(parameter)]), schema_hook=_refuse_unknown_type)
    except (TypeError, ValueError) as error:
        if not str(error).startswith("Can only set"):  # That is a constraint on the wrong type.
            return False
        raise parameter.problem(f"cannot be checked: {error}. Change its annotation") from error
    return True


def _describe(schema: dict[str, Any], description: str | None) -> None:
    if description and not any("description" in it for it in (schema, *schema.get("anyOf", ()))):
        schema["description"] = description


def read_arguments(function: Any, docstring: str) -> Arguments:
    """Raises `NotAToolError` if some parameter cannot be described and checked."""
    every = read_parameters(function)
    injected = [each.name for each in every if each.hint in (Invocation, Invocation | None)]
    parameters = [each for each in every if each.name not in injected]
    fields = {each.name: _field(each) for each in parameters}
    keys = {name: name for name in fields}
    model = None
    if others := [each for each in parameters if not _suits_msgspec(each)]:
        from tarry.tools.pydantic_arguments import build_model

        model = build_model(others, taken=set(fields))
        keys |= model.keys
        # Msgspec still finds the arguments that are missing or unknown, and passes these through.
        for name, key in model.keys.items():
            default = msgspec.NODEFAULT if name in model.required else None
            fields[name] = (name, Any, msgspec.field(default=default, name=key))
    struct = _struct(list(fields.values()))
    schema = _schema(struct)
    if model:
        model.add_to(schema)
    described = described_in(docstring) if keys else {}
    for name, key in keys.items():
        _describe(schema["properties"][key], described.get(name))

    def keywords(invocation: Invocation) -> dict[str, Any]:
        arguments = invocation.call.arguments
        try:
            given = msgspec.structs.asdict(msgspec.convert(arguments, struct))
        except msgspec.ValidationError as error:
            raise InvalidInputError(str(error)) from None
        if model:
            given |= model.check(arguments)
        for name in injected:
            given[name] = invocation
        return given

    return Arguments(schema, keywords)
