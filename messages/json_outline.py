"""What can be told of JSON without parsing it, at a few nanoseconds a byte.

The *outline* of JSON is its punctuation outside its strings.
"""

from collections.abc import Iterator

_CHUNK_BYTES = 256 << 10  # Other threads get their turn between chunks.
_NOT_BRACKETS = bytes(set(range(256)) - set(b'"[]{}'))
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'"[]{},:'))
_SQUARE = bytes.maketrans(b"{}", b"[]")
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19  # Any integer with fewer digits fits in 64 bits.


def _outline(data: bytes, left_out: bytes) -> Iterator[bytes]:
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    in_string = 0
    for start in range(0, len(data), _CHUNK_BYTES):
        marks = data[start : start + _CHUNK_BYTES].translate(None, left_out)
        pieces = marks.replace(b'""', b"").split(b'"')
        yield b"".join(pieces[in_string::2])
        in_string = (in_string + len(pieces) - 1) % 2


def is_shallow(data: bytes, most_depth: int) -> bool:
    """Whether valid JSON is nested no more than `most_depth` levels deep."""
    brackets = b"".join(_outline(data, _NOT_BRACKETS)).translate(_SQUARE)
    for _ in range(most_depth):
        brackets = brackets.replace(b"[]", b"")
        if not brackets:
            return True
    return False


def may_have_long_number(data: bytes) -> bool:
    return _LONG_NUMBER in data.translate(_ZEROS)


def estimate_parsed_bytes(data: bytes) -> int:
    """About how much memory the values would take, apart from the text in their strings."""
    objects = arrays = commas = keys = 0
    for marks in _outline(data, _NOT_PUNCTUATION):
        objects += marks.count(b"{")
        arrays += marks.count(b"[")
        commas += marks.count(b",")
        keys += marks.count(b":")
    # An object of the smallest size has room for five keys.
    return 184 * objects + 88 * arrays + 60 * commas + 140 * max(0, keys - 5 * objects)
