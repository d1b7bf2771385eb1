"""Zeroing the unused bytes of a SQLite store, a slice at a time, while its host runs.

With `secure_delete`, SQLite zeroes a row that it deletes and a page that it frees. But when it
moves rows between pages it leaves their old copies in the *gap*, the unused middle of a page, and
the WAL keeps old versions of whole pages. VACUUM would remove both, and stop every writer for as
long as it takes to copy the store.

So a sweep empties the WAL, and zeroes the gaps in the database file itself. No reader ever looks at
those bytes, so a crash in the middle of a write leaves the store as sound as it was. The layout is
that of SQLite's file format, which all its versions share.

As SQLite splits a page it may give that page a lower number, and so bring a gap to where the sweep
has been. So each commit during a sweep notes the pages that it has written, and the next slice
goes over those again. If a commit may have gone unnoted, the sweep starts over.
"""

import os
import struct
from collections.abc import Iterable

import attrs

PAGES_AT_ONCE = 2_048
FIRST_PAGE = 2  # The page before it has only the schema.
# The first byte of a b-tree page gives its kind, and so the size of its header.
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
_WAL_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24


@attrs.define
class Sweep:
    """How far one sweep has come. The commit thread moves it on."""

    next_page: int = FIRST_PAGE
    is_done: bool = False
    is_blocked: bool = False  # A reader, such as a backup, has kept the WAL from being emptied.
    failure: Exception | None = None
    changed_pages: set[int] = attrs.Factory(set)  # These have been written since the last slice.
    data_version: int | None = None  # SQLite changes this when another connection commits.


def pages_in_wal(wal: int, page_bytes: int, frames: range) -> set[int]:
    """The numbers of the pages that these frames of the WAL hold."""
    starts = (_WAL_HEADER_BYTES + each * (_FRAME_HEADER_BYTES + page_bytes) for each in frames)
    return {int.from_bytes(os.pread(wal, 4, start)) for start in starts}


def has_auto_vacuum(database: int) -> bool:
    """Such a store has pages that are maps, which their first bytes do not tell from others."""
    return os.pread(database, 4, 52) != bytes(4)


def _is_b_tree(page: bytes, page_count: int) -> bool:
    """Any other page that is in use begins with a page's number, so only a higher one is proof."""
    return page[0] in _HEADER_BYTES and int.from_bytes(page[:4]) > page_count


def zero_gaps(database: int, page_bytes: int, page_count: int, numbers: Iterable[int]) -> None:
    """The caller keeps writers out, and has emptied the WAL."""
    for number in numbers:
        offset = (number - 1) * page_bytes
        page = os.pread(database, page_bytes, offset)
        if len(page) == page_bytes and _is_b_tree(page, page_count):
            cells, end = struct.unpack_from(">HH", page, 3)
            start, end = _HEADER_BYTES[page[0]] + 2 * cells, end or 1 << 16
            if start < end <= page_bytes and page[start:end] != bytes(end - start):
                os.pwrite(database, bytes(end - start), offset + start)
    os.fsync(database)
