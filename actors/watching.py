"""How an actor whose work lies in the store waits for it: for a signal, or for a date."""

import math
from collections.abc import Awaitable, Callable

import trio

from tarry.actors.core import Core
from tarry.actors.retry import retrying
from tarry.messages.errors import StoreUnavailableError

POLL_SECONDS = 2.0  # On a shared store. A host that dies signals nothing.
# The date can jump, as after a suspend, while trio's clock does not. So whoever waits for a date
# looks at the clock again after this long.
CLOCK_SECONDS = 300.0


async def watch(core: Core, signal: str, look: Callable[[], Awaitable[float | None]]) -> None:
    """Call `look` now, after each signal, and at the date that it returns."""
    while True:
        rung = core.signals[signal].listen()
        try:
            date = await look()
        except StoreUnavailableError:
            date = await retrying(StoreUnavailableError, most_seconds=2)(look)
        seconds = math.inf if date is None else max(0.0, min(date - core.now(), CLOCK_SECONDS))
        with trio.move_on_after(
            min(seconds, POLL_SECONDS) if core.store.backend.shared else seconds
        ):
            await rung.wait()
