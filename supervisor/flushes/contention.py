"""Requests that wait for another host's lock, out of the way of those that need not.

A commit gives up on a lock after a moment. The requests that need it step out of line, and the
names that they need are reserved, so that later requests for those names line up behind them.
After a pause they all go back to the front. By then a healthy host has finished, and the session
of a frozen one is ended within a few seconds.
"""

import math
from collections.abc import Iterable, Set

import trio

from tarry.messages.protocol.flushes import FlushMessage

PAUSE_SECONDS = 0.1
PATIENCE_SECONDS = 10.0  # Then the lock's holder is taken to be one that no host can end.


class Contention:
    """The requests that have stepped out of line, in order, and the names reserved for them."""

    def __init__(self) -> None:
        self.requests: list[FlushMessage] = []
        self.reserved: Set[str] = frozenset()
        self.retry_at = math.inf
        self._since: dict[FlushMessage, float] = {}  # Each request first stepped out at this time.

    def add(self, requests: Iterable[FlushMessage], names: Set[str] = frozenset()) -> None:
        now = trio.current_time()
        self.reserved = self.reserved | names
        self.retry_at = min(self.retry_at, now + PAUSE_SECONDS)
        for request in requests:
            self.requests.append(request)
            self._since.setdefault(request, now)

    def is_overdue(self, request: FlushMessage) -> bool:
        return trio.current_time() - self._since.get(request, math.inf) > PATIENCE_SECONDS

    def release(self) -> list[FlushMessage]:
        """End the pause, and give the requests back."""
        requests = self.requests
        self._since = {request: self._since[request] for request in requests}
        self.requests, self.reserved, self.retry_at = [], frozenset(), math.inf
        return requests
