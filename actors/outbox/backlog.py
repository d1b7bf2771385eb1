"""How many replies wait in the outbox, for the status, and the alert that says they pile up.

The store is asked after the outbox has changed, and at most once a second. A status reads the
latest answer, so it costs no query.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

import trio

from tarry.actors.alerts import Alerts
from tarry.actors.outbox.courier import ALERT_SECONDS, Courier
from tarry.actors.outbox.throttle import PLACES
from tarry.actors.reader import Reader
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.status import LineStatus
from tarry.store import outbox

MANY_REPLIES = 1_000
MANY_SECONDS = 10.0  # A burst that is gone within this time raises no alert.
_COUNT_SECONDS = 1.0
_RECOUNT_SECONDS = 60.0  # Nothing tells this host when another delivers a reply.


class Backlog:
    """Owns the latest count of the waiting replies, and whether an alert has told of them."""

    def __init__(
        self,
        couriers: Mapping[str, Courier],
        reader: Reader,
        alerts: Alerts,
        now: Callable[[], float],
    ) -> None:
        self._couriers = couriers
        self._reader = reader
        self._alerts = alerts
        self._now = now
        self._changed = trio.Event()
        self._waiting = 0
        self._oldest_at = 0.0
        # These two are on trio's clock, so that a jump of the date raises no alert.
        self._any_since = 0.0
        self._many_since: float | None = None
        self._has_alerted = False

    def note_change(self) -> None:
        self._changed.set()

    def statistics(self) -> LineStatus:
        """It names no address or URL, since `/health` needs no token."""
        throttles = {courier.throttle for courier in self._couriers.values()}
        return LineStatus(
            name="outbox",
            running=sum(throttle.places_taken for throttle in throttles),
            places=PLACES * len(throttles),
            waiting=self._waiting,
            oldest_wait_seconds=round(self._oldest_seconds(), 3),
            why=self._why() if self._waiting else "",
        )

    async def run(self) -> None:
        while True:
            with trio.move_on_after(self._seconds_to_next_count()):
                await self._changed.wait()
            await trio.sleep(_COUNT_SECONDS)
            self._changed = trio.Event()
            if not self._couriers and not self._waiting:
                continue  # The replies have left already.
            with suppress(StoreUnavailableError):
                self._note_count(*await self._reader.read(outbox.backlog))

    def _seconds_to_next_count(self) -> float:
        if self._many_since is not None and not self._has_alerted:
            return _COUNT_SECONDS
        return _RECOUNT_SECONDS if self._waiting or self._couriers else float("inf")

    def _note_count(self, waiting: int, oldest_at: float) -> None:
        now = trio.current_time()
        if not self._waiting:
            self._any_since = now
        self._waiting, self._oldest_at = waiting, oldest_at
        if waiting < MANY_REPLIES:
            self._many_since = None
        elif self._many_since is None:
            self._many_since = now
        oldest_seconds = min(self._oldest_seconds(), now - self._any_since)
        is_long = self._many_since is not None and now - self._many_since >= MANY_SECONDS
        # A reply that keeps failing has an alert of its own.
        is_old = oldest_seconds >= ALERT_SECONDS and not self._count_failing()
        if (is_long or is_old) and not self._has_alerted:
            self._has_alerted = True
            self._alerts.alert(
                "reply-backlog",
                f"{waiting} replies wait in the outbox, the oldest for {oldest_seconds:.0f} s, "
                f"because {self._why()}. `tarry replies` lists them.",
                data={"waiting": waiting},
            )
        elif waiting < MANY_REPLIES // 2 and oldest_seconds < ALERT_SECONDS / 2:
            self._has_alerted = False

    def _oldest_seconds(self) -> float:
        return max(0.0, self._now() - self._oldest_at) if self._waiting else 0.0

    def _count_failing(self) -> int:
        return sum(bool(courier.failures) for courier in self._couriers.values())

    def _why(self) -> str:
        if any(courier.throttle.seconds_paused for courier in self._couriers.values()):
            return "a destination has asked for a pause"
        if failing := self._count_failing():
            return f"failures are being retried for {failing} of them"
        if not self._couriers:
            return "they are left to another host"
        return "their destinations have yet to take them"
