"""PostgreSQL, shared by several hosts.

A transaction takes an advisory lock on each address that it touches, so hosts take turns on an
address and otherwise run side by side. The server ends a transaction whose host has frozen.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict

from tarry.messages.errors import ConfigError, StoreUnavailableError
from tarry.store import schema
from tarry.store.database import Database, Row
from tarry.store.disk import error_code

DIALECT = schema.Dialect(serial="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", clustered="")
CHANNEL = "tarry"
_NOTIFY_BYTES = 5_000  # PostgreSQL takes 8,000, which leaves room for one more name.
_CONNECTION_DEFAULTS: dict[str, Any] = {
    "application_name": "tarry",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "tcp_user_timeout": 10_000,
}
# An acknowledgement needs a sync, whatever the server's default is. Every query has an index, and
# a plan that was prepared while a table was small must not go on scanning it.
_SESSION = """
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off';
SET client_encoding = 'UTF8'; SET enable_seqscan = off; SET jit = off
"""
_WRITER = "SET idle_in_transaction_session_timeout = '3s'; SET deadlock_timeout = '200ms'"
# SQLSTATEs in which the statement is at fault: bad data, a constraint, a limit, bad SQL.
_CONTENT_FAULTS = ("22", "23", "54", "426", "427", "428")


@lru_cache(maxsize=512)
def _translate(sql: str) -> bytes:
    return sql.replace("%", "%%").replace("IN ?", "= ANY(?)").replace("?", "%s").encode()


class PostgresDatabase:
    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        self.connection = connection
        self._cursor = connection.cursor()

    def begin(self, *, write: bool) -> None:
        self.query(f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if write else 'REPEATABLE READ'}")

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        cursor = self._cursor.execute(_translate(sql), parameters)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def run_script(self, script: str) -> None:
        self._cursor.execute(script.encode(), prepare=False)

    def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:
            self.query(sql, rows[0])
        elif rows:
            self._cursor.executemany(_translate(sql), rows)

    def query_in(self, sql: str, values: Collection[str]) -> list[Row]:
        return self.query(sql, (list(values),))

    def insert(self, table: str, rows: Sequence[Row], suffix: str = "") -> None:
        """All the rows go as one JSON parameter, which costs far less than one for each value."""
        if rows:
            name, *columns = re.findall(r"\w+", table)
            records = orjson.dumps([dict(zip(columns, row, strict=True)) for row in rows])
            self.query(
                f"INSERT INTO {table} SELECT {', '.join(columns)} "
                f"FROM json_populate_recordset(NULL::{name}, ?::json) {suffix}",
                (records.decode(),),
            )

    def lock(self, names: Collection[str]) -> None:
        sql = "SELECT count(pg_advisory_xact_lock(hashtextextended(x, 0))) FROM unnest(?::text[]) x"
        if names:
            self.query(sql, (sorted(names),))  # In one order on every host, against deadlock.

    def signal(self, host: str, names: Collection[str]) -> None:
        if names:
            payloads = [host]
            for name in names:
                if len(payloads[-1].encode()) > _NOTIFY_BYTES:
                    payloads.append(host)
                payloads[-1] += f"\n{name}"
            self.query("SELECT pg_notify(?, x) FROM unnest(?::text[]) x", (CHANNEL, payloads))

    def commit(self) -> None:
        self.connection.commit()

    def rollback(self) -> None:
        self.connection.rollback()

    def close(self) -> None:
        self.connection.close()


class PostgresListener:
    def __init__(self, backend: "PostgresBackend", host: str) -> None:
        self._host = host
        with self._as_outage():
            self._connection = backend.open().connection
            self._connection.execute(f"LISTEN {CHANNEL}")
            self._descriptor = self._connection.fileno()

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> list[str]:
        with self._as_outage():
            notices = [each.payload.split("\n") for each in self._connection.notifies(timeout=0)]
        return [name for sender, *names in notices if sender != self._host for name in names]

    def close(self) -> None:
        self._connection.close()

    @staticmethod
    @contextmanager
    def _as_outage() -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise StoreUnavailableError(str(error)) from error


class PostgresBackend:
    shared = True

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url) if re.match("postgres(ql)?://", url) else None
        except psycopg.Error:  # Its message may quote the password.
            given = None
        # An unescaped @ or / in a password would pass part of it off as the host or database.
        if given is None or any("@" in str(given.get(key)) for key in ("host", "port", "dbname")):
            raise ConfigError(
                "store must be a URL such as postgresql://user:password@host/database, with any "
                "@, / or % in the password percent-encoded"
            )
        self._options: dict[str, Any] = _CONNECTION_DEFAULTS | given
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"

    def connect(self, *, write: bool) -> Database:
        db = self.open()
        try:
            if write:
                self._prepare(db)
                db.connection.execute(_WRITER)
        except BaseException:
            db.close()
            raise
        return db

    def open(self) -> PostgresDatabase:
        connection = psycopg.connect(autocommit=True, prepare_threshold=1, **self._options)
        connection.execute(_SESSION)
        return PostgresDatabase(connection)

    def listen(self, host: str) -> PostgresListener:
        return PostgresListener(self, host)

    def _prepare(self, db: PostgresDatabase) -> None:
        db.begin(write=True)
        db.lock((" format",))  # No address starts with a space.
        found = db.query("SELECT to_regclass('format')")[0][0]
        version = schema.check_version(db, self.name) if found else 0
        if version < len(schema.MIGRATIONS):
            schema.migrate(db, version, DIALECT)
        db.commit()

    def outage(self, error: Exception) -> str | None:
        if isinstance(error, OSError):
            return error_code(error)
        if not isinstance(error, psycopg.Error):
            return None
        if error.sqlstate is None:
            return "ECONNREFUSED" if isinstance(error, psycopg.OperationalError) else None
        return None if error.sqlstate.startswith(_CONTENT_FAULTS) else type(error).__name__
