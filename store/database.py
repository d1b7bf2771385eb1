"""The small interface that SQLite and PostgreSQL both stand behind."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from tarry.messages.errors import StoreUnavailableError

Row = tuple[Any, ...]


class LockBusyError(StoreUnavailableError):
    """Another session of a shared store has kept a lock for more than a moment.

    The transaction has been rolled back. `names` are the names given to `Database.lock` that the
    other session holds. It is empty if the lock was on a row or a table.
    """

    def __init__(self, names: Collection[str] = ()) -> None:
        super().__init__("another session of the database holds a lock that this host needs")
        self.names = frozenset(names)


class Database(Protocol):
    """One connection. SQL is in the dialect that both share, with `?` for parameters.

    On a shared store, any call in a write transaction may raise `LockBusyError`.
    """

    def begin(self, *, write: bool) -> None:
        """Begin a transaction. One that writes raises `BootError` if the format has changed."""

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Run any one statement, and return its rows if it has some."""

    def run_script(self, script: str) -> None:
        """Run any number of statements, which take no parameters, inside the open transaction."""

    def execute_many(self, sql: str, rows: Sequence[Row]) -> None: ...

    def query_in(self, sql: str, values: Collection[str]) -> list[Row]:
        """Run a query whose one parameter is written `column IN ?`."""

    def insert(self, table: str, rows: Sequence[Row], suffix: str = "") -> None:
        """Add rows to `table (columns)` in as few statements as the database allows."""

    def together(self) -> AbstractContextManager[None]:
        """A block of inserts into different tables, which may all be sent at its end."""

    def lock(self, names: Collection[str]) -> None:
        """Keep other hosts away from these names until the transaction ends."""

    def signal(self, host: str, names: Collection[str]) -> None:
        """Pass signals to the other hosts, if the transaction commits."""

    def commit(self) -> None: ...

    def rollback(self) -> None: ...

    def close(self) -> None: ...


class Listener(Protocol):
    """A connection on which other hosts' signals arrive.

    Its methods raise `StoreUnavailableError`.
    """

    def fileno(self) -> int: ...

    def receive(self) -> list[str]:
        """The signals that have come since the last call. This never blocks."""

    def close(self) -> None: ...


class Guard(Protocol):
    """Renews a host's lease while its heartbeats are late."""

    def start(self) -> None: ...

    def note_heartbeat(self) -> None: ...

    def stop(self) -> None: ...


class Backend(Protocol):
    """A SQLite file or a PostgreSQL database, and the way to connect to it."""

    name: str  # The name holds no password, so it is safe to show.
    shared: bool  # Other hosts may use the same store.

    def connect(self, *, write: bool) -> Database:
        """Open a connection. One that writes also migrates the store, or raises `BootError`."""

    def problems(self) -> list[str]:
        """Why a host could not write here, as far as can be told without changing anything."""

    def listen(self, host: str) -> Listener:
        """Listen for the signals of every host but `host`. Only a shared store can do this."""

    def lease_guard(self, host: str) -> Guard | None:
        """A guard that has yet to be started, if this store has leases on the real clock."""

    def outage(self, error: Exception) -> str | None:
        """The error's code if the database is at fault, or None if what was sent to it is."""
