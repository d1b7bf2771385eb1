"""Event loops on threads of their own, for async tools that cannot run on the caller's loop.

Each starts when it is first needed, and lasts as long as the process. So a client that a tool has
made on it stays good from one call to the next.

A host that `tarry.aio` has opened uses its caller's asyncio loop instead.
"""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import outcome
import trio

from tarry.actors.mailbox import ReplyTo

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

Work = Callable[[], Awaitable[Any]]
OnEnd = Callable[[outcome.Outcome[Any]], object]  # It is called once, on the loop's thread.
# It asks a task to stop, from any thread. Its argument is called once the loop has passed that on.
CancelTask = Callable[[Callable[[], object]], None]


class AsyncioLoop:
    """Owns the tasks that other threads have started on one asyncio loop."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self._loop = loop

    def start(self, work: Work, context: Context, on_end: OnEnd) -> CancelTask:
        started: list[asyncio.Task[None]] = []
        has_run = False

        async def run() -> None:
            nonlocal has_run
            has_run = True
            on_end(await outcome.acapture(work))

        def begin() -> None:
            started.append(task := self._loop.create_task(run(), context=context))
            self.tasks.add(task)
            task.add_done_callback(end)

        def end(task: "asyncio.Task[None]") -> None:
            self.tasks.discard(task)
            if not has_run:  # It was cancelled before its first step.
                on_end(outcome.capture(task.result))

        def cancel(on_passed: Callable[[], object]) -> None:
            with suppress(RuntimeError):  # The loop is closed, so the task runs no more.
                self._loop.call_soon_threadsafe(lambda: (started[0].cancel(), on_passed()))

        self._loop.call_soon_threadsafe(begin)
        return cancel


@cache
def _asyncio_loop() -> AsyncioLoop:
    import asyncio

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # A task that a tool left may raise them.
                loop.run_forever()

    loop = asyncio.new_event_loop()
    threading.Thread(target=run, name="tarry asyncio tools", daemon=True).start()
    return AsyncioLoop(loop)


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
    return loop.start(work, context, on_end)


# This is set in the trio run of a host that an asyncio program has opened.
CALLERS_LOOP = trio.lowlevel.RunVar[AsyncioLoop | None]("callers_loop", default=None)


async def run_on_asyncio(work: Callable[[], Awaitable[T]]) -> T:
    """From trio, await `work` on asyncio, in this task's context. Cancelling this cancels it."""
    ended: ReplyTo[outcome.Outcome[T]] = ReplyTo()
    token, callers = trio.lowlevel.current_trio_token(), CALLERS_LOOP.get()

    def on_end(result: outcome.Outcome[T]) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(ended.answer, result)

    cancel = (callers.start if callers else start_on_asyncio)(work, copy_context(), on_end)
    try:
        return (await ended.wait()).unwrap()
    except trio.Cancelled:
        cancel(lambda: None)
        raise


async def run_on_callers_loop(work: Callable[[], Awaitable[T]]) -> T:
    """Await a user's code under trio or asyncio, whichever the host was opened from."""
    return await (run_on_asyncio(work) if CALLERS_LOOP.get() else work())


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
