"""Keeping the mock clock from jumping while a plain tool works on its thread.

The clock jumps whenever every task is blocked, and it cannot see threads. So one task stays busy
until the thread has returned. Other tasks go on meanwhile, so the tool may call back into trio.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import outcome
import trio
from trio.testing import MockClock

from tarry.actors.runtime.jobs import run_on_thread

T = TypeVar("T")

_HANG_SECONDS = 5.0  # After this much real time a tool is taken to hang, and the clock moves on.
_GLANCE_SECONDS = 0.0005


async def run_while_clock_waits(call: Callable[[], T], threads: trio.CapacityLimiter) -> T:
    clock = trio.lowlevel.current_clock()
    if not isinstance(clock, MockClock) or clock.autojump_threshold == math.inf:
        return await run_on_thread(call, threads)
    returned = threading.Event()

    def work() -> T:
        try:
            return call()
        finally:
            returned.set()

    async def stay_busy() -> None:
        deadline = time.monotonic() + _HANG_SECONDS
        while time.monotonic() < deadline:
            returned.wait(_GLANCE_SECONDS)  # The thread has the GIL meanwhile.
            await trio.lowlevel.checkpoint()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stay_busy)
        result = await outcome.acapture(run_on_thread, work, threads)  # Errors stay ungrouped.
        nursery.cancel_scope.cancel()
    return result.unwrap()
