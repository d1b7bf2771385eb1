"""Using the recovery file: appending to it, importing it into the store, and deleting it."""

import errno
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import attrs

from tarry.actors.alerts import Alerts
from tarry.actors.runtime.jobs import Job, StartJob
from tarry.messages.errors import BootError
from tarry.messages.pages import Page
from tarry.messages.writes import Write
from tarry.store.folder import Folder
from tarry.store.recovery import RecoveryFile, encode

T = TypeVar("T")
logger = logging.getLogger("tarry.flushes")

APPEND_SECONDS = 2.0
_IMPORT_BYTES = 4 << 20
_TAIL_BYTES = 4_096


@attrs.define
class _Contents:
    """What is known of the file. The counts are of the writes not yet imported."""

    end: int = 0  # The bytes before this are acknowledged.
    tail: bytes = b""  # The last of those bytes tell the file from another in its place.
    imported: int = 0  # A sync of the store covers the bytes before this.
    count: int = 0
    counts: Counter[str] = attrs.Factory(Counter)  # The key is the address.
    sizes: Counter[str] = attrs.Factory(Counter)  # It has each address's bytes.
    untidy: bool = False  # The file may hold more than it should.

    def tally(self, writes: Iterable[Write], sign: int) -> None:
        for write in writes:
            self.count += sign
            self.counts[write.address] += sign
            self.sizes[write.address] += sign * write.size
            if not self.counts[write.address]:
                del self.counts[write.address], self.sizes[write.address]


class RecoveryLog:
    """Keeps track of the recovery file, and checks that it is as it was left before each use."""

    def __init__(self, folder: Folder, start_job: StartJob, alerts: Alerts) -> None:
        self.file = RecoveryFile(folder.disk, folder.recovery_file)
        self._folder = folder
        self._start_job = start_job
        self._alerts = alerts
        self._job: Job[Any] | None = None
        self._known = _Contents()

    @property
    def count(self) -> int:
        return self._known.count

    @property
    def counts(self) -> Counter[str]:
        return self._known.counts

    @property
    def sizes(self) -> Counter[str]:
        return self._known.sizes

    @property
    def owes_tidying(self) -> bool:
        return self._known.untidy

    @property
    def append_in_flight(self) -> Job[Any] | None:
        return self._job if self._job and not self._job.done else None

    def load(self) -> list[Page]:
        """Check the whole file at boot, a block at a time, and give its urgent writes' pages.

        Blocks, and may raise `BootError`.
        """
        pages: list[Page] = []
        self._known = self._scan(on_urgent=lambda write: pages.append(Page.of(write)))
        return pages

    async def append(self, writes: Sequence[Write]) -> None:
        """Raises `OSError` unless the writes are on disk."""
        known = await self._verify()
        if not known.count:
            known.end = known.imported = 0
        known.untidy = True
        known.end = await self._call(partial(self.file.append, known.end, writes))
        known.tail, known.untidy = encode(writes[-1])[-_TAIL_BYTES:], False
        known.tally(writes, 1)

    async def next_batch(self, most: int) -> list[tuple[Write, int]]:
        """The next writes to import, each with the offset that follows it."""

        def read(start: int, end: int) -> list[tuple[Write, int]]:
            batch = []
            for write, offset in self.file.read(start, end):
                batch.append((write, offset))
                if len(batch) == most or offset - start > _IMPORT_BYTES:
                    break
            if not batch:
                raise OSError(errno.ESTALE, "Something else has cut it", str(self.file.path))
            return batch

        known = await self._verify()
        return await self._call(partial(read, known.imported, known.end)) if known.count else []

    def imported(self, batch: Sequence[tuple[Write, int]]) -> None:
        known = self._known
        known.tally((write for write, _ in batch), -1)
        known.imported = batch[-1][1]
        known.untidy |= not known.count

    async def tidy(self) -> None:
        """Delete the file if the store covers all of it, or else cut a failed append off."""
        try:
            known = await self._verify()
            await self._call(partial(self.file.cut, known.end if known.count else 0))
            known.untidy = False
        except IsADirectoryError:
            self._known.untidy = False  # The host did not make it. Appends will report it.
        except OSError as error:
            logger.warning("Could not tidy %s, and will try again: %s", self.file.path, error)

    async def has(self, address: str, write_id: str) -> bool:
        """Search the part not yet imported. Any task may call this."""

        def search(start: int, end: int) -> bool:
            with suppress(OSError, BootError):  # It may be imported and deleted meanwhile.
                return any(
                    write.id == write_id and write.address == address
                    for write, _ in self.file.read(start, end)
                )
            return False

        job = self._start_job(partial(search, self._known.imported, self._known.end))
        return await job.wait_result()

    async def _verify(self) -> _Contents:
        """If the file is not as it was left, say so, and go on from what is there now."""
        known = self._known

        def rescan_if_changed() -> _Contents | None:
            self._folder.check_held()
            self._folder.disk.make_folder(self.file.path.parent)
            end, tail = (known.end, known.tail) if known.count else (0, b"")
            if self.file.ends_with(end, tail, exactly=not known.untidy):
                return None
            try:
                return self._scan()
            except BootError as error:
                raise OSError(errno.ESTALE, f"Something else has changed it. {error}") from error

        if found := await self._call(rescan_if_changed):
            self._known = found
            self._alerts.alert(
                "recovery-file-changed",
                f"{self.file.path} was deleted or replaced under the running host. It held "
                f"{known.count} acknowledged writes that the store does not have, and now holds "
                f"{found.count}, which will be imported. Any others must be sent again.",
                data={"before": known.count, "now": found.count},
                urgent=True,
            )
        return self._known

    def _scan(self, on_urgent: Callable[[Write], None] | None = None) -> _Contents:
        found, disk, path = _Contents(), self.file.disk, self.file.path
        try:
            for write, end in self.file.read():
                found.end = end
                found.tally([write], 1)
                if write.is_urgent and on_urgent:
                    on_urgent(write)
            size = min(found.end, _TAIL_BYTES)
            found.tail, found.untidy = disk.read(path, found.end - size, size), True
            # The last run may have died between an append and its sync.
            disk.sync(path)
            disk.sync(path.parent)
        except FileNotFoundError:
            pass
        except OSError as error:
            if not found.untidy:
                raise BootError(
                    f"{path} cannot be read: {error.strerror}. Nothing was changed. To "
                    "salvage its writes, make it a readable file; if it holds none, remove it."
                ) from error
        return found

    async def _call(self, call: Callable[[], T]) -> T:
        if not self.append_in_flight:
            job = self._start_job(call)
            self._job = job
            if await job.wait(APPEND_SECONDS):
                return job.result()
        raise OSError(errno.ETIMEDOUT, "A write has not returned", str(self.file.path))
