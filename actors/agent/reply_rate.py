"""A limit on how fast an address replies to the world outside, where no hops are counted."""

import math
from functools import partial

import trio

from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.alerts import Alerts

_HOUR_SECONDS = 3_600


class ReplyRateLimit:
    """A token bucket that holds an hour's replies."""

    def __init__(self, alerts: Alerts, per_hour: int, address: str) -> None:
        self._alerts = alerts
        self._per_hour = per_hour
        self._address = address
        self._full_at = -math.inf  # When the bucket will be full again, on trio's clock.
        self._alerted = False

    async def wait(self, log: TurnLog) -> None:
        now = trio.current_time()
        if self._full_at < now:
            self._full_at, self._alerted = now, False
        self._full_at += _HOUR_SECONDS / self._per_hour
        seconds = self._full_at - _HOUR_SECONDS - now
        if seconds < 0.001:
            return
        why = f"it has reached max_replies_per_hour ({self._per_hour})"
        if not self._alerted:
            self._alerted = True
            reason = f"Its turns are slowed, as {why}. It may be in a loop with another bot."
            self._alerts.alert("reply-rate", reason, agent=self._address)
        await log.park(why, partial(trio.sleep, seconds))
