"""The line in which the calls to one provider account wait, and how many it lets through at once.

No provider says how many calls it takes. So the line widens for as long as calls wait, narrows to
what was being taken when one is refused for its rate, and then widens again: slowly at first, and
faster the longer that nothing is refused.
"""

import math

import trio

from tarry.actors.line import Line
from tarry.actors.mailbox import Signal

FIRST_PLACES = 128
MOST_PLACES = 10_000
# Places are added a few at a time, so that thousands of calls never connect in the same instant.
_STEP_PLACES = 64
_STEP_SECONDS = 0.05
_REGROWTH_SHARE = 0.05  # A second after a refusal, the limit has grown by this share, or by one.


class ProviderLine:
    """Owns what has been found of an account's limit, and the pause that its provider asks for."""

    def __init__(self, name: str) -> None:
        self.line = Line(name, FIRST_PLACES)
        self._taken_at_refusal = MOST_PLACES
        self._paused_until = -math.inf
        self._grows_from = -math.inf  # The limit grows from this time on.
        self._calls_in_flight = 0
        self._changed = Signal()
        self.paused = Signal()

    def pause_seconds(self) -> float:
        """How much is left of the provider's `Retry-After`."""
        if self._paused_until == -math.inf:  # Nearly always, this spares a look at the clock.
            return 0.0
        return max(0.0, self._paused_until - trio.current_time())

    def note_waiter(self) -> None:
        """A call is about to wait."""
        self._changed.notify()

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, trio.current_time() + seconds)
        self._grows_from = max(self._grows_from, self._paused_until)
        self.line.pause("the provider has asked for a pause")
        self.paused.notify()
        self._changed.notify()

    def begin_call(self) -> None:
        self._calls_in_flight += 1
        if self.line.waiting:
            self._changed.notify()

    def end_call(self) -> None:
        self._calls_in_flight -= 1

    def narrow(self) -> bool:
        """A call that still has its place was refused. Returns whether others were being taken."""
        line = self.line
        if others := line.taken - 1:
            self._taken_at_refusal = min(others, line.places)
            self._grows_from = max(self._grows_from, trio.current_time())
            line.resize(self._taken_at_refusal)
        return others > 0

    def leave(self) -> None:
        """Give a place back. Unused places go too, so that the next burst starts gently again."""
        line = self.line
        line.leave()
        if line.places > FIRST_PLACES and not line.waiting:
            line.resize(max(FIRST_PLACES, min(line.places, line.taken + _STEP_PLACES)))

    async def run(self) -> None:
        line = self.line
        while True:
            if seconds := self.pause_seconds():
                await trio.sleep(seconds)
            elif self._paused_until > -math.inf:
                self._paused_until = -math.inf
                line.pause(None)
            elif line.waiting and self._calls_in_flight < line.taken / 2:
                # Most places are held and unused, as in a quiesce, so the limit is not being tried.
                since = trio.current_time()
                await self._changed.wait()
                now = trio.current_time()
                self._grows_from += max(0, now - max(since, self._grows_from))
            elif line.waiting and line.places < MOST_PLACES:
                line.resize(min(line.places + _STEP_PLACES, self._limit()))
                await trio.sleep(_STEP_SECONDS)
            else:
                await self._changed.wait()

    def _limit(self) -> int:
        found, calm_seconds = self._taken_at_refusal, trio.current_time() - self._grows_from
        return int(min(found + calm_seconds**2 * max(1, found * _REGROWTH_SHARE), MOST_PLACES))
