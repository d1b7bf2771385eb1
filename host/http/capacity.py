"""The limits that the ports of one host share: open connections, and bytes in flight.

When either runs short, connections on which the host only waits for the client give way first. A
newcomer is refused only if the rest are all being served.
"""

import resource
from collections import OrderedDict
from typing import Protocol

import attrs
import trio

from tarry.messages.errors import TarryError
from tarry.messages.limits import MIB

# A restart names every connection in one environment variable, which Linux limits to 128 KiB.
CONNECTIONS = 20_000
BYTES_IN_FLIGHT = 96 * MIB
LARGE_BYTES_IN_FLIGHT = 64 * MIB  # Large requests stop here, which leaves room for small ones.
SMALL_BYTES = 256 << 10
_OTHER_FILES = 1_024  # These are left for the store, the models and the tools.
_SILENT_SECONDS = 1.0
_SLOW_SECONDS = 5.0
_CROWD = 64


class OverloadedError(TarryError):
    """The host is at one of its limits, and took nothing of the request."""

    code = "overloaded"


def no_room() -> OverloadedError:
    return OverloadedError("The host has too many bytes of requests in flight. Try again.")


class Evictable(Protocol):
    """A connection, as the limits see it."""

    def evict(self) -> None:
        """Close, and give the place and the bytes back at once."""


@attrs.frozen
class HttpStatus:
    """How much of its limits the server uses, and how often it has reached them."""

    connections: int
    most_connections: int
    bytes_in_flight: int
    most_bytes_in_flight: int
    refused: int
    evicted: int


def connections_allowed() -> int:
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return CONNECTIONS
    return min(CONNECTIONS, files - min(files // 2, _OTHER_FILES))


class Capacity:
    """Owns the counts, and chooses who gives way. Each connection keeps its own entries true."""

    def __init__(self, most_connections: int) -> None:
        self.most_connections = most_connections
        self.connections = 0
        self.bytes = 0
        self.refused = 0
        self.evicted = 0
        # Each of these has the time at which a connection began to wait, the oldest first.
        self.silent: OrderedDict[Evictable, float] = OrderedDict()  # It has never sent a byte.
        self.idle: OrderedDict[Evictable, float] = OrderedDict()  # It is between two requests.
        self.slow: OrderedDict[Evictable, float] = OrderedDict()  # It is in mid-transfer.

    def statistics(self) -> HttpStatus:
        return HttpStatus(
            connections=self.connections,
            most_connections=self.most_connections,
            bytes_in_flight=self.bytes,
            most_bytes_in_flight=BYTES_IN_FLIGHT,
            refused=self.refused,
            evicted=self.evicted,
        )

    def evict_one(self) -> bool:
        """Close the connection that is the least likely to be a sender's, if any only waits."""
        now = trio.current_time()
        suspects = [
            group
            for group, seconds in ((self.silent, _SILENT_SECONDS), (self.slow, _SLOW_SECONDS))
            if len(group) > _CROWD or now - next(iter(group.values()), now) > seconds
        ]
        for group in (*suspects, self.idle, self.silent, self.slow):
            if group:
                self.evicted += 1
                next(iter(group)).evict()
                return True
        return False

    def make_room(self, size: int, asker: Evictable, *, is_large: bool) -> bool:
        """Whether `size` more bytes fit, once slow transfers have given way."""
        most = LARGE_BYTES_IN_FLIGHT if is_large else BYTES_IN_FLIGHT
        while self.bytes + size > most:
            slowest = next((each for each in self.slow if each is not asker), None)
            if slowest is None:
                return False
            if is_large and trio.current_time() - self.slow[slowest] < _SLOW_SECONDS:
                return False
            self.evicted += 1
            slowest.evict()
        return True

    def close_silent(self, seconds: float) -> None:
        """Close the connections that have sent no request for so long."""
        before = trio.current_time() - seconds
        for group in (self.silent, self.idle):
            while group and next(iter(group.values())) <= before:
                next(iter(group)).evict()
