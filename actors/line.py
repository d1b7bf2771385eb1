"""A bounded line for a limited number of places, which is fair among addresses."""

import math
from collections import OrderedDict, deque

import trio

from tarry.actors.mailbox import ReplyTo
from tarry.messages.status import LineStatus

_Waiters = deque[tuple[float, ReplyTo[None]]]  # Each comes with the time at which it joined.


class LineFullError(Exception):
    """As many wait in the line as may."""


class Line:
    """Owns the count of the places that are taken, and those who wait for one.

    Addresses take turns, so one with a thousand calls waiting delays another by one call. Urgent
    addresses take their turns before all others.
    """

    def __init__(self, name: str, places: int, most_waiting: float = math.inf) -> None:
        self.name = name
        self.places = places
        self.taken = 0
        self.waiting = 0
        self.moved_at = -math.inf  # One who waited was last let in at this time.
        self._most_waiting = most_waiting
        self._paused_why: str | None = None
        # In each of these, the first address is served next.
        self._urgent: OrderedDict[str, _Waiters] = OrderedDict()
        self._others: OrderedDict[str, _Waiters] = OrderedDict()

    @property
    def why(self) -> str:
        """Why a newcomer would have to wait."""
        return self._paused_why or f"all {self.places} places of the {self.name} are taken"

    def try_enter(self) -> bool:
        """Take a place if one is free. Whoever gets one must call `leave`."""
        if self.taken >= self.places or self._paused_why:
            return False
        self.taken += 1
        return True

    async def wait_to_enter(self, address: str, *, is_urgent: bool = False) -> None:
        """Wait for a place, after `try_enter` has failed. A cancelled wait takes none."""
        if self.waiting >= self._most_waiting:
            raise LineFullError
        admitted: ReplyTo[None] = ReplyTo()
        waiter = trio.current_time(), admitted
        waiters = self._urgent.get(address) or self._others.setdefault(address, deque())
        waiters.append(waiter)
        self.waiting += 1
        if is_urgent:
            self.hurry(address)
        try:
            await admitted.wait()
        except BaseException:
            if admitted.answered:
                self.leave()
            else:
                waiters.remove(waiter)
                self.waiting -= 1
                if not waiters:
                    del (self._urgent if address in self._urgent else self._others)[address]
            raise

    def hurry(self, address: str) -> None:
        """If the address waits here, put it ahead of those that are not urgent."""
        if waiters := self._others.pop(address, None):
            self._urgent[address] = waiters

    def leave(self) -> None:
        self.taken -= 1
        if self.waiting:
            self._admit()

    def resize(self, places: int) -> None:
        self.places = places
        self._admit()

    def pause(self, why: str | None) -> None:
        """Let nobody in, for this reason. None ends the pause."""
        self._paused_why = why
        self._admit()

    def statistics(self) -> LineStatus:
        now, everyone = trio.current_time(), (*self._urgent.values(), *self._others.values())
        oldest = min((waiters[0][0] for waiters in everyone), default=now)
        return LineStatus(
            name=self.name,
            running=self.taken,
            places=self.places,
            waiting=self.waiting,
            oldest_wait_seconds=round(now - oldest, 3),
            why=self.why if self.waiting else "",
        )

    def _admit(self) -> None:
        while self.waiting and self.try_enter():
            by_address = self._urgent or self._others
            address, waiters = by_address.popitem(last=False)
            waiters.popleft()[1].answer(None)
            self.moved_at = trio.current_time()
            self.waiting -= 1
            if waiters:
                by_address[address] = waiters
