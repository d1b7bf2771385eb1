"""Having Python's threads take shorter turns while a host shares a process with asyncio.

A thread that wants the GIL waits for the switch interval, and the caller's loop may have to do so
twice in one round. At Python's default of 5 ms, a busy host would stall that loop for 10 ms.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS = 0.001
_PYTHONS_DEFAULT_SECONDS = 0.005


@contextmanager
def quicker_thread_switches() -> Iterator[None]:
    """A program that has chosen an interval of its own keeps it."""
    if not math.isclose(sys.getswitchinterval(), _PYTHONS_DEFAULT_SECONDS):
        yield
        return
    sys.setswitchinterval(_SECONDS)
    try:
        yield
    finally:
        if math.isclose(sys.getswitchinterval(), _SECONDS):
            sys.setswitchinterval(_PYTHONS_DEFAULT_SECONDS)
