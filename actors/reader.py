"""Reading the store, beside the flush supervisor and never in its way."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import trio

from tarry.actors.line import Line, LineFullError
from tarry.actors.runtime.jobs import Job, StartJob
from tarry.messages.status import LineStatus
from tarry.store.database import Database
from tarry.store.store import OutageError, Store

P = ParamSpec("P")
T = TypeVar("T")

READ_SECONDS = 30.0
_READS_AT_ONCE = 4
LONG_READS_AT_ONCE = 2
_LONG_READS_WAITING = 10_000


class Reader:
    """Runs queries on threads, a few at a time. Long ones have a line of their own."""

    def __init__(self, store: Store, start_job: StartJob) -> None:
        self._store = store
        self._start_job = start_job
        self._places = trio.Semaphore(_READS_AT_ONCE)
        self._long_line = Line("long reads", LONG_READS_AT_ONCE, _LONG_READS_WAITING)
        self._abandoned: list[Job[Any]] = []  # These long reads outlasted their callers.

    async def read(
        self, query: Callable[Concatenate[Database, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `query(db, ...)` in a snapshot. Raises `StoreUnavailableError`."""
        store = self._store
        with trio.move_on_after(READ_SECONDS):
            async with self._places:
                job = self._start_job(
                    lambda: store.read(lambda db: query(db, *args, **kwargs)),
                    lambda: store.backend.shared,  # A local read is all CPU work.
                )
                return await job.wait_result()
        raise OutageError(store.backend.name, "ETIMEDOUT", f"no answer within {READ_SECONDS:g} s")

    async def read_long(
        self,
        query: Callable[Concatenate[Database, str, P], T],
        address: str,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """`read`, for a search or a page of history that no turn of another address waits for.

        The loop does not linger for it. Addresses take turns in its line.
        """
        store, line = self._store, self._long_line
        with trio.move_on_after(READ_SECONDS):
            if not line.try_enter():
                try:
                    await line.wait_to_enter(address)
                except LineFullError:
                    raise OutageError(store.backend.name, "EBUSY", line.why) from None
            try:
                return await self._run_long(
                    lambda: store.read(lambda db: query(db, address, *args, **kwargs))
                )
            finally:
                line.leave()
        raise OutageError(store.backend.name, "ETIMEDOUT", f"no answer within {READ_SECONDS:g} s")

    def statistics(self) -> LineStatus:
        return self._long_line.statistics()

    async def _run_long(self, call: Callable[[], T]) -> T:
        """A thread cannot be stopped, so one that has lost its caller is waited for by the next."""
        job = self._abandoned.pop() if self._abandoned else None
        try:
            if job:
                await job.wait()
            await trio.lowlevel.checkpoint()  # Quick reads in a row must not keep the loop.
            job = self._start_job(call)
            result: T = await job.wait_result()
            return result
        finally:
            if job and not job.done:
                self._abandoned.append(job)
