"""The plainest value of a JSON Schema, which the offline model gives as its typed answer."""

from typing import Any

_MOST_VALUES = 2_000  # A schema may refer to itself, or ask for a huge array.
_MOST_DEPTH = 20
_TEXTS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00Z",
    "uuid": "00000000-0000-0000-0000-000000000000",
}


class Example:
    """Makes one value. It heeds types, choices and lower bounds, and no other rule."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._definitions = root.get("$defs", {})
        self._values = 0

    def of(self, schema: Any, depth: int = 0) -> object:
        self._values += 1
        if not isinstance(schema, dict) or self._values > _MOST_VALUES or depth > _MOST_DEPTH:
            return None
        if "$ref" in schema:
            return self.of(self._definitions.get(schema["$ref"].rpartition("/")[2]), depth + 1)
        if "const" in schema or schema.get("enum"):
            return schema["const"] if "const" in schema else schema["enum"][0]
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return None if {"type": "null"} in choices else self.of(choices[0], depth + 1)
        kind = schema.get("type")
        match kind[0] if isinstance(kind, list) and kind else kind:
            case "object":
                properties, required = schema.get("properties", {}), schema.get("required", ())
                return {name: self.of(properties.get(name), depth + 1) for name in required}
            case "array":
                count = min(schema.get("minItems", 0), _MOST_VALUES - self._values)
                items = schema.get("prefixItems") or [schema.get("items")] * count
                return [self.of(item, depth + 1) for item in items]
            case "string":
                least = min(schema.get("minLength", 0), _MOST_VALUES)
                text = "offline".ljust(least, ".")[: schema.get("maxLength")]
                return _TEXTS.get(schema.get("format", ""), text)
            case "integer" | "number":
                return schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1)
            case "boolean":
                return False
        return None
