"""Estimating a PDF's pages, by which providers bill it.

A parser would follow the file's own references, which a sender can make endless. This only searches
the file and its compressed objects, within fixed bounds, so it can run on the loop.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tarry.messages.limits import MIB

_PAGE = re.compile(rb"/Type\s{0,16}/Page\b")
_COUNT = re.compile(rb"/Count\s{1,16}(\d{1,7})\b(?!\s{1,16}\d)")  # A reference has two numbers.
_OBJECT_STREAM = re.compile(rb"/ObjStm\b")
_STREAM_START = re.compile(rb"stream\r?\n?")
_DICTIONARY_BYTES = 512
_MOST_MATCHES = 2_000
_MOST_INFLATED_BYTES = 4 * MIB
_MOST_INFLATION = 8  # A small file must not cost as much time as a large one.
_BYTES_PER_PAGE = 50_000  # This is the guess for a file whose pages cannot be seen.


def count_pages(data: bytes) -> int:
    """The number of pages, or somewhat more. For an encrypted file it may be a guess."""
    room = min(_MOST_INFLATED_BYTES, _MOST_INFLATION * len(data))
    inflated = b"".join(_object_streams(data, room))
    pages = len(_matches(_PAGE, data, inflated))
    highest_count = max((int(found[1]) for found in _matches(_COUNT, data, inflated)), default=0)
    # Either may be too high: an edited file keeps its old pages, and bookmarks have counts too.
    if pages and highest_count and len(inflated) < room:
        return min(pages, highest_count)
    return max(pages, highest_count) or len(data) // _BYTES_PER_PAGE + 1


def _matches(pattern: re.Pattern[bytes], *parts: bytes) -> list[re.Match[bytes]]:
    return [found for part in parts for found in islice(pattern.finditer(part), _MOST_MATCHES)]


def _object_streams(data: bytes, room: int) -> Iterator[bytes]:
    """The compressed streams in which a modern file keeps its pages, up to `room` bytes in all."""
    end = 0
    for _ in range(_MOST_MATCHES):
        if not room or not (found := _OBJECT_STREAM.search(data, end)):
            return
        end = found.end()
        if start := _STREAM_START.search(data, end, end + _DICTIONARY_BYTES):
            if (end := data.find(b"endstream", start.end())) < 0:
                return
            with suppress(zlib.error):
                part = zlib.decompressobj().decompress(data[start.end() : end], room)
                room -= len(part)
                yield part
