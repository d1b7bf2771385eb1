"""Timeouts that all have one length, for waits that nearly always end sooner.

A cancel scope for each such wait would cost a turn about 3% of its time.
"""

from collections import OrderedDict
from collections.abc import Callable

import trio

from tarry.actors.mailbox import Signal


class Timeouts:
    """Calls each function `seconds` after it was added, unless it has been removed by then."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due: OrderedDict[Callable[[], object], float] = OrderedDict()  # The soonest is first.
        self._added = Signal()

    def add(self, on_timeout: Callable[[], object]) -> None:
        self._due[on_timeout] = trio.current_time() + self._seconds
        self._added.notify()

    def remove(self, on_timeout: Callable[[], object]) -> None:
        self._due.pop(on_timeout, None)

    async def run(self) -> None:
        while True:
            while not self._due:
                await self._added.wait()
            on_timeout, due = next(iter(self._due.items()))
            if due <= trio.current_time():
                del self._due[on_timeout]
                on_timeout()
            else:
                await trio.sleep_until(due)
