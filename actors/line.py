"""A bounded line for a limited number of places, which is fair among addresses."""

from collections import deque

import trio

from tarry.actors.mailbox import ReplyTo
from tarry.messages.status import LineStatus


class LineFullError(Exception):
    """As many wait in the line as may."""


class Line:
    """Owns the count of the places that are taken, and those who wait for one.

    Addresses take turns, so one with a thousand calls waiting delays another by one call.
    """

    def __init__(self, name: str, places: int, most_waiting: int) -> None:
        self.name = name
        self._places = places
        self._most_waiting = most_waiting
        self._taken = 0
        self._waiting = 0
        self._paused_why: str | None = None
        # Each waiter comes with the time at which it joined. The first address is served next.
        self._by_address: dict[str, deque[tuple[float, ReplyTo[None]]]] = {}

    @property
    def why(self) -> str:
        """Why a newcomer would have to wait."""
        return self._paused_why or f"all {self._places} places of the {self.name} are taken"

    def try_enter(self) -> bool:
        """Take a place if one is free. Whoever gets one must call `leave`."""
        if self._taken >= self._places or self._paused_why:
            return False
        self._taken += 1
        return True

    async def wait_to_enter(self, address: str) -> None:
        """Wait for a place, after `try_enter` has failed. A cancelled wait takes none."""
        if self._waiting >= self._most_waiting:
            raise LineFullError
        admitted: ReplyTo[None] = ReplyTo()
        waiter = trio.current_time(), admitted
        waiters = self._by_address.setdefault(address, deque())
        waiters.append(waiter)
        self._waiting += 1
        try:
            await admitted.wait()
        except BaseException:
            if admitted.answered:
                self.leave()
            else:
                waiters.remove(waiter)
                self._waiting -= 1
                if not waiters:
                    del self._by_address[address]
            raise

    def leave(self) -> None:
        self._taken -= 1
        if self._waiting:
            self._admit()

    def pause(self, why: str | None) -> None:
        """Let nobody in, for this reason. None ends the pause."""
        self._paused_why = why
        self._admit()

    def statistics(self) -> LineStatus:
        now = trio.current_time()
        oldest = min((waiters[0][0] for waiters in self._by_address.values()), default=now)
        return LineStatus(
            name=self.name,
            running=self._taken,
            places=self._places,
            waiting=self._waiting,
            oldest_wait_seconds=round(now - oldest, 3),
            why=self.why if self._waiting else "",
        )

    def _admit(self) -> None:
        while self._waiting and self.try_enter():
            address = next(iter(self._by_address))
            waiters = self._by_address.pop(address)
            waiters.popleft()[1].answer(None)
            self._waiting -= 1
            if waiters:
                self._by_address[address] = waiters
