"""Cleaning of text and JSON from outside, so that any of it can be stored and sent on."""

import math
import re
import sys
from typing import Any

from tarry.messages import json, json_outline, limits
from tarry.messages.errors import InvalidInputError, TooLargeError

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NOT_ASCII = re.compile("[^ -~]")
# Python calls these printable, but they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
_CONTAINERS = (dict, list, tuple)
PARSED_BYTES = 320 * limits.MIB  # One JSON text and its values may take so much memory.
_SHORT_CHARS = 1_024  # For less than this, cleaning costs less than to learn that it is needless.
_LARGE_CHARS = limits.MIB
_KEY_BYTES = 160  # Each different key takes about this much memory.
_TOO_MANY = (
    f"the JSON has too many values: they would take over {PARSED_BYTES // limits.MIB} MiB of memory"
)
_TOO_DEEP = f"the JSON is nested more than {limits.JSON_DEPTH} levels deep"


def clean(text: str) -> str:
    """Replace lone surrogates, which no store or provider takes, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out control codes, other than newline and tab, so that a terminal shows them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], clean(text))


def spelled_out(json_text: str) -> str:
    """The same JSON, with an escape for each character that a screen would hide or disguise."""
    return _NOT_ASCII.sub(_escape_if_hidden, json_text)


def _escape_if_hidden(found: re.Match[str]) -> str:
    is_seen = found[0].isprintable() and not _BLANK.match(found[0])
    return found[0] if is_seen else json.lenient_dumps(found[0])[1:-1]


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
        if len(data) < _SHORT_CHARS:
            return clean_json(json.lenient_loads(data))
        return _parse_large(data) if len(data) > _LARGE_CHARS else _parse_medium(data)
    except RecursionError:
        raise InvalidInputError(_TOO_DEEP) from None
    except InvalidInputError:
        raise
    except ValueError as error:
        raise InvalidInputError(f"malformed JSON: {error}") from None


def _as_utf8(data: bytes | str) -> bytes:
    return data.encode(errors="surrogatepass") if isinstance(data, str) else data


def _parse_medium(data: bytes | str) -> Any:
    """The strict parser refuses all that needs cleaning, except long integers and deep nesting."""
    encoded = _as_utf8(data)
    if not json_outline.may_have_long_number(encoded):
        try:
            value = json.loads(encoded)
        except json.JSONDecodeError:
            pass  # The lenient parser takes it, or names the fault.
        else:
            if json_outline.is_shallow(encoded, limits.JSON_DEPTH):
                return value
    return clean_json(json.lenient_loads(data))


def _parse_large(data: bytes | str) -> Any:
    """Parse within `PARSED_BYTES`, make no second copy, and let other threads run meanwhile."""
    if isinstance(data, bytes):
        data = data.decode(json.detect_encoding(data), "surrogatepass")
    needed = 2 * sys.getsizeof(data) + json_outline.estimate_parsed_bytes(_as_utf8(data))
    most_keys = (PARSED_BYTES - needed) // _KEY_BYTES
    if most_keys < 0:
        raise TooLargeError(_TOO_MANY)
    keys: set[str] = set()

    def count_keys(fields: dict[str, Any]) -> dict[str, Any]:
        """The parser gives up the GIL only while it calls Python code such as this."""
        if len(fields) <= most_keys:
            keys.update(fields)
        if max(len(fields), len(keys)) > most_keys:
            raise TooLargeError(_TOO_MANY)
        return fields

    return _clean_in_place(json.lenient_loads(data, object_hook=count_keys), 0)


def _clean_in_place(value: Any, depth: int) -> Any:
    if not isinstance(value, _CONTAINERS):
        return clean_json(value)
    if depth >= limits.JSON_DEPTH:
        raise InvalidInputError(_TOO_DEEP)
    if isinstance(value, list):
        for index, item in enumerate(value):
            value[index] = _clean_in_place(item, depth + 1)
        return value
    assert isinstance(value, dict)
    for key, item in value.items():
        value[key] = _clean_in_place(item, depth + 1)
    if not all(map(str.isascii, value)):
        items = [(clean(key), item) for key, item in value.items()]
        value.clear()
        value.update(items)
    return value
