"""Signals by name. A commit adds one to `Transaction.signals`, and every host then hears it.

An actor whose work lies in the store waits for its signal, and so never polls an idle store.
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from tarry.actors.mailbox import Signal
from tarry.actors.runtime.retry import retrying
from tarry.messages.errors import StoreUnavailableError

POLL_SECONDS = 2.0  # A shared store is polled too, since a host that dies signals nothing.
# The date can jump, as after a suspend, while trio's clock does not. So whoever waits for a date
# looks at the clock again after this long.
CLOCK_SECONDS = 300.0


class CollectedSignals:
    """What followed the name in each signal of one kind. Repeats count once."""

    def __init__(self) -> None:
        self._details: dict[str, None] = {}
        self._added = Signal()

    def add(self, detail: str) -> None:
        self._details[detail] = None
        self._added.notify()

    def take(self) -> list[str]:
        details, self._details = self._details, {}
        return list(details)

    async def wait(self) -> None:
        """Returns once there is something to take."""
        while not self._details:
            await self._added.wait()


class Signals:
    """Passes each signal of this host and of the others to whoever listens for its name."""

    def __init__(self, now: Callable[[], float], *, shared: bool) -> None:
        self._now = now
        self._shared = shared
        self._by_name: defaultdict[str, Signal] = defaultdict(Signal)
        self._collected: dict[str, CollectedSignals] = {}

    def notify(self, signal: str) -> None:
        """A signal is a name, or a name and a detail with a space between them."""
        name, _, detail = signal.partition(" ")
        if name in self._by_name:
            self._by_name[name].notify()
        if name in self._collected:
            self._collected[name].add(detail)

    def listen(self, name: str) -> trio.Event:
        return self._by_name[name].listen()

    @contextmanager
    def collect(self, name: str) -> Iterator[CollectedSignals]:
        """Collect the details of a signal, for one listener."""
        collected = self._collected[name] = CollectedSignals()
        try:
            yield collected
        finally:
            del self._collected[name]

    async def watch(self, name: str, look: Callable[[], Awaitable[float | None]]) -> None:
        """Call `look` now, after each signal of that name, and at the date that it returns."""
        while True:
            signalled = self.listen(name)
            date: float | None = await retrying(StoreUnavailableError, most_seconds=2)(look)
            seconds = math.inf if date is None else max(0.0, min(date - self._now(), CLOCK_SECONDS))
            with trio.move_on_after(min(seconds, POLL_SECONDS) if self._shared else seconds):
                await signalled.wait()
