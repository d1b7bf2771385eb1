"""Server-sent events: from the bytes of a stream, however they are split, to each event's value."""

from typing import Any

from tarry.messages import json

_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19


class EventSplitter:
    """Owns the unfinished event of one stream. Only the `data` of an event matters."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()  # The event's finished lines, each with a line feed after it.
        self._follows_return = False

    @property
    def held_bytes(self) -> int:
        return len(self._line) + len(self._data)

    def split(self, received: bytes) -> list[bytes]:
        """Take more of the stream, and return the data of each event that it completes."""
        if self._follows_return:
            received = received.removeprefix(b"\n")
        self._follows_return = received.endswith(b"\r")
        if b"\r" in received:
            received = received.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = received.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        events, data = [], self._data
        for line in lines:
            if not line:
                if len(data) > 1:
                    events.append(bytes(data[:-1]))
                data.clear()
            elif line[:5] == b"data:":
                data += line[6:] if line[5:6] == b" " else line[5:]
                data += b"\n"
        return events


def parse_event(data: bytes) -> Any:
    """Return an event's JSON value, or None for `[DONE]`. Raises `ValueError` or `RecursionError`.

    The fast parser refuses lone surrogates, NaN and bad UTF-8, and rounds integers past 64 bits.
    """
    if _LONG_NUMBER not in data.translate(_DIGITS_TO_ZEROS):
        try:
            return json.loads(data)
        except ValueError:
            pass
    text = data.decode(errors="replace")
    return None if text.strip() == "[DONE]" else json.lenient_loads(text)
