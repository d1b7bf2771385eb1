"""SQLite in WAL mode, with a sync at every commit.

The host's connections hold the files through `sqlite_files`, and check after each commit that they
are still in their place. If they are not, the commit counts as failed, so nothing is acknowledged
into a file that the next start would not find.
"""

import errno
import os
import sqlite3
import time
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path

from tarry.messages import json
from tarry.messages.errors import BootError
from tarry.store import schema
from tarry.store.database import Database, Listener, Row
from tarry.store.disk import Disk, error_code
from tarry.store.sqlite_files import StoreFiles
from tarry.store.sweep import (
    FIRST_PAGE,
    PAGES_AT_ONCE,
    Sweep,
    has_auto_vacuum,
    pages_in_wal,
    zero_gaps,
)

DIALECT = schema.Dialect(serial="INTEGER PRIMARY KEY", clustered="WITHOUT ROWID")
# SQLite gives up on a lock before the flush supervisor gives up on the commit.
_LOCK_WAIT_SECONDS = 1.5
_SWEEP_WAIT_MILLISECONDS = 20  # Senders wait while a sweep waits for readers.
_BEGIN_ATTEMPTS = 5
_ROWS_PER_INSERT = 64
_UNREADABLE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)


@lru_cache(maxsize=512)
def _insert_sql(table: str, width: int, count: int, suffix: str) -> str:
    row = f"({','.join('?' * width)})"
    # Any error ends the whole transaction. Saying so spares SQLite its statement journal.
    return f"INSERT OR ROLLBACK INTO {table} VALUES {','.join([row] * count)} {suffix}"


class SqliteDatabase:
    """One connection to SQLite."""

    def __init__(self, path: Path | str) -> None:
        self.connection = sqlite3.connect(
            path,
            timeout=_LOCK_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )

    def begin(self, *, write: bool) -> None:
        self.connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self.connection.execute(sql, parameters).fetchall()

    def run_script(self, script: str) -> None:
        # `executescript` would commit the open transaction, so SQLite is asked where each
        # statement ends. A semicolon in a comment, a string or a trigger does not end one.
        statement = ""
        for piece in script.split(";"):
            statement += f"{piece};"
            if sqlite3.complete_statement(statement):
                self.query(statement)
                statement = ""
        self.query(statement.removesuffix(";"))

    def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        self.connection.executemany(sql, rows)

    def query_in(self, sql: str, values: Collection[str]) -> list[Row]:
        if len(values) == 1:
            return self.query(sql.replace("IN ?", "= ?"), list(values))
        sql = sql.replace("IN ?", "IN (SELECT value FROM json_each(?))")
        return self.query(sql, (json.dumps(list(values)).decode(),))

    def insert(self, table: str, rows: Sequence[Row], suffix: str = "") -> None:
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            chunk = rows[start : start + _ROWS_PER_INSERT]
            sql = _insert_sql(table, len(chunk[0]), len(chunk), suffix)
            self.connection.execute(sql, list(chain.from_iterable(chunk)))

    def together(self) -> AbstractContextManager[None]:
        return nullcontext()

    def lock(self, names: Collection[str]) -> None:
        """A write transaction has the whole file to itself already."""

    def signal(self, host: str, names: Collection[str]) -> None:
        """There are no other hosts."""

    def commit(self) -> None:
        self.connection.commit()

    def rollback(self) -> None:
        self.connection.rollback()

    def close(self) -> None:
        self.connection.close()

    def sweep_some(self, sweep: Sweep) -> None:
        """Only a host's own files are swept."""
        sweep.is_done = True

    def copy_to(self, path: Path) -> None:
        """Write a consistent snapshot to a new file that only its owner can read."""
        path.touch(0o600, exist_ok=False)
        with closing(sqlite3.connect(path)) as copy:
            self.connection.backup(copy)


class _GuardedDatabase(SqliteDatabase):
    """A connection whose locks cannot be dropped, and which notices when its files are gone."""

    def __init__(self, backend: "SqliteBackend", path: Path) -> None:
        super().__init__(path)
        self._backend = backend
        self._path = path
        self._files: StoreFiles | None = None
        # This is the WAL index's header from when the last write transaction began.
        self._index_header = b""
        self._sweep: Sweep | None = None  # Each commit tells this which pages it has written.

    def guard(self) -> None:
        """Lock the store's files, and start to watch them.

        Until then this is a plain connection.
        """
        self.query("PRAGMA schema_version")  # The first read makes the WAL and its index.
        if self.query("PRAGMA journal_mode") == [("wal",)]:
            self._files = StoreFiles.acquire(self._path)
            if missing := self._files.missing():  # Older connections have yet to close.
                raise OSError(errno.ESTALE, "It was deleted or replaced", missing[0])

    def begin(self, *, write: bool) -> None:
        if not (write and self._files):
            super().begin(write=write)
            return
        for _ in range(_BEGIN_ATTEMPTS):
            self._index_header = self._files.index_header()
            super().begin(write=True)
            if self._files.keep_writers_out(self._index_header):
                schema.check_unchanged(
                    self.query("SELECT version FROM format")[0][0], str(self._path)
                )
                return
            self.rollback()
        raise OSError(errno.EBUSY, "Another program keeps writing to it", str(self._path))

    def commit(self) -> None:
        super().commit()
        if self._files:
            if self._sweep:
                self._note_changed_pages(self._files, self._sweep)
            self._files.let_writers_in()
            self._check_files(self._files)

    def rollback(self) -> None:
        super().rollback()
        if self._files and self._index_header:
            self._files.let_writers_in()

    def close(self) -> None:
        files = self._files
        if files is None:
            super().close()
            return
        try:
            if self._index_header and not self._backend.lost:
                # The connection closes even if this fails.
                with suppress(sqlite3.Error, OSError, BootError):
                    self.rollback()
                    self._check_files(files)
        finally:
            self._files = None
            files.release(super().close)

    def sweep_some(self, sweep: Sweep) -> None:
        """Empty the WAL, and zero the gaps of the next pages. No transaction may be open."""
        assert self._files
        self.query(f"PRAGMA busy_timeout = {_SWEEP_WAIT_MILLISECONDS}")
        sweep.is_blocked = bool(self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0])
        self.query(f"PRAGMA busy_timeout = {_LOCK_WAIT_SECONDS * 1_000:.0f}")
        if sweep.is_blocked:
            return
        self.begin(write=True)
        if not os.fstat(self._files.wal).st_size:  # Otherwise another program has just written.
            self._sweep_slice(self._files, sweep)
        self.rollback()
        self.query("PRAGMA shrink_memory")  # A cached page would bring its old gap back.

    def _sweep_slice(self, files: StoreFiles, sweep: Sweep) -> None:
        page_bytes, page_count, data_version = (
            self.query(f"PRAGMA {name}")[0][0]
            for name in ("page_size", "page_count", "data_version")
        )
        if sweep is not self._sweep or data_version != sweep.data_version:
            sweep.next_page, sweep.data_version = FIRST_PAGE, data_version
        end = sweep.next_page + PAGES_AT_ONCE
        if has_auto_vacuum(files.database):
            end = page_count + 1
        else:
            behind = [each for each in sweep.changed_pages if FIRST_PAGE <= each < sweep.next_page]
            numbers = [*behind, *range(sweep.next_page, end)]
            zero_gaps(files.database, page_bytes, page_count, numbers)
        os.fsync(files.wal)
        sweep.next_page, sweep.changed_pages, sweep.is_done = end, set(), end > page_count
        self._sweep = None if sweep.is_done else sweep

    def _note_changed_pages(self, files: StoreFiles, sweep: Sweep) -> None:
        [(page_bytes,)] = self.query("PRAGMA page_size")
        frames = files.frames_since(self._index_header)
        sweep.changed_pages |= pages_in_wal(files.wal, page_bytes, frames)

    def _check_files(self, files: StoreFiles) -> None:
        """If a file has gone, save what is stored while it can still be read, and raise."""
        if missing := files.missing():
            # This also empties the WAL, which would damage any other database put in its place.
            is_whole = False
            with suppress(sqlite3.Error):
                is_whole = not self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
            # SQLite can make those files anew.
            if is_whole and missing[0].endswith(("-wal", "-shm")):
                raise OSError(errno.ESTALE, "It was deleted or replaced", missing[0])
            lost = f"{missing[0]} was deleted or replaced under the running host. {self._rescue()}"
        elif files.was_overwritten(self._index_header):
            lost = (
                f"{self._path} was overwritten under the running host. Stop the host, delete that "
                "file with its -wal and -shm, and restore a backup"
            )
        else:
            return
        self._backend.lost = lost
        raise BootError(lost)

    def _rescue(self) -> str:
        """Copy the store out of the open files. Returns what the operator is to do."""
        copy = self._path.with_name(f"{self._path.name}.rescued-{time.time_ns() // 1_000_000}")
        partial = copy.with_name(f"{self._path.name}.partial")
        try:
            partial.unlink(missing_ok=True)
            self.copy_to(partial)
            partial.replace(copy)
            Disk().sync(copy.parent)
        except (OSError, sqlite3.Error) as error:
            return f"No copy could be saved ({error}). Stop the host, and put the store back"
        return f"All that it held is saved in {copy}. {_how_to_restore(self._path)}"


def _how_to_restore(path: Path) -> str:
    return f"Stop the host, and rename that file to {path.name}, or delete it to go on without it"


class SqliteBackend:
    """The SQLite store in a data folder.

    Once it has been opened for writing, it refuses any other file that takes the same path.
    """

    shared = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self.lost: str | None = None  # What became of the file, if it has gone for good.
        self._identity: os.stat_result | None = None

    def connect(self, *, write: bool) -> Database:
        self._check_file(create=write)
        db = _GuardedDatabase(self, self.path)
        try:
            if write:
                self._prepare(db)
            else:
                db.query("PRAGMA query_only = ON")
            db.guard()
            if write:
                self._identity = self.path.stat()
        except BaseException as error:
            db.close()
            if getattr(error, "sqlite_errorcode", None) in _UNREADABLE:
                raise BootError(
                    f"{self.path} cannot be read: {error}. Restore it from a backup, or salvage "
                    f"a copy with `sqlite3 {self.path.name} .recover`."
                ) from error
            raise
        return db

    def _check_file(self, *, create: bool) -> None:
        """Check that the file is still the store. Make an empty one only if there never was one."""
        status = self.path.stat() if self.path.exists() else None
        known = self._identity
        if known and not (status and status.st_size and os.path.samestat(status, known)):
            self.lost = self.lost or (
                f"{self.path} was deleted or replaced under the running host. Stop the host, "
                "and put the store back"
            )
        if self.lost:
            raise BootError(self.lost) if create else OSError(errno.ESTALE, self.lost)
        if status and status.st_size:
            return
        if rescued := max(self.path.parent.glob(f"{self.path.name}.rescued-*"), default=None):
            raise BootError(
                f"{self.path} is missing, and a copy of it is in {rescued}. "
                f"{_how_to_restore(self.path)}."
            )
        if not (create or status):
            raise FileNotFoundError(errno.ENOENT, "There is no store", self.name)
        with suppress(FileExistsError):  # SQLite gives its side files the permissions of this one.
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))

    def _prepare(self, db: SqliteDatabase) -> None:
        found = db.query("SELECT 1 FROM sqlite_master WHERE name = 'format'")
        version = schema.check_version(db, self.name) if found else 0
        db.query("PRAGMA page_size = 2048")  # A commit writes about a page for each address.
        db.query("PRAGMA journal_mode = WAL")
        db.query("PRAGMA wal_autocheckpoint = 2000")
        db.query("PRAGMA synchronous = FULL")
        db.query("PRAGMA secure_delete = ON")  # Whether this is the default depends on the build.
        db.query("PRAGMA cache_size = -16000")
        db.query("PRAGMA journal_size_limit = 16777216")
        if version == len(schema.MIGRATIONS):
            return
        if version:
            snapshot = self.path.with_name(f"{self.path.name}.format-{version}")
            snapshot.unlink(missing_ok=True)
            db.copy_to(snapshot)
        if version == 1:  # It may have old text in free pages, where no erasure would find it.
            db.query("VACUUM")
        db.begin(write=True)
        schema.migrate(db, version, DIALECT)
        db.commit()

    def problems(self) -> list[str]:
        """Report nothing, since `tarry check` does not touch the data folder."""
        return []

    def listen(self, host: str) -> Listener:
        raise TypeError("A SQLite store has one host")

    def lease_guard(self, host: str) -> None:
        """There are no leases."""

    def outage(self, error: Exception) -> str | None:
        if isinstance(error, OSError):
            return error_code(error)
        if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
            code: str = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
            # A plain error is a bad statement's, unless the store has yet to be made.
            return code if code != "SQLITE_ERROR" or "no such table" in str(error) else None
        return None
