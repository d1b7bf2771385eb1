"""The event stream. A watcher that falls behind misses events, and never slows the host."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import trio

from tarry.messages.status import Event

BUFFER_EVENTS = 1_024


class Watcher:
    """Iterate for events. After a gap comes `events:dropped`, with the number missed."""

    def __init__(self, patterns: tuple[str, ...], address: str | None) -> None:
        self._patterns = patterns
        self._address = address
        self._send, self._receive = trio.open_memory_channel[Event](BUFFER_EVENTS)
        self._dropped = 0

    def __aiter__(self) -> AsyncIterator[Event]:
        return self._receive

    def wants(self, name: str, address: str | None) -> bool:
        if address and self._address and address != self._address:
            return False
        return not self._patterns or any(fnmatchcase(name, each) for each in self._patterns)

    def deliver(self, event: Event) -> None:
        try:
            if self._dropped:
                self._send.send_nowait(Event("events:dropped", {"count": self._dropped}))
                self._dropped = 0
            self._send.send_nowait(event)
        except trio.WouldBlock:
            self._dropped += 1

    def end(self) -> None:
        self._send.close()


class Events:
    """Owns the watchers, and passes each event to those that want it."""

    def __init__(self) -> None:
        self.watchers: set[Watcher] = set()

    def publish(self, name: str, data: Any, address: str | None = None) -> None:
        for watcher in self.watchers:
            if watcher.wants(name, address):
                watcher.deliver(Event(name, data))

    @contextmanager
    def watch(self, *patterns: str, address: str | None = None) -> Iterator[Watcher]:
        """Watch the events whose names match a glob. `address` leaves out other addresses'."""
        watcher = Watcher(patterns, address)
        self.watchers.add(watcher)
        try:
            yield watcher
        finally:
            self.watchers.discard(watcher)

    def end(self) -> None:
        while self.watchers:
            self.watchers.pop().end()
