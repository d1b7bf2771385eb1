"""The event stream. A watcher that falls behind misses events, and never slows the host.

An event is made and encoded once, and all its watchers share it. What a watcher costs after that
is to be woken. So when there are many, each is woken less often and takes several events at once.
"""

from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any, Self

import attrs
import trio

from tarry.messages import json
from tarry.messages.access import OWNER, Grant
from tarry.messages.codec import to_plain
from tarry.messages.errors import OverloadedError
from tarry.messages.limits import MIB
from tarry.messages.status import Alert, Event, HostMode

MOST_WATCHERS = 20_000
MOST_WATCHERS_OF_ALL = 2_000  # So many of the watchers may name no address.
BUFFER_EVENTS = 1_024
BUFFER_BYTES = 16 * MIB  # An unread event is dropped once so many bytes of later ones have come.
_SWEEP_BYTES = MIB
_BATCH_BYTES = 64 << 10
_CROWD = 16  # With more watchers than this of the same events, each rests between its batches.
_REST_SECONDS_A_WATCHER = 0.0002

_Interest = tuple[tuple[str, ...], Grant | None]


@attrs.frozen
class EncodedEvent:
    """An event with its data as JSON."""

    event: Event
    data_json: bytes
    position: int = 0  # So many bytes of events had been published, up to this one's end.


def _encode(data: object) -> bytes:
    """Data that is no JSON becomes its text, since a publisher must not fail for a watcher."""
    with suppress(Exception):
        plain = to_plain(data)
        with suppress(TypeError):  # A plugin's data may have numbers as keys, or past 64 bits.
            return json.dumps(plain, default=str)
        return json.lenient_dumps(plain, default=str, allow_nan=False).encode()
    return json.dumps(ascii(data))


def _gap(count: int) -> EncodedEvent:
    data = {"count": count}
    return EncodedEvent(Event("events:dropped", data), json.dumps(data))


def _is_seen_by(grant: Grant, data: object, address: str | None) -> bool:
    """Whether a limited grant gets an event. One with no address may be about any of them."""
    if isinstance(data, Alert):
        return data.is_seen_by(grant)
    return grant.covers(address) if address else isinstance(data, HostMode)


class Watcher:
    """Iterate for events. After a gap comes `events:dropped`, with the number missed."""

    def __init__(self, peers: "set[Watcher]") -> None:
        self._peers = peers  # These watch the same events, and this watcher is one of them.
        self._unread: deque[EncodedEvent] = deque()
        self._missed_before = 0  # The gap comes before all that is unread.
        self._missed_after = 0
        self._ended = False
        self._arrived: trio.Event | None = None
        self._rest_until = 0.0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not await self._wait():
            raise StopAsyncIteration
        return self._take().event

    async def batches(self) -> AsyncIterator[list[EncodedEvent]]:
        """Iterate for all that is unread, about 64 KiB at a time. This is the way to a socket."""
        while await self._wait():
            batch, size = [], 0
            while size < _BATCH_BYTES and (self._unread or self._missed_before):
                batch.append(encoded := self._take())
                size += len(encoded.data_json)
            yield batch

    def deliver(self, encoded: EncodedEvent) -> None:
        if self._missed_after and len(self._unread) < BUFFER_EVENTS:
            self._unread.append(_gap(self._missed_after))
            self._missed_after = 0
        if len(self._unread) >= BUFFER_EVENTS:
            self._missed_after += 1
            return
        self._unread.append(encoded)
        if self._arrived is not None:
            self._wake()

    def drop_before(self, position: int) -> None:
        while self._unread and self._unread[0].position < position:
            old = self._unread.popleft()
            self._missed_before += 1 if old.position else old.event.data["count"]

    def end(self) -> None:
        self._ended = True
        self._wake()

    def _wake(self) -> None:
        if self._arrived is not None:
            self._arrived.set()
            self._arrived = None

    def _take(self) -> EncodedEvent:
        if not self._missed_before:
            return self._unread.popleft()
        missed, self._missed_before = self._missed_before, 0
        return _gap(missed)

    async def _wait(self) -> bool:
        """Wait for something to take, and return False if nothing more will come."""
        if self._unread or self._missed_before or self._ended:
            await trio.lowlevel.checkpoint()
        elif len(self._peers) > _CROWD:
            await trio.sleep_until(self._rest_until)
            await self._wait_for_arrival()
            self._rest_until = trio.current_time() + len(self._peers) * _REST_SECONDS_A_WATCHER
        await self._wait_for_arrival()
        return bool(self._unread or self._missed_before)

    async def _wait_for_arrival(self) -> None:
        while not (self._unread or self._missed_before or self._ended):
            if self._arrived is None:
                self._arrived = trio.Event()
            await self._arrived.wait()


class Events:
    """Owns the watchers, and passes each event to those that want it."""

    def __init__(self) -> None:
        self.watchers: set[Watcher] = set()
        # The watchers are filed by their address or None, and then by their patterns and by
        # their grant if that is limited to some addresses.
        self._by_address: dict[str | None, dict[_Interest, set[Watcher]]] = {}
        self._watchers_of_all = 0
        self._position = 0
        self._swept_position = 0

    def publish(self, name: str, data: Any, address: str | None = None) -> None:
        if not self.watchers:
            return
        encoded = None
        for watched in (None, address) if address else self._by_address:
            for (patterns, grant), peers in self._by_address.get(watched, {}).items():
                if patterns and not any(fnmatchcase(name, each) for each in patterns):
                    continue
                if grant and not _is_seen_by(grant, data, address):
                    continue
                if grant and isinstance(data, HostMode):
                    shown = self._encode_next(name, data.seen_by(grant))
                else:
                    shown = encoded = encoded or self._encode_next(name, data)
                for watcher in peers:
                    watcher.deliver(shown)

    @contextmanager
    def watch(
        self, *patterns: str, address: str | None = None, grant: Grant = OWNER
    ) -> Iterator[Watcher]:
        """Watch the events whose names match a glob. `address` leaves out other addresses'.

        Raises `OverloadedError` if the host has as many watchers as it takes, and
        `ForbiddenError` if the grant may not read.
        """
        address = address or None
        grant.require("read", address)
        self._check_room(address)
        interest = patterns, None if grant.covers_all else grant
        by_patterns = self._by_address.setdefault(address, {})
        peers = by_patterns.setdefault(interest, set())
        watcher = Watcher(peers)
        peers.add(watcher)
        self.watchers.add(watcher)
        self._watchers_of_all += address is None
        try:
            yield watcher
        finally:
            self._watchers_of_all -= address is None
            self.watchers.discard(watcher)
            peers.remove(watcher)
            if not peers:
                del by_patterns[interest]
            if not by_patterns:
                del self._by_address[address]

    def end(self) -> None:
        while self.watchers:
            self.watchers.pop().end()

    def _check_room(self, address: str | None) -> None:
        if len(self.watchers) >= MOST_WATCHERS:
            raise OverloadedError(
                f"The host has its limit of {MOST_WATCHERS} watchers of events. Try again later."
            )
        if address is None and self._watchers_of_all >= MOST_WATCHERS_OF_ALL:
            raise OverloadedError(
                f"The host has its limit of {MOST_WATCHERS_OF_ALL} watchers of all addresses. "
                "Name one address, or try again later."
            )

    def _encode_next(self, name: str, data: Any) -> EncodedEvent:
        """Encode an event, and drop the oldest unread ones if together they take too much."""
        if self._position - self._swept_position >= _SWEEP_BYTES:
            self._swept_position = self._position
            for watcher in self.watchers:
                watcher.drop_before(self._position - BUFFER_BYTES)
        # orjson leaves spare room behind its bytes, which a copy gives back.
        data_json = bytes(memoryview(_encode(data)))
        self._position += len(data_json)
        return EncodedEvent(Event(name, data), data_json, self._position)
