"""Mending a tool's JSON Schema into a form that every provider takes.

The tool still checks its arguments against the whole schema, so a looser one here is safe.
"""

from collections.abc import Mapping
from typing import Any

from tarry.actors.ports import ToolSpec
from tarry.messages import json

_CHOICES = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_CHOICES, "allOf", "$ref", "enum", "const", "not")
# The value of each of these keywords is a schema, or a list of schemas.
_HOLD_SCHEMAS = (*_CHOICES, "allOf", "items", "prefixItems", "additionalProperties", "not")
# The value of each of these is a table of schemas.
_HOLD_TABLES = ("properties", "patternProperties", "$defs", "definitions")
_INTO_A_BRANCH = ("#/anyOf/", "#/oneOf/", "#/allOf/")
_MOST_DEPTH = 4  # References at the top are followed this far, in case they form a loop.


def mended(tool: ToolSpec) -> ToolSpec:
    """The tool with one object at the top of its schema, and `items` in each array."""
    schema = tool.schema
    properties, required = _merge(schema, schema, _MOST_DEPTH)
    top = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    top |= {"type": "object", "properties": properties}
    if required or "required" in top:
        top["required"] = required
    description = tool.description
    branches = [branch for key in _CHOICES for branch in _schemas_in(schema.get(key))]
    if any(needs := [_merge(branch, schema, _MOST_DEPTH)[1] for branch in branches]):
        sets = " or ".join(dict.fromkeys(map(json.to_text, needs)))
        description = f"{description}\n\nGive one of these sets of arguments: {sets}".lstrip()
    return ToolSpec(tool.name, description, _with_items(top))


def _schemas_in(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _merge(
    schema: Mapping[str, Any], root: Mapping[str, Any], depth: int
) -> tuple[dict[str, Any], list[str]]:
    """Every property that some branch has, and the names of those that all cases require."""
    own, needed = schema.get("properties"), schema.get("required")
    properties = dict(own) if isinstance(own, dict) else {}
    required = [name for name in needed if isinstance(name, str)] if type(needed) is list else []
    if not depth:
        return properties, required
    for part in (*_schemas_in(schema.get("allOf")), *_referred_to(schema.get("$ref"), root)):
        more, also_required = _merge(part, root, depth - 1)
        properties, required = more | properties, required + also_required
    for key in _CHOICES:
        branches = [_merge(each, root, depth - 1) for each in _schemas_in(schema.get(key))]
        forms: dict[str, list[Any]] = {}
        for more, _ in branches:
            for name, form in more.items():
                if form not in forms.setdefault(name, []):
                    forms[name].append(form)
        for name, each in forms.items():
            properties.setdefault(name, each[0] if len(each) == 1 else {"anyOf": each})
        if branches:
            required += [it for it in branches[0][1] if all(it in each for _, each in branches)]
    return properties, list(dict.fromkeys(required))


def _referred_to(reference: object, root: Any) -> list[dict[str, Any]]:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return []
    for step in reference.split("/")[1:]:
        root = root.get(step) if isinstance(root, dict) else None
    return _schemas_in([root])


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    if str(schema.get("$ref")).startswith(_INTO_A_BRANCH):  # Those branches have been merged away.
        del result["$ref"]
    for key, value in schema.items():
        if key in _HOLD_SCHEMAS:
            result[key] = _with_items(value)
        elif key in _HOLD_TABLES and isinstance(value, dict):
            result[key] = {name: _with_items(each) for name, each in value.items()}
    kind = schema.get("type")
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    if is_array and not isinstance(schema.get("items"), dict):
        result["items"] = {}
    return result
