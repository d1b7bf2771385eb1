"""A store, a disk and a network in memory, behind the real actors and the real SQL."""

import errno
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import trio
from trio.testing import MockClock

from tarry.actors.platform import Platform
from tarry.actors.runtime.jobs import start_inline
from tarry.api.host import Host
from tarry.api.opening import open_host
from tarry.messages.config import Config
from tarry.plugin import Plugin
from tarry.store import schema
from tarry.store.database import Database
from tarry.store.disk import Disk
from tarry.store.folder import Folder
from tarry.store.sqlite import DIALECT, SqliteBackend, SqliteDatabase
from tarry.testing.clock import run_while_clock_waits


class _LastingDatabase(SqliteDatabase):
    """A database in memory that survives `close`, so that the next host finds its data."""

    def close(self) -> None:
        self.rollback()


class MemoryBackend(SqliteBackend):
    """A SQLite store in memory. All its readers and writers share one connection."""

    def __init__(self) -> None:
        super().__init__(Path("memory"))
        self.db = _LastingDatabase(":memory:")
        schema.migrate(self.db, version=0, dialect=DIALECT)

    def connect(self, *, write: bool) -> Database:
        return self.db


class MemoryDisk(Disk):
    """A disk whose files are byte arrays in a dictionary."""

    def __init__(self) -> None:
        self.files: dict[Path, bytearray] = {}

    def read(self, path: Path, offset: int, size: int) -> bytes:
        if path not in self.files:
            raise FileNotFoundError(errno.ENOENT, "No such file", str(path))
        return bytes(self.files[path][offset : offset + size])

    def write(self, path: Path, offset: int | None, data: bytes) -> None:
        file = self.files.setdefault(path, bytearray())
        file[len(file) if offset is None else offset :] = data

    def sync(self, path: Path) -> None:
        """Files in memory need no sync."""

    def rename(self, source: Path, target: Path) -> None:
        self.files[target] = self.files.pop(source)

    def remove(self, path: Path) -> None:
        self.files.pop(path, None)

    def make_folder(self, path: Path) -> None:
        """Every folder exists."""


@attrs.frozen
class RecordedPost:
    """One HTTP post that the host would have sent."""

    url: str
    body: Any
    headers: Mapping[str, str]


@attrs.define
class MemoryPoster:
    """A poster that records each post, and sends nothing."""

    posts: list[RecordedPost] = attrs.Factory(list)

    async def post(self, url: str, body: object, headers: Mapping[str, str]) -> None:
        await trio.lowlevel.checkpoint()
        self.posts.append(RecordedPost(url, body, headers))

    async def aclose(self) -> None:
        """There is no connection to close."""


@attrs.define
class MemoryStore:
    """The store, files and posts that outlast a host.

    Open a second host on it to test a restart.
    """

    start_time: float = 1_800_000_000.0  # The date, in epoch seconds, when trio's clock reads 0.
    backend: MemoryBackend = attrs.Factory(MemoryBackend)
    disk: MemoryDisk = attrs.Factory(MemoryDisk)
    poster: MemoryPoster = attrs.Factory(MemoryPoster)
    _runs: int = attrs.field(default=0, init=False)
    _clock: MockClock | None = attrs.field(default=None, init=False)  # Only asyncio needs it.

    @property
    def folder(self) -> Folder:
        return Folder(Path("memory"), self.disk)

    @property
    def posts(self) -> list[RecordedPost]:
        """What was posted to `reply_url` and `alert_webhook`."""
        return self.poster.posts

    def now(self) -> float:
        return self.start_time + (self._clock or trio).current_time()

    def platform(self) -> Platform:
        self._runs += 1
        run_id = f"run{self._runs}x"
        return Platform(
            self.backend,
            self.folder,
            self.poster,
            start_inline,
            self.now,
            run_id,
            run_plain=run_while_clock_waits,
        )

    def clock_for_asyncio(self) -> MockClock:
        """A clock that starts at 0, keeps real time, and goes on from one host to the next."""
        self._clock = self._clock or MockClock(rate=1.0)
        return self._clock


@asynccontextmanager
async def open_test_host(
    config: Config, store: MemoryStore | None = None, *, plugins: Mapping[str, Plugin] | None = None
) -> AsyncIterator[Host]:
    """Open a host as `open_host` does, but with its store, files and posts in memory.

    Under asyncio it is opened as `tarry.aio.open_host` opens one, and time is real.
    """
    store = store or MemoryStore()
    open_on_trio = partial(open_host, config, plugins=plugins, platform=store.platform())
    if trio.lowlevel.in_trio_task():
        opening = open_on_trio()
    else:
        from tarry.aio.opening import open_on_thread

        opening = open_on_thread(open_on_trio, store.clock_for_asyncio())
    async with opening as host:
        yield host
