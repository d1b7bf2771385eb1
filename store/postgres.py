"""PostgreSQL, shared by several hosts.

A transaction takes an advisory lock on each address that it touches, so hosts take turns on an
address and otherwise run side by side. It waits only a moment for any lock, and
`postgres_locks.py` says what happens after that.

A write transaction begins by reading the table `format`, which a migration locks. So a migration
waits for the commits in flight, and every later commit sees the new format and is refused.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any, NoReturn

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tarry.messages import json
from tarry.messages.errors import BootError, ConfigError, StoreUnavailableError
from tarry.store import postgres_locks, schema
from tarry.store.database import Database, LockBusyError, Row
from tarry.store.disk import error_code
from tarry.store.lease_guard import LeaseGuard

DIALECT = schema.Dialect(
    serial="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", clustered="", is_postgres=True
)
CHANNEL = "tarry"
_NOTIFY_BYTES = 5_000  # PostgreSQL takes 8,000 bytes, so one more name always fits.
_CONNECTION_DEFAULTS: dict[str, Any] = {
    "application_name": "tarry",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "tcp_user_timeout": 10_000,
}
# An acknowledgement needs a sync, whatever the server's default is. Every query has an index, and
# a plan that was prepared while a table was small must not go on scanning it.
_SESSION_SETTINGS = """
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off';
SET client_encoding = 'UTF8'; SET enable_seqscan = off; SET jit = off;
SET tarry.checks_format = 'on'
"""
_WRITER_SETTINGS = f"""
SET idle_in_transaction_session_timeout = '{postgres_locks.STALL_SECONDS}s';
SET lock_timeout = '{postgres_locks.WAIT_MILLISECONDS}ms'
"""
_MIGRATION_SETTINGS = f"""
SET LOCAL idle_in_transaction_session_timeout = '{postgres_locks.MIGRATION_STALL_SECONDS}s';
SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '1s'; SET LOCAL enable_seqscan = on
"""
_BEGIN_WRITE = b"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT version FROM format"
# Tarry's tables are those that its migrations name, so that others in the schema are left alone.
_TABLES = """
SELECT name, pg_has_role(relowner, 'USAGE'),
    has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'INSERT')
    AND has_table_privilege(oid, 'UPDATE') AND has_table_privilege(oid, 'DELETE')
FROM unnest(?::text[]) WITH ORDINALITY AS wanted (name, position)
JOIN pg_class ON oid = to_regclass(name) ORDER BY position
"""
_ABILITIES = """
SELECT current_user, current_setting('server_encoding'), current_setting('transaction_read_only'),
    has_schema_privilege(current_schema(), 'CREATE')
"""
# These SQLSTATEs blame the statement: for bad data, a constraint, a limit or bad SQL.
_CONTENT_FAULTS = ("22", "23", "54", "426", "427", "428")


def _by_hash(column: str) -> str:
    hashed = f"({column}, hashtextextended({column}, 0))"
    return f"{hashed} = (SELECT x, hashtextextended(x, 0) FROM CAST(? AS text) x)"


# This maps phrases of the shared dialect to PostgreSQL's. Two indexes hold a name's hash in place
# of the name. A lookup that is worded otherwise gives the same answer, but cannot use the hash.
_PHRASES = {
    "WHERE id = ? AND address = ?": f"WHERE id = ? AND {_by_hash('address')}",
    "FROM subjects WHERE name = ?": f"FROM subjects WHERE {_by_hash('name')}",
    "ON CONFLICT (name, address)": "ON CONFLICT (hashtextextended(name, 0), address)",
    # A change to an address's waiting work is stamped with its transaction's id, for the surveys.
    "DO UPDATE SET head =": "DO UPDATE SET changed = CASE WHEN addresses.busy + excluded.busy > 0 "
    "THEN excluded.changed ELSE addresses.changed END, head =",
    "%": "%%",
    "IN ?": "= ANY(?)",
    "?": "%s",
}


@lru_cache(maxsize=512)
def _translate(sql: str) -> bytes:
    for shared, own in _PHRASES.items():
        sql = sql.replace(shared, own)
    return sql.encode()


class PostgresDatabase:
    """One connection to PostgreSQL."""

    def __init__(self, connection: psycopg.Connection[Row], name: str) -> None:
        self.connection = connection
        self._name = name
        self._cursor = connection.cursor()
        self._gathered: dict[str, str] | None = None  # `together` has each insert and its rows.

    def begin(self, *, write: bool) -> None:
        if not write:
            self.query("BEGIN ISOLATION LEVEL REPEATABLE READ")
            return
        try:
            cursor = self._cursor.execute(_BEGIN_WRITE, prepare=False)
        except psycopg.errors.LockNotAvailable:
            self._raise_lock_busy()
        cursor.nextset()
        schema.check_unchanged(cursor.fetchall()[0][0], self._name)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            cursor = self._cursor.execute(_translate(sql), parameters)
        except psycopg.errors.LockNotAvailable:
            self._raise_lock_busy()
        return [] if cursor.rownumber is None else cursor.fetchall()

    def run_script(self, script: str) -> None:
        self._cursor.execute(script.encode(), prepare=False)

    def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:
            self.query(sql, rows[0])
        elif rows:
            try:
                self._cursor.executemany(_translate(sql), rows)
            except psycopg.errors.LockNotAvailable:
                self._raise_lock_busy()

    def query_in(self, sql: str, values: Collection[str]) -> list[Row]:
        return self.query(sql, (list(values),))

    def insert(self, table: str, rows: Sequence[Row], suffix: str = "") -> None:
        """Send all the rows as one JSON parameter, which costs far less than one for each value."""
        if rows:
            name, *columns = re.findall(r"\w+", table)
            records = json.dumps([dict(zip(columns, row, strict=True)) for row in rows])
            sql = (
                f"INSERT INTO {table} SELECT {', '.join(columns)} "
                f"FROM json_populate_recordset(NULL::{name}, ?::json) {suffix}"
            )
            if self._gathered is None:
                self.query(sql, (records.decode(),))
            else:
                self._gathered[sql] = records.decode()

    @contextmanager
    def together(self) -> Iterator[None]:
        """One statement does them all, which saves a round trip for each but the last."""
        gathered: dict[str, str] = {}
        self._gathered = gathered
        try:
            yield
        finally:
            self._gathered = None
        if gathered:
            *first, last = gathered
            parts = ", ".join(f"part{index} AS ({sql})" for index, sql in enumerate(first))
            self.query(f"WITH {parts} {last}" if first else last, list(gathered.values()))

    def lock(self, names: Collection[str]) -> None:
        sql = "SELECT count(pg_advisory_xact_lock(hashtextextended(x, 0))) FROM unnest(?::text[]) x"
        if names:
            try:
                # Every host locks in the same order, so none can deadlock.
                self.query(sql, (sorted(names),))
            except LockBusyError:
                raise LockBusyError(postgres_locks.taken_names(self.connection, names)) from None

    def signal(self, host: str, names: Collection[str]) -> None:
        if names:
            payloads = [host]
            for name in names:
                if len(payloads[-1].encode()) > _NOTIFY_BYTES:
                    payloads.append(host)
                payloads[-1] += f"\n{name}"
            # Commits that notify wait in turn for a lock. The server holds it only during a sync,
            # so the wait needs no timeout.
            self.query(
                "SELECT pg_notify(?, x), set_config('lock_timeout', '0', true) "
                "FROM unnest(?::text[]) x",
                (CHANNEL, payloads),
            )

    def commit(self) -> None:
        self.connection.commit()

    def rollback(self) -> None:
        self.connection.rollback()

    def close(self) -> None:
        self.connection.close()

    def _raise_lock_busy(self) -> NoReturn:
        self.rollback()
        postgres_locks.end_stalled_sessions(self.connection, readers_too=False)
        raise LockBusyError from None


class PostgresListener:
    """A connection of its own, on which the signals of other hosts arrive."""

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
    """A PostgreSQL database. Its role needs no right beyond owning it."""

    shared = True

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url) if re.match("postgres(ql)?://", url) else None
        except psycopg.Error:  # psycopg's message may quote the password.
            given = None
        # An unescaped @ or / in a password would pass part of it off as the host or database.
        if given is None or any("@" in str(given.get(key)) for key in ("host", "port", "dbname")):
            raise ConfigError(
                "store must be a URL such as postgresql://user:password@host/database, with any "
                "@, / or % in the password percent-encoded"
            )
        self._options: dict[str, Any] = _CONNECTION_DEFAULTS | given
        self._has_seen_store = False
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"

    def connect(self, *, write: bool) -> Database:
        db = self.open()
        try:
            if write:
                db.run_script(_WRITER_SETTINGS)
                self._prepare(db)
        except BaseException:
            db.close()
            raise
        return db

    def open(self) -> PostgresDatabase:
        connection = psycopg.connect(autocommit=True, prepare_threshold=1, **self._options)
        connection.execute(_SESSION_SETTINGS)
        return PostgresDatabase(connection, self.name)

    def listen(self, host: str) -> PostgresListener:
        return PostgresListener(self, host)

    def lease_guard(self, host: str) -> LeaseGuard:
        return LeaseGuard(self.open, host)

    def problems(self) -> list[str]:
        try:
            with closing(self.open()) as db:
                db.query("SET lock_timeout = '5s'")
                return [f"the store {self.name} {problem}." for problem in self._problems(db)]
        except BootError as error:
            return [str(error)]
        except (psycopg.Error, LockBusyError) as error:
            return [f"the store {self.name} cannot be used: {' '.join(str(error).split())}"]

    def _problems(self, db: PostgresDatabase) -> Iterator[str]:
        [(role, encoding, read_only, may_create)] = db.query(_ABILITIES)
        if encoding not in ("UTF8", "SQL_ASCII"):
            yield f"has the encoding {encoding}, and must have UTF8"
        if read_only == "on":
            yield "is read-only"
        tables = db.query(_TABLES, (schema.table_names(),))
        if forbidden := [name for name, _, may_write in tables if not may_write]:
            yield f"does not let the role {role} read and write {', '.join(forbidden)}"
        elif self._version(db) < len(schema.MIGRATIONS):
            if not may_create:
                yield f"does not let the role {role} create tables. Make it the database's owner"
            if foreign := [name for name, is_own, _ in tables if not is_own]:
                yield f"needs a migration, for which the role {role} must own {', '.join(foreign)}"

    def _version(self, db: PostgresDatabase) -> int:
        # Unlike `to_regclass`, a query of the catalog sees a table that was made a moment ago.
        sql = "SELECT 1 FROM pg_class WHERE relname = 'format' AND pg_table_is_visible(oid)"
        return schema.check_version(db, self.name) if db.query(sql) else 0

    def _prepare(self, db: PostgresDatabase) -> None:
        version = self._version(db)
        if not version and self._has_seen_store:
            raise BootError(
                f"{self.name} has lost its tables under the running host. Restore the database, "
                "or restart the host to begin with an empty store"
            )
        if version < len(schema.MIGRATIONS):
            try:
                self._migrate(db)
            except (psycopg.errors.LockNotAvailable, LockBusyError):
                db.rollback()
                postgres_locks.end_stalled_sessions(db.connection, readers_too=True)
                raise LockBusyError from None
        self._has_seen_store = True

    def _migrate(self, db: PostgresDatabase) -> None:
        db.run_script(f"BEGIN ISOLATION LEVEL READ COMMITTED; {_MIGRATION_SETTINGS}")
        db.lock((" format",))  # No address starts with a space.
        version = self._version(db)  # Another host may have come first.
        if version < len(schema.MIGRATIONS):
            # The migration takes all its locks first, so that a long step is not undone because a
            # later step cannot get a lock.
            if tables := [row[0] for row in db.query(_TABLES, (schema.table_names(),))]:
                db.run_script(f"LOCK {', '.join(tables)}")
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
