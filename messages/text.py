"""Cleaning of text and JSON from outside, so that any of it can be stored and sent on."""

import math
import re
from typing import Any

from tarry.messages import json, limits
from tarry.messages.errors import InvalidInputError

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_CONTAINERS = (dict, list, tuple)
_TOO_DEEP = f"the JSON is nested more than {limits.JSON_DEPTH} levels deep"


def clean(text: str) -> str:
    """Replace lone surrogates, which no store or provider takes, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out control codes, other than newline and tab, so that a terminal shows them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], clean(text))


def clean_json(value: Any, depth: int = 0) -> Any:
    """Clean every string and key. A number that JSON readers cannot hold becomes its text."""
    if isinstance(value, str):
        return value if value.isascii() else clean(value)
    if isinstance(value, _CONTAINERS):
        depth += 1
        if depth > limits.JSON_DEPTH:
            raise InvalidInputError(_TOO_DEEP)
        if isinstance(value, dict):
            return {clean(str(key)): clean_json(item, depth) for key, item in value.items()}
        return [clean_json(item, depth) for item in value]
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def parse_json(data: bytes | str) -> Any:
    """Parse and clean JSON from outside. Raises `InvalidInputError`, naming the cause."""
    try:
        return clean_json(json.lenient_loads(data))
    except RecursionError:
        raise InvalidInputError(_TOO_DEEP) from None
    except InvalidInputError:
        raise
    except ValueError as error:
        raise InvalidInputError(f"malformed JSON: {error}") from None
