"""Descriptors that a forked child must not keep.

A lock on an open file lasts until every copy of its descriptor is closed, and a fork copies them
all. A tool's process pool would then hold the host's locks after the host has gone.
"""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

_private: set[int] = set()
# A fork waits for this lock, so that it never misses a descriptor that has just been opened.
_private_lock = threading.RLock()


def open_private(path: Path, flags: int) -> int:
    """`os.open`, for a descriptor that only this process will hold. End it with `close_private`."""
    with _private_lock:
        descriptor = os.open(path, flags, 0o600)
        _private.add(descriptor)
    return descriptor


def private_pipe() -> tuple[int, int]:
    """`os.pipe`, with a writing end that only this process will hold."""
    with _private_lock:
        reading, writing = os.pipe()
        _private.add(writing)
    return reading, writing


def close_private(descriptor: int) -> None:
    with _private_lock:
        _private.discard(descriptor)
        os.close(descriptor)


def disown(descriptors: Iterable[int]) -> None:
    """Point descriptors at /dev/null. Their numbers stay taken, as objects still refer to them."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nothing, descriptor, inheritable=False)
    os.close(nothing)


def _after_fork_in_child() -> None:
    _private_lock.release()
    disown(_private)


os.register_at_fork(
    before=_private_lock.acquire,
    after_in_parent=_private_lock.release,
    after_in_child=_after_fork_in_child,
)
