"""Restarting a crashed actor, with backoff and a budget."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable

import trio

from tarry.actors.runtime.retry import backoff_seconds

logger = logging.getLogger("tarry.supervisor")

CRASH_BUDGET = 5
BUDGET_SECONDS = 60.0


async def keep_running(
    name: str, run: Callable[[], Awaitable[object]], on_crash: Callable[[], None]
) -> None:
    """Call `run` until it returns. Raises its error once it has spent its budget of crashes."""
    crashes: deque[float] = deque()
    while True:
        try:
            await run()
            return
        except Exception:
            logger.exception("The actor %s crashed", name)
            crashes.append(trio.current_time())
            while crashes[0] < crashes[-1] - BUDGET_SECONDS:
                crashes.popleft()
            on_crash()
            if len(crashes) >= CRASH_BUDGET:
                raise
        await trio.sleep(backoff_seconds(len(crashes), 0.1, BUDGET_SECONDS))
