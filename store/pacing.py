"""Long work on a thread that leaves the GIL to the others.

Python takes the GIL from a computing thread only after another has waited 5 ms for it. The loop
gives up the GIL at each system call, and so would wait that long dozens of times in one turn.
"""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_SLICE_SECONDS = 0.0005


def paced(items: Iterable[T]) -> Iterator[T]:
    """Yield the items, and let other threads have the GIL twice a millisecond."""
    rest_at = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        if time.perf_counter() > rest_at:
            time.sleep(1e-6)
            rest_at = time.perf_counter() + _SLICE_SECONDS
        yield item
