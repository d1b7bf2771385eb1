"""Letting Python's garbage collector run less often while a host is loaded, and while it is open.

Turns in flight hold thousands of short-lived objects. At its default threshold the collector takes
them for survivors, and walks the whole heap for them, which costs a fifth of a busy host's CPU.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_PYTHONS_DEFAULTS = (700, 2_000)  # The second is that of Python 3.13 and later.


@contextmanager
def fewer_collections() -> Iterator[None]:
    """A program that has chosen a threshold of its own keeps it."""
    before = gc.get_threshold()[0]
    if before not in _PYTHONS_DEFAULTS:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(before)
