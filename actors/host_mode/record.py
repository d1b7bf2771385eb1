"""Keeping the host-mode record on disk in step with the mode."""

import errno
from contextlib import suppress
from functools import partial

import trio

from tarry.actors.mailbox import Signal
from tarry.actors.platform import Platform
from tarry.actors.runtime.jobs import Job
from tarry.actors.runtime.retry import retrying
from tarry.messages.status import ModeRecord

WRITE_SECONDS = 10.0


class RecordKeeper:
    """Owns `host-mode.json`. It outlasts the actor, since a write may be in doubt at a crash."""

    def __init__(self, platform: Platform, current: ModeRecord) -> None:
        self.current = current
        self.in_doubt = False  # A write failed, perhaps after it had changed the file.
        self._platform = platform
        self._job: Job[None] | None = None
        self._writing = trio.Lock()
        self._failed = Signal()

    async def change(self, record: ModeRecord) -> None:
        """Make `record` the current one once it is on disk. Raises the write's `OSError`."""
        async with self._writing:
            self.in_doubt = True
            try:
                await self._write(record)
            except OSError:
                if self._job and self._job.done:
                    with suppress(OSError):
                        await self._write(self.current)
                raise
            finally:
                self._failed.notify()

    async def restore(self) -> None:
        async with self._writing:
            if self.in_doubt:
                await self._write(self.current)

    async def run(self) -> None:
        """Put the current record back whenever a failed change may have disturbed it."""
        while True:
            while not self.in_doubt:
                await self._failed.wait()
            await retrying(OSError, first_seconds=0.5, most_seconds=5)(self.restore)

    async def _write(self, record: ModeRecord) -> None:
        folder = self._platform.folder
        with trio.move_on_after(WRITE_SECONDS):
            if self._job:
                await self._job.wait()  # A stalled write must not overtake this one.
            self._job = self._platform.start_job(partial(folder.write_mode, record))
            await self._job.wait_result()
            self.current, self.in_doubt = record, False
            return
        raise OSError(errno.ETIMEDOUT, "The write has not returned", str(folder.mode_record))
