"""The connection to the store: one commit at a time, a deadline on each, and settling.

A commit that fails or overruns its deadline takes the connection down, with its outcome unknown.
It comes up again by *settling*, which asks the store what that commit did. Settling starts only
after the commit has returned, or it might be told "nothing" of a commit still on its way.
"""

from collections.abc import Set
from functools import partial
from typing import Any

import trio

from tarry.actors.runtime.jobs import Job, StartJob
from tarry.messages.errors import BootError
from tarry.store.store import OutageError, Store
from tarry.store.transaction import Batch, Committed

COMMIT_SECONDS = 2.0


class OutcomeUnknown:
    """The store went away during a commit, which may or may not have been stored."""


class StoreConnection:
    """Runs one call at a time on the store's writing connection, and knows if it is up."""

    def __init__(self, store: Store, start_job: StartJob) -> None:
        self.store = store
        self.up = False
        self.error: Exception | None = None  # This is why it is down.
        self.commits = 0
        self.commit_seconds = 0.0
        self._start_job = start_job
        self._commit: Job[Committed] | None = None
        self._serving = False
        self._settling: Job[tuple[Committed | None, Committed]] | None = None

    @property
    def may_be_landing(self) -> bool:
        """A commit that began on a serving host has not returned."""
        return self._serving and self._commit is not None and not self._commit.done

    @property
    def append(self) -> Job[Any] | None:
        """The call that is using the connection, if any."""
        return next((job for job in (self._commit, self._settling) if job and not job.done), None)

    async def commit(self, batch: Batch, reserved: Set[str]) -> Committed | OutcomeUnknown:
        """An outage takes the connection down. Any other error of `Store.commit` is raised."""
        started = trio.current_time()
        self._serving = batch.serving
        self._commit = self._start_job(
            partial(self.store.commit, batch, reserved), self._is_waiting
        )
        try:
            if not await self._commit.wait(COMMIT_SECONDS):
                raise self._too_slow()
            return self._commit.result()
        except (OutageError, BootError) as error:
            self.up, self.error = False, error
            return OutcomeUnknown()
        finally:
            self.commits += 1
            self.commit_seconds += trio.current_time() - started

    async def settle(
        self, batch: Batch, seconds: float
    ) -> tuple[Committed | None, Committed] | None:
        """Start or go on with settling, for up to `seconds`. Returns what `Store.settle` does."""
        deadline = trio.current_time() + seconds
        if self._commit and not await self._commit.wait(seconds):
            return None
        # An attempt that failed while nobody waited says nothing of the store as it is now.
        if self._settling is None or self._settling.failed:
            self._settling = self._start_job(partial(self.store.settle, batch), self._is_waiting)
        if not await self._settling.wait(max(0.0, deadline - trio.current_time())):
            self.error = self.error or self._too_slow()
            return None
        settling, self._settling = self._settling, None
        try:
            settled = settling.result()
        except Exception as error:  # It carries nobody's content, so any failure is the store's.
            self.error = error
            return None
        self.up = True
        return settled

    def _is_waiting(self) -> bool:
        return self.store.waiting

    def _too_slow(self) -> OutageError:
        detail = f"no commit within {COMMIT_SECONDS:g} s"
        return OutageError(self.store.backend.name, "ETIMEDOUT", detail)
