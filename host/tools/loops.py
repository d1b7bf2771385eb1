"""Event loops on threads of their own, for async tools that cannot run on the caller's loop.

Each starts when it is first needed, and lasts as long as the process. So a client that a tool has
made on it stays good from one call to the next.
"""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import cache
from typing import TYPE_CHECKING, Any

import outcome
import trio

if TYPE_CHECKING:
    import asyncio

Work = Callable[[], Awaitable[Any]]
OnEnd = Callable[[outcome.Outcome[Any]], object]  # It is called once, on the loop's thread.
# It asks a task to stop, from any thread. Its argument is called once the loop has passed that on.
CancelTask = Callable[[Callable[[], object]], None]


@cache
def _asyncio_loop() -> "asyncio.AbstractEventLoop":
    import asyncio

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # A task that a tool left may raise them.
                loop.run_forever()

    loop = asyncio.new_event_loop()
    threading.Thread(target=run, name="tarry asyncio tools", daemon=True).start()
    return loop


@cache
def _trio_token() -> trio.lowlevel.TrioToken:
    token: Future[trio.lowlevel.TrioToken] = Future()

    async def run() -> None:
        token.set_result(trio.lowlevel.current_trio_token())
        await trio.sleep_forever()

    threading.Thread(target=trio.run, args=(run,), name="tarry trio tools", daemon=True).start()
    return token.result()


_starting = threading.Lock()


def start_on_asyncio(work: Work, context: Context, on_end: OnEnd) -> CancelTask:
    with _starting:
        loop = _asyncio_loop()
    tasks: list[asyncio.Task[None]] = []

    async def run() -> None:
        on_end(await outcome.acapture(work))

    def cancel(on_passed: Callable[[], object]) -> None:
        # A task that is cancelled before its first step would never call `on_end`.
        loop.call_soon_threadsafe(loop.call_soon, lambda: (tasks[0].cancel(), on_passed()))

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(run(), context=context)))
    return cancel


def start_on_trio(work: Work, context: Context, on_end: OnEnd) -> CancelTask:
    with _starting:
        token = _trio_token()
    scope = trio.CancelScope()

    async def run() -> None:
        with scope:
            on_end(await outcome.acapture(work))

    def cancel(on_passed: Callable[[], object]) -> None:
        token.run_sync_soon(scope.cancel)
        token.run_sync_soon(on_passed)

    token.run_sync_soon(lambda: trio.lowlevel.spawn_system_task(run, context=context))
    return cancel
