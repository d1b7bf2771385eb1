"""SQLite in WAL mode, with a sync at every commit.

Nothing else in the host's process may open these files: closing any descriptor of one drops the
POSIX locks that SQLite holds on it.
"""

import os
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

import orjson

from tarry.messages.errors import BootError
from tarry.store import schema
from tarry.store.database import Database, Listener, Row
from tarry.store.disk import error_code

DIALECT = schema.Dialect(serial="INTEGER PRIMARY KEY", clustered="WITHOUT ROWID")
_LOCK_WAIT_SECONDS = 1.5  # A locked store gives up before the journal gives up on it.
_ROWS_PER_INSERT = 64
_UNREADABLE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)


@lru_cache(maxsize=512)
def _insert_sql(table: str, width: int, count: int, suffix: str) -> str:
    row = f"({','.join('?' * width)})"
    # Any error ends the whole transaction. Saying so spares SQLite a journal for the statement.
    return f"INSERT OR ROLLBACK INTO {table} VALUES {','.join([row] * count)} {suffix}"


class SqliteDatabase:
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
        return self.query(sql, (orjson.dumps(list(values)).decode(),))

    def insert(self, table: str, rows: Sequence[Row], suffix: str = "") -> None:
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            some = rows[start : start + _ROWS_PER_INSERT]
            sql = _insert_sql(table, len(some[0]), len(some), suffix)
            self.connection.execute(sql, [value for row in some for value in row])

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

    def copy_to(self, path: Path) -> None:
        """Write a consistent snapshot to a new file that only its owner can read."""
        path.touch(0o600, exist_ok=False)
        with closing(sqlite3.connect(path)) as copy:
            self.connection.backup(copy)


class SqliteBackend:
    shared = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)

    def connect(self, *, write: bool) -> Database:
        if write:  # SQLite gives its side files the permissions of this one.
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        elif not self.path.exists():
            raise FileNotFoundError(2, "There is no store", self.name)
        db = SqliteDatabase(self.path)
        try:
            if write:
                self._prepare(db)
            else:
                db.query("PRAGMA query_only = ON")
        except BaseException as error:
            db.close()
            if getattr(error, "sqlite_errorcode", None) in _UNREADABLE:
                raise BootError(
                    f"{self.path} cannot be read: {error}. Restore it from a backup, or salvage "
                    f"a copy with `sqlite3 {self.path.name} .recover`."
                ) from error
            raise
        return db

    def _prepare(self, db: SqliteDatabase) -> None:
        found = db.query("SELECT 1 FROM sqlite_master WHERE name = 'format'")
        version = schema.check_version(db, self.name) if found else 0
        db.query("PRAGMA page_size = 2048")  # A commit writes about a page for each address.
        db.query("PRAGMA journal_mode = WAL")
        db.query("PRAGMA wal_autocheckpoint = 2000")
        db.query("PRAGMA synchronous = FULL")
        db.query("PRAGMA fullfsync = ON")  # On macOS, a plain fsync stops short of the disk.
        db.query("PRAGMA cache_size = -16000")
        db.query("PRAGMA journal_size_limit = 16777216")
        if version == len(schema.MIGRATIONS):
            return
        if version:
            snapshot = self.path.with_name(f"{self.path.name}.format-{version}")
            snapshot.unlink(missing_ok=True)
            db.copy_to(snapshot)
        db.begin(write=True)
        schema.migrate(db, version, DIALECT)
        db.commit()

    def listen(self, host: str) -> Listener:
        raise TypeError("A SQLite store has one host")

    def outage(self, error: Exception) -> str | None:
        if isinstance(error, OSError):
            return error_code(error)
        if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
            code: str = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
            # A plain error is a bad statement's, unless the store has yet to be made.
            return code if code != "SQLITE_ERROR" or "no such table" in str(error) else None
        return None
