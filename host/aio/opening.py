"""Opening a host on a thread of its own, and stopping it in order."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

import trio

from tarry.aio.bridge import Bridge
from tarry.aio.host import AsyncioHost
from tarry.aio.switching import quicker_thread_switches
from tarry.api import opening
from tarry.api.host import Host
from tarry.messages.config import Config
from tarry.plugin import Plugin
from tarry.tools.loops import CALLERS_LOOP, AsyncioLoop

OpenOnTrio = Callable[[], AbstractAsyncContextManager[Host]]

_LAST_CALLS_SECONDS = 5.0  # Calls that are under way get this long before the host stops.
_TOOL_CLEANUP_SECONDS = 5.0


def open_host(
    config: Config, *, plugins: Mapping[str, Plugin] | None = None
) -> AbstractAsyncContextManager[Host]:
    """Run a host for the length of the block, as `tarry.open_host` does, but under asyncio.

    Async tools that are given as functions run on the caller's loop. However the block is left,
    even by cancellation, intake stops and each turn reaches its next stored step. If the host
    fails, the block is cancelled, and the host's error is raised.
    """
    return open_on_thread(partial(opening.open_host, config, plugins=plugins))


class _HostThread:
    """Owns the trio run in which one host lives."""

    def __init__(self, open_on_trio: OpenOnTrio) -> None:
        self._open_on_trio = open_on_trio
        self._loop = asyncio.get_running_loop()
        self.tools = AsyncioLoop(self._loop)
        self.opened: asyncio.Future[Host] = self._loop.create_future()
        self.ended: asyncio.Future[BaseException | None] = self._loop.create_future()
        self._is_stop_asked = False
        self._stop = trio.Event()
        self._bridge: Bridge | None = None

    def ask_to_stop(self) -> None:
        self._is_stop_asked = True
        if self._bridge is not None:
            self._bridge.soon(self._stop.set)

    def run(self, clock: trio.abc.Clock | None) -> None:
        failure: BaseException | None
        try:
            with quicker_thread_switches():
                failure = trio.run(self._serve, clock=clock)
        except BaseException as error:
            failure = error
        with suppress(RuntimeError):  # The loop is closed, so nobody waits.
            self._loop.call_soon_threadsafe(self.ended.set_result, failure)

    async def _serve(self) -> Exception | None:
        CALLERS_LOOP.set(self.tools)
        async with trio.open_nursery() as nursery:
            bridge = self._bridge = Bridge(self._loop, nursery)
            nursery.start_soon(bridge.pass_answers)
            try:
                async with self._open_on_trio() as host:
                    opened = AsyncioHost(host, bridge)
                    self._loop.call_soon_threadsafe(self.opened.set_result, opened)
                    if not self._is_stop_asked:
                        await self._stop.wait()
                    with trio.move_on_after(_LAST_CALLS_SECONDS):
                        await bridge.wait_finished()
            except Exception as error:
                return error
            finally:
                bridge.close()
        return None


@asynccontextmanager
async def open_on_thread(
    open_on_trio: OpenOnTrio, clock: trio.abc.Clock | None = None
) -> AsyncIterator[Host]:
    """Enter `open_on_trio()` on a new thread, and give its host to the asyncio loop."""
    task, thread = asyncio.current_task(), _HostThread(open_on_trio)
    assert task is not None
    is_in_block = has_cancelled_block = False

    def cancel_block(_: object) -> None:
        nonlocal has_cancelled_block
        if is_in_block:
            has_cancelled_block = task.cancel()

    thread.ended.add_done_callback(cancel_block)
    run = partial(copy_context().run, thread.run, clock)
    threading.Thread(target=run, name="tarry host", daemon=True).start()
    try:
        either: list[asyncio.Future[Any]] = [thread.opened, thread.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not thread.ended.done():
            is_in_block = True
            yield thread.opened.result()
    finally:
        is_in_block = False
        thread.ask_to_stop()
        cancelled = await _wait_stopped(thread)
        if has_cancelled_block:
            task.uncancel()
        if failure := thread.ended.result():
            raise failure
        if cancelled:
            raise cancelled


async def _wait_stopped(thread: _HostThread) -> asyncio.CancelledError | None:
    """Wait for the host and its tools. A cancellation that comes meanwhile is returned."""
    cancelled, loop = None, asyncio.get_running_loop()
    deadline = None
    while True:
        try:
            if not thread.ended.done():
                await asyncio.wait([thread.ended])
            deadline = deadline or loop.time() + _TOOL_CLEANUP_SECONDS
            if thread.tools.tasks and loop.time() < deadline:
                await asyncio.wait(thread.tools.tasks, timeout=deadline - loop.time())
            return cancelled
        except asyncio.CancelledError as error:
            cancelled = error
