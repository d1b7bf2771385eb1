"""The rules and the errors that OpenAI's two APIs share."""

from tests.models.fakes.base import InvalidError, require


def error_body(refusal):
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    error = {"message": refusal.message, "type": kind, "param": refusal.param}
    return {"error": error | {"code": refusal.code}}


def check_keys(value, where, required, optional):
    """Both kinds of key are given as names with spaces between them."""
    for key in required.split():
        message = f"Missing required parameter: '{where}{key}'."
        require(key in value, message, code="missing_required_parameter", param=where + key)
    for key in sorted(value.keys() - {*required.split(), *optional.split()}):
        message = f"Unknown parameter: '{where}{key}'."
        raise InvalidError(message, code="unknown_parameter", param=where + key)


def check_one_of(value, choices, param):
    if value not in choices:
        known = ", ".join(map(repr, choices))
        message = f"Invalid value: '{value}'. Supported values are: {known}."
        raise InvalidError(message, code="invalid_value", param=param)


def check_functions(functions, most, param):
    """In `param`, `{}` stands for the index of a function whose schema is invalid."""
    require(
        not most or len(functions) <= most,
        f"Invalid 'tools': array too long. Expected an array with maximum length {most}, "
        f"but got an array with length {len(functions)} instead.",
        code="array_above_max_length",
        param="tools",
    )
    for index, function in enumerate(functions):
        if problem := schema_problem(function.get("parameters", {"type": "object"})):
            message = f"Invalid schema for function '{function['name']}': {problem}"
            raise InvalidError(
                message, code="invalid_function_parameters", param=param.format(index)
            )


def schema_problem(schema):
    if (kind := schema.get("type")) != "object":
        return f"""schema must be a JSON Schema of 'type: "object"', got 'type: "{kind}"'."""
    if schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "const", "not"}:
        return (
            "schema must have type 'object' and not have "
            "'oneOf'/'anyOf'/'allOf'/'enum'/'const'/'not' at the top level."
        )
    for path, inner in subschemas(schema, ()):
        kinds = inner.get("type")
        if "array" in (kinds if isinstance(kinds, list) else [kinds]) and "items" not in inner:
            return f"In context={path}, array schema missing items."
    return None


def subschemas(schema, path):
    if not isinstance(schema, dict):
        return
    yield path, schema
    for key in ("properties", "$defs", "definitions"):
        for name, inner in schema.get(key, {}).items():
            yield from subschemas(inner, (*path, key, name))
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        for index, inner in enumerate(schema.get(key, ())):
            yield from subschemas(inner, (*path, key, str(index)))
    for key in ("items", "additionalProperties"):
        yield from subschemas(schema.get(key), (*path, key))
