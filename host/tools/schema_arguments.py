"""Arguments that a JSON Schema describes. This module is imported only for a `SchemaTool`."""

from collections.abc import Callable, Mapping
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from tarry.messages import json
from tarry.messages.errors import InvalidInputError
from tarry.tools.parameters import NotAToolError

_MESSAGE_CHARS = 1_000


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError
    return dict(value)


def checked_schema(given: object) -> dict[str, Any]:
    """A copy of `given` that providers take. Raises `NotAToolError`."""
    if not isinstance(given, Mapping):
        raise NotAToolError(
            "its schema must be a dictionary. For a pydantic model, give `model_json_schema()`"
        )
    try:
        schema: dict[str, Any] = json.loads(json.dumps(given, default=_as_dict))
    except TypeError as error:
        raise NotAToolError(f"its schema is not JSON: {error}") from error
    if not isinstance(schema.get("$schema", ""), str):
        raise NotAToolError("its schema is not valid: `$schema` must be a string")
    try:
        _validator_class(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise NotAToolError(f"its schema is not valid: {_explain(error)}") from error
    if schema.setdefault("type", "object") != "object":
        raise NotAToolError('its schema must have the type "object", as arguments have names')
    root = referencing.Resource.from_contents(schema, referencing.jsonschema.DRAFT202012)
    _check_references(root, referencing.Registry().resolver_with_root(root))
    return schema


def _check_references(resource: referencing.Resource[Any], resolver: Any) -> None:
    contents = resource.contents if isinstance(resource.contents, dict) else {}
    for reference in filter(None, (contents.get("$ref"), contents.get("$dynamicRef"))):
        try:
            resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, ValueError):
            raise NotAToolError(
                f"its schema refers to {reference!r}, which is not part of it. "
                "Nothing is fetched, so put that definition under `$defs`"
            ) from None
    for inner in resource.subresources():
        _check_references(inner, resolver.in_subresource(inner))


def _validator_class(schema: dict[str, Any]) -> Any:
    return jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)


def _explain(error: jsonschema.ValidationError | jsonschema.SchemaError) -> str:
    message, half = error.message, _MESSAGE_CHARS // 2
    if len(message) > _MESSAGE_CHARS:  # The message starts with the value, and ends with the rule.
        message = f"{message[:half]}…{message[-half:]}"
    return f"{message} - at `{error.json_path}`"


def checker(schema: dict[str, Any]) -> Callable[[dict[str, Any]], None]:
    """A function that raises `InvalidInputError` unless its arguments fit `schema`."""
    # Without a registry of its own, the validator would fetch a remote `$ref`.
    validator = _validator_class(schema)(schema, registry=referencing.Registry())

    def check(arguments: dict[str, Any]) -> None:
        if error := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            raise InvalidInputError(_explain(error))

    return check
