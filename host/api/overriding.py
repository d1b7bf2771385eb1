"""Changing a setting of the whole interpreter for as long as any host in the process needs it."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager


class Override:
    """Owns the count of a setting's users. A program that has chosen its own value keeps it."""

    def __init__(
        self,
        read: Callable[[], int],
        write: Callable[[int], None],
        *,
        value: int,
        defaults: Collection[int],
    ) -> None:
        self._read = read
        self._write = write
        self._value = value
        self._defaults = defaults
        self._lock = threading.Lock()  # Each host may be on a thread of its own.
        self._users = 0
        self._replaced: int | None = None  # The last user puts this default back.

    @contextmanager
    def applied(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if (current := self._read()) in self._defaults:
                self._replaced = current
                self._write(self._value)
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    if self._replaced is not None and self._read() == self._value:
                        self._write(self._replaced)
                    self._replaced = None
