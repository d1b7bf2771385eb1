"""Addresses that are out of memory until a wake rule lets their turn begin."""

import heapq
from collections.abc import Callable

import trio

from tarry.actors.mailbox import Signal

_SAME_SECONDS = 0.001  # The wall clock and trio's never give quite the same time twice.


class Sleepers:
    """Owns the time at which each is to be woken. One task waits for them all."""

    def __init__(self, wake: Callable[[str], None]) -> None:
        self._wake = wake
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # It may have times that have been replaced.
        self._sooner = Signal()

    def add(self, address: str, seconds: float) -> None:
        """If the address has an earlier time already, it is looked at then, and added again."""
        due = trio.current_time() + seconds
        if due < self._due.get(address, float("inf")) - _SAME_SECONDS:
            self._due[address] = due
            heapq.heappush(self._heap, (due, address))
            if self._heap[0][1] == address:
                self._sooner.notify()

    async def run(self) -> None:
        heap = self._heap
        while True:
            with trio.move_on_at(heap[0][0] if heap else float("inf")):
                await self._sooner.wait()
            now = trio.current_time()
            while heap and heap[0][0] <= now:
                due, address = heapq.heappop(heap)
                if self._due.get(address) == due:
                    del self._due[address]
                    self._wake(address)
