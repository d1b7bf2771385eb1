"""Real PostgreSQL, through Tarry's own backend, with faults on the way there.

Blocking calls run on the loop, so a transaction is one step of it, and no lock is ever waited for.
A commit may meet these faults, each of which costs the host its connection:

    fail    the connection breaks before the commit arrives
    lie     the server commits, and its answer is lost
    limbo   the commit is still on its way. It arrives just before the next write transaction,
            which on a real clock would have waited for its locks
"""

import psycopg
import trio

from tarry.messages.errors import StoreUnavailableError
from tarry.store.postgres import PostgresBackend, PostgresDatabase
from tests.simulator.stores.signals import PipedListener

_LONG_AGO = -1e9


def _broken():
    return psycopg.OperationalError("server closed the connection unexpectedly")


class PostgresStore:
    """One run's database. It owns every connection to that, and the commit that is in limbo."""

    has_server = True

    def __init__(self, url):
        self.url = url
        self.started = _LONG_AGO  # When the server last came up.
        self.is_down = False
        self.real = PostgresBackend(url).open()
        self.listeners = []
        self._backends = []
        self._in_limbo = None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._drop_connections()
        for listener in self.listeners[:]:
            listener.close()
        self.real.close()

    def attach(self, machine):
        machine.db = machine.backend = backend = _Backend(self, machine)
        machine.store_faults = ["fail", "lie", "limbo"]
        self._backends.append(backend)

    def go_down(self):
        """Act as a server that has crashed: all connections break, and new ones are refused."""
        self.is_down = True
        self._drop_connections()
        for listener in self.listeners:
            listener.cut()

    def come_up(self):
        self.is_down, self.started = False, trio.current_time()

    def hold(self, commit):
        self._in_limbo = commit

    def end_limbo(self):
        commit, self._in_limbo = self._in_limbo, None
        if commit:
            commit.arrive()
            commit.hang_up()

    def _drop_connections(self):
        if self._in_limbo:
            self._in_limbo.hang_up()
            self._in_limbo = None
        for backend in self._backends:
            backend.drop_connections()


class _Backend(PostgresBackend):
    """One machine's way to the store. It is also that machine's `db`."""

    def __init__(self, store, machine):
        super().__init__(store.url)
        self.name = "postgresql"  # The port differs from run to run, and must stay out of traces.
        self.store = store
        self.machine = machine
        self.real = store.real
        self.rejects = None
        self.connections = []

    def open(self):
        if self.store.is_down:
            raise psycopg.OperationalError("connection refused")
        return super().open()

    def connect(self, *, write):
        return _Connection(super().connect(write=write).connection, self)

    def listen(self, host):
        return _Listener(super().listen(host), self.store.listeners, host)

    def lease_guard(self, host):
        """A thread would run on the real clock, and on the mock clock no loop is ever too busy."""

    def sound_backend(self):
        return PostgresBackend(self.store.url)

    def drop_connections(self):
        for connection in self.connections[:]:
            connection.close()

    def power_cut(self, rng):
        """The server is on another machine."""


class _Connection(PostgresDatabase):
    """A host's connection, which tells the server the time and asks the machine for faults."""

    def __init__(self, connection, backend):
        super().__init__(connection, backend.name)
        self._backend = backend
        self._times = None  # What this session of the server was last told.
        self._fault = None
        self._has_signals = False
        self._on_commit = None
        backend.connections.append(self)

    def begin(self, *, write):
        machine, store = self._backend.machine, self._backend.store
        if self not in self._backend.connections:
            raise _broken()
        self._fault = machine.fault("commit" if write else "read")
        if self._fault and not write:
            raise _broken()
        if write:
            store.end_limbo()
            self._has_signals, self._on_commit = False, machine.commit_watcher()
        self._tell_time(trio.current_time(), store.started)
        super().begin(write=write)

    def _tell_time(self, now, started):
        """The server's own timeouts would go by the real clock, so they are switched off."""
        if self._times != (now, started):
            self._times = now, started
            self.run_script(
                f"SET mock.now = '{now}'; SET mock.started = '{started}'; "
                "SET idle_in_transaction_session_timeout = 0"
            )

    def insert(self, table, rows, suffix=""):
        rejects = self._backend.rejects
        if rejects and any(rejects in str(row) for row in rows):
            self.run_script("DO $$ BEGIN RAISE check_violation; END $$")
        super().insert(table, rows, suffix)

    def signal(self, host, names):
        self._has_signals |= bool(names)
        super().signal(host, sorted(names))  # The order of a set differs between processes.

    def commit(self):
        if self._fault == "limbo":
            self._backend.connections.remove(self)
            self._backend.store.hold(self)
        elif self._fault != "fail":
            self.arrive()
        if self._fault:
            raise _broken()

    def arrive(self):
        super().commit()
        self._on_commit(synced=True)
        for listener in self._backend.store.listeners if self._has_signals else ():
            listener.catch_up()

    def close(self):
        if self in self._backend.connections:
            self._backend.connections.remove(self)
            self.hang_up()

    def hang_up(self):
        """Left to itself, the server would end the transaction at no fixed point."""
        self.rollback()
        super().close()


class _Listener(PipedListener):
    """Passes on what Tarry's own listener receives, in the step of the commit that sent it."""

    def __init__(self, real, listeners, host):
        super().__init__(listeners, host)
        self._real = real

    def catch_up(self):
        """A session sends the notices of all finished commits before it answers a statement."""
        if self._real:
            self._real._connection.execute(";", prepare=False)
            if names := self._real.receive():
                self.tell(names)

    def cut(self):
        self._hang_up()
        self.tell([])

    def receive(self):
        if not self._real:
            raise StoreUnavailableError(str(_broken()))
        return super().receive()

    def close(self):
        self._hang_up()
        super().close()

    def _hang_up(self):
        if self._real:
            self._real.close()
            self._real = None
