"""The limits that the ports of one host share: open connections, and bytes in flight.

When either runs short, connections on which the host only waits for the client give way first. A
newcomer is refused only if the rest are all being served.
"""

import resource
from collections import OrderedDict
from itertools import chain
from typing import Protocol

import attrs
import trio

from tarry.messages.errors import OverloadedError
from tarry.messages.limits import MIB

# A restart names every connection in one environment variable, which Linux limits to 128 KiB.
CONNECTIONS = 20_000
BYTES_IN_FLIGHT = 96 * MIB
LARGE_BYTES_IN_FLIGHT = 64 * MIB  # Large requests stop here, which leaves room for small ones.
SMALL_BYTES = 256 << 10
_OTHER_FILES = 1_024  # These are left for the store, the models and the tools.
# Silent or slow connections give way before idle ones once they are this old, or this many.
_SILENT_SECONDS = 1.0
_SLOW_SECONDS = 5.0
_CROWD = 64
_SHARE_THAT_MAY_WAIT = 0.9  # The other connections are left for writes and for `/health`.


def no_room() -> OverloadedError:
    return OverloadedError("The host has too many bytes of requests in flight. Try again.")


class Evictable(Protocol):
    """A connection, as the limits see it."""

    held: int

    def evict(self) -> None:
        """Close, and give the place and the bytes back at once."""

    def stop_waiting(self) -> None:
        """Answer without the reply, and give the request's bytes back at once."""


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
        self.waiting: OrderedDict[Evictable, float] = OrderedDict()  # It waits for a reply.

    def statistics(self) -> HttpStatus:
        return HttpStatus(
            connections=self.connections,
            most_connections=self.most_connections,
            bytes_in_flight=self.bytes,
            most_bytes_in_flight=BYTES_IN_FLIGHT,
            refused=self.refused,
            evicted=self.evicted,
        )

    def may_wait_for_reply(self) -> bool:
        return len(self.waiting) < _SHARE_THAT_MAY_WAIT * self.most_connections

    def evict_one(self) -> bool:
        """Close the connection that is the least likely to be a sender's, if any only waits.

        That is the oldest of the first group that has one: suspects, idle, silent, then slow.
        """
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
        """Whether `size` more bytes fit, once slow transfers and then waiters have given way.

        Nobody gives way in vain, or to a large request before they have had some seconds.
        """
        lacking = self.bytes + size - (LARGE_BYTES_IN_FLIGHT if is_large else BYTES_IN_FLIGHT)
        if lacking <= 0:
            return True
        latest = trio.current_time() - (_SLOW_SECONDS if is_large else 0)
        giving_way = []
        for link, since in chain(self.slow.items(), self.waiting.items()):
            if link is not asker and link.held and since <= latest:
                giving_way.append(link)
                lacking -= link.held
                if lacking <= 0:
                    break
        else:
            return False
        for link in giving_way:
            self.evicted += 1
            if link in self.waiting:
                link.stop_waiting()
            else:
                link.evict()
        return True

    def close_silent(self, seconds: float) -> None:
        """Close the connections that have sent no request for so long."""
        before = trio.current_time() - seconds
        for group in (self.silent, self.idle):
            while group and next(iter(group.values())) <= before:
                next(iter(group)).evict()
