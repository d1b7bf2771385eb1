"""Zeroing the unused bytes of a SQLite store, a slice at a time, while its host runs.

With `secure_delete`, SQLite zeroes a row that it deletes and a page that it frees. But when it
moves rows between pages it leaves their old copies in the *gap*, the unused middle of a page, and
the WAL keeps old versions of whole pages. VACUUM would remove both, and stop every writer for as
long as it takes to copy the store.

So a sweep empties the WAL, and zeroes the gaps in the database file itself. No reader ever looks at
those bytes, so a crash in the middle of a write leaves the store as sound as it was. The layout is
that of SQLite's file format, which all its versions share.
"""

import os
import struct
from collections.abc import Iterable

import attrs

PAGES_AT_ONCE = 2_048
# The first byte of a b-tree page gives its kind, and so the size of its header.
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
# Any other page that is in use begins with a page's number. Below this, that cannot begin with 2.
_MOST_PAGES = 2 << 24
_WAL_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24


@attrs.define
class Sweep:
    """How far one sweep has come. The commit thread moves it on."""

    next_page: int = 2  # The first page has only the schema.
    is_done: bool = False
    is_blocked: bool = False  # A reader, such as a backup, has kept the WAL from being emptied.
    failure: Exception | None = None
    # A page that has changed since the sweep began may have brought a gap to where it has been.
    changed_pages: set[int] = attrs.Factory(set)


def pages_in_wal(wal: int, page_bytes: int) -> set[int]:
    """The numbers of the pages that the WAL has, or has had."""
    starts = range(_WAL_HEADER_BYTES, os.fstat(wal).st_size, _FRAME_HEADER_BYTES + page_bytes)
    return {int.from_bytes(os.pread(wal, 4, start)) for start in starts}


def can_tell_pages_apart(database: int, page_count: int) -> bool:
    """Whether a page's first byte gives its kind. With `auto_vacuum`, some pages are maps."""
    return page_count < _MOST_PAGES and os.pread(database, 4, 52) == bytes(4)


def zero_gaps(database: int, page_bytes: int, numbers: Iterable[int]) -> None:
    """The caller keeps writers out, and has emptied the WAL."""
    for number in numbers:
        offset = (number - 1) * page_bytes
        page = os.pread(database, page_bytes, offset)
        if len(page) == page_bytes and page[0] in _HEADER_BYTES:
            cells, end = struct.unpack_from(">HH", page, 3)
            start, end = _HEADER_BYTES[page[0]] + 2 * cells, end or 1 << 16
            if start < end <= page_bytes and page[start:end] != bytes(end - start):
                os.pwrite(database, bytes(end - start), offset + start)
    os.fsync(database)
