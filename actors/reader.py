"""Reading the store, beside the flush supervisor and never in its way."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import trio

from tarry.actors.runtime.jobs import StartJob
from tarry.store.database import Database
from tarry.store.store import OutageError, Store

P = ParamSpec("P")
T = TypeVar("T")

READ_SECONDS = 30.0
_READS_AT_ONCE = 4


class Reader:
    """Runs queries on threads, a few at a time."""

    def __init__(self, store: Store, start_job: StartJob) -> None:
        self._store = store
        self._start_job = start_job
        self._places = trio.Semaphore(_READS_AT_ONCE)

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
