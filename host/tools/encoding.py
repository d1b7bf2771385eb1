"""Writing a tool's result as JSON, piece by piece, so that the work ends at the size limit."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from types import GeneratorType
from typing import Any

from tarry.messages import json, limits
from tarry.messages.text import clean
from tarry.tools.values import Members, UnusableResultError, simplify, too_large, type_name

_SLICE_CHARS = 1 << 16
_SMALLEST_INT, _LARGEST_INT = -(1 << 63), (1 << 64) - 1


def closing_generator(items: object) -> AbstractContextManager[object]:
    """Run a generator's `finally` now and on this thread, even if it was not read to its end."""
    return closing(items) if isinstance(items, GeneratorType) else nullcontext()


class JsonWriter:
    """Appends JSON to `data`. Raises `UnusableResultError` once that is over `room_bytes`."""

    __slots__ = ("_room_bytes", "data")

    def __init__(self, room_bytes: int) -> None:
        self.data = bytearray()
        self._room_bytes = room_bytes

    def write(self, value: Any, depth: int = 0) -> None:
        kind = type(value)
        if kind is str:
            self._write_text(value)
        elif (
            (kind is int and _SMALLEST_INT <= value <= _LARGEST_INT)
            or (kind is float and math.isfinite(value))
            or kind is bool
            or value is None
        ):
            self.data += json.dumps(value)
        else:
            self._write_other(value, depth + 1)
        if len(self.data) > self._room_bytes:
            raise too_large()

    def _write_other(self, value: Any, depth: int) -> None:
        kind = type(value)
        simple = value if kind is dict or kind is list or kind is tuple else simplify(value)
        if simple is None or isinstance(simple, (str, int, float)):
            self.write(simple)
        elif depth > limits.JSON_DEPTH:
            raise UnusableResultError(
                f"a value of type {type_name(kind)} contains itself, "
                f"or is nested more than {limits.JSON_DEPTH} levels deep"
            )
        elif type(simple) is dict:
            self._write_object(simple.items(), depth)
        elif type(simple) is Members:
            self._write_object(simple.pairs, depth)
        elif type(simple) is GeneratorType:
            with closing(simple):
                self._write_array(simple, depth)
        else:
            self._write_array(simple, depth)

    def _write_text(self, text: str) -> None:
        if len(text) <= _SLICE_CHARS:
            self.data += json.dumps(text if text.isascii() else clean(text))
            return
        # Escapes can make text six times as long, so a long text is measured as it is written.
        self.data += b'"'
        for start in range(0, len(text), _SLICE_CHARS):
            self.data += json.dumps(clean(text[start : start + _SLICE_CHARS]))[1:-1]
            if len(self.data) > self._room_bytes:
                raise too_large()
        self.data += b'"'

    def _write_array(self, items: Iterable[object], depth: int) -> None:
        separator = b"["
        for item in items:
            self.data += separator
            separator = b","
            self.write(item, depth)
        self.data += b"]" if separator == b"," else b"[]"

    def _write_object(self, pairs: Iterable[tuple[object, object]], depth: int) -> None:
        separator = b"{"
        for key, item in pairs:
            self.data += separator
            separator = b","
            if type(key) is str:
                self._write_text(key)
            else:
                self._write_key(key, depth)
            self.data += b":"
            self.write(item, depth)
        self.data += b"}" if separator == b"," else b"{}"

    def _write_key(self, key: object, depth: int) -> None:
        """JSON has only text for keys, so any other key is written as the text of its JSON."""
        start = len(self.data)
        self.write(str(key) if key is None or isinstance(key, bool) else key, depth)
        if not self.data.startswith(b'"', start):
            text = self.data[start:].decode()
            del self.data[start:]
            self._write_text(text)
