"""The parameters that pydantic checks. This module is imported only for a tool that has some."""

import sys
import typing
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

import annotated_types
import attrs
import msgspec
import pydantic
import typing_extensions
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from tarry.messages import json
from tarry.messages.errors import InvalidInputError
from tarry.tools.hints import comes_from, is_typed_dict, needs_pydantic, parts_of
from tarry.tools.parameters import NO_DEFAULT, Parameter

_ERRORS_SHOWN = 10
# `msgspec.Meta` and `pydantic.Field` give these options the same names and meanings.
_SHARED_OPTIONS = (
    *("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length"),
    *("title", "description", "examples"),
)


class _SchemaWriter(GenerateJsonSchema):
    """Leaves out the titles that only repeat a name, and the defaults that have no JSON."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@attrs.frozen
class PydanticArguments:
    """Some of a function's parameters, as the fields of one pydantic model."""

    model: type[pydantic.BaseModel]
    keys: dict[str, str]  # A parameter's key in the arguments is its alias, or else its name.
    required: set[str]

    def add_to(self, schema: dict[str, Any]) -> None:
        """Describe these parameters in the schema of all the arguments."""
        taken, suffix = schema.get("$defs", {}), ""
        while True:  # Msgspec may have defined a type of the same name for another parameter.
            own = _schema(self.model, suffix)
            definitions = {name + suffix: it for name, it in own.get("$defs", {}).items()}
            if not definitions.keys() & taken.keys():
                break
            suffix += "_"
        schema["properties"] |= own["properties"]
        if definitions:
            schema["$defs"] = taken | definitions

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Give these parameters' values by name. Raises `InvalidInputError`."""
        given = {key: arguments[key] for key in self.keys.values() if key in arguments}
        try:
            # A strict model takes a date or an enum as text only if it is told that this is JSON.
            checked = self.model.model_validate_json(json.dumps(given))
        except pydantic.ValidationError as error:
            raise InvalidInputError(_explain(error)) from None
        return {name: vars(checked)[_field_name(name)] for name in self.keys}


def _field_name(name: str) -> str:
    """A model may not have a field called `_id`, `schema` or `model_config`, as a function may."""
    return f"parameter_{name}"


def _schema(model: type[pydantic.BaseModel], suffix: str = "") -> dict[str, Any]:
    template = "#/$defs/{model}" + suffix
    return model.model_json_schema(ref_template=template, schema_generator=_SchemaWriter)


def _explain(error: pydantic.ValidationError) -> str:
    problems = []
    for each in error.errors(include_url=False, include_input=False)[:_ERRORS_SHOWN]:
        path = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in each["loc"])
        problems.append(f"{each['msg']} - at `${path}`")
    if (more := error.error_count() - _ERRORS_SHOWN) > 0:
        problems.append(f"and {more} more")
    return "; ".join(problems)


def _as_field(extra: object) -> object:
    if not isinstance(extra, msgspec.Meta) or extra.tz is not None:
        return extra
    options = {name: getattr(extra, name) for name in _SHARED_OPTIONS}
    options["json_schema_extra"] = extra.extra_json_schema
    return pydantic.Field(**{name: it for name, it in options.items() if it is not None})


def _translate(hint: Any, copies: dict[type, Any]) -> Any:
    """The same hint in pydantic's terms. The user's classes are never changed."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return Annotated[(_translate(arguments[0], copies), *map(_as_field, arguments[1:]))]
    if origin not in (None, Literal):
        translated = tuple(_translate(each, copies) for each in arguments)
        if all(new is old for new, old in zip(translated, arguments, strict=True)):
            return hint
        generic: Any = typing.Union if origin is UnionType else origin
        return generic[translated if len(translated) > 1 else translated[0]]
    if is_typed_dict(hint) and type(hint).__module__ == "typing" and sys.version_info < (3, 12):
        return copies.get(hint) or _copy_typed_dict(hint, copies)
    return hint


def _copy_typed_dict(original: Any, copies: dict[type, Any]) -> Any:
    """Before Python 3.12, pydantic takes only the `TypedDict` of typing_extensions."""
    define: Any = typing_extensions.TypedDict
    copy = copies[original] = define(original.__name__, {})  # Its fields may refer to it.
    for name in ("__doc__", "__module__", "__required_keys__", "__optional_keys__"):
        setattr(copy, name, getattr(original, name))
    if hasattr(original, "__pydantic_config__"):
        copy.__pydantic_config__ = original.__pydantic_config__
    hints = typing.get_type_hints(original, include_extras=True)
    copy.__annotations__ = {name: _translate(hint, copies) for name, hint in hints.items()}
    return copy


def _refuse_what_is_ignored(parameter: Parameter, hint: Any) -> None:
    for part in (*parts_of(hint), parameter.default):
        if comes_from(part, "pydantic.v1"):
            raise parameter.problem("uses pydantic.v1. Import its names from pydantic instead")
        if isinstance(part, annotated_types.Timezone):
            raise parameter.problem(
                "has a Timezone constraint, which pydantic would ignore. "
                "Use pydantic.AwareDatetime or pydantic.NaiveDatetime"
            )
        if isinstance(part, msgspec.Meta):
            raise parameter.problem(
                f"is checked by pydantic, which would ignore its {part!r}. "
                "Write that constraint with pydantic.Field or one of pydantic's types"
            )


def _unusable(parameter: Parameter, error: Exception) -> Exception:
    parts = parts_of(parameter.hint)
    records = [
        part.__name__
        for part in parts
        if isinstance(part, type) and (attrs.has(part) or issubclass(part, msgspec.Struct))
    ]
    if records and any(map(needs_pydantic, (*parts, parameter.default))):
        return parameter.problem(
            f"mixes pydantic with {records[0]}, which pydantic cannot check. Make {records[0]} a "
            "dataclass or a pydantic model, or write the constraints with msgspec.Meta"
        )
    code = getattr(error, "code", None)
    if code in ("schema-for-unknown-type", "invalid-for-json-schema"):
        shown = parameter.hint.__name__ if isinstance(parameter.hint, type) else parameter.hint
        return parameter.problem(
            f"has the type {shown}, which cannot be made from JSON. Use plain values, dataclasses "
            "or pydantic models. If the model is not to give it, bind it with functools.partial"
        )
    reason = getattr(error, "message", None) or error
    return parameter.problem(f"cannot be checked: {reason}")


def _key(parameter: Parameter, hint: Any) -> str:
    extras = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    fields = [each for each in (*extras, parameter.default) if isinstance(each, FieldInfo)]
    aliases = [field.validation_alias for field in fields if field.validation_alias]
    key = aliases[-1] if aliases else parameter.name
    if not isinstance(key, str):
        raise parameter.problem("has an alias that is not one name. Give it a string as its alias")
    return key


def build_model(parameters: list[Parameter], taken: set[str]) -> PydanticArguments:
    """`taken` has the names of all the function's parameters. Raises `NotAToolError`."""
    fields: dict[str, Any] = {}
    keys: dict[str, str] = {}
    copies: dict[type, Any] = {}
    for parameter in parameters:
        hint = _translate(parameter.hint, copies)
        _refuse_what_is_ignored(parameter, hint)
        key = _key(parameter, hint)
        if key != parameter.name and key in {*taken, *keys.values()}:
            raise parameter.problem(f"has the alias {key!r}, which is taken. Choose another")
        keys[parameter.name] = key
        field: Any = Annotated[hint, pydantic.Field(validation_alias=key)]
        if parameter.default is not NO_DEFAULT:
            field = (field, parameter.default)
        fields[_field_name(parameter.name)] = field
        try:  # Each is tried alone, so that an error can name it.
            _schema(pydantic.create_model("Arguments", value=field))
        except Exception as error:
            raise _unusable(parameter, error) from error
    model = pydantic.create_model("Arguments", **fields)
    required = {name for name in keys if model.model_fields[_field_name(name)].is_required()}
    return PydanticArguments(model, keys, required)
