"""SQLite in memory. If two hosts share it, it imitates PostgreSQL's leases and signals."""

import re
from functools import lru_cache

import trio

from tarry.testing.memory import MemoryBackend
from tests.faults import FaultyDatabase, sqlite_error
from tests.simulator.stores.signals import PipedListener

_POSTGRESQL_WORDS = {
    r"extract\(epoch FROM clock_timestamp\(\)\)": "server_clock()",
    r"extract\(epoch FROM pg_postmaster_start_time\(\)\)": "-1e9",
    r"SELECT txid_snapshot_xmin.*": "SELECT max(changed) + 1, max(changed) + 1 FROM "
    "(SELECT changed FROM addresses UNION ALL SELECT 0)",
    r"\bgreatest\(": "max(",
    r"\bleast\(": "min(",
    r" FOR (UPDATE|SHARE)( SKIP LOCKED)?": "",
}


@lru_cache(maxsize=1024)
def _for_sqlite(sql):
    for pattern, replacement in _POSTGRESQL_WORDS.items():
        sql = re.sub(pattern, replacement, sql)
    return sql


class _SharedDatabase(FaultyDatabase):
    """One host's connection. A transaction is one step of the loop, so it needs no locks."""

    def __init__(self, db, machine, listeners):
        super().__init__(db, machine)
        self._listeners = listeners
        self._signals = []

    def begin(self, *, write):
        self._signals = []
        self.fault = self.machine.fault("commit" if write else "read")
        if self.fault and not write:
            raise sqlite_error()
        self.real.begin(write=write)

    def query(self, sql, parameters=()):
        return self.real.query(_for_sqlite(sql), parameters)

    def signal(self, host, names):
        self._signals += [(host, sorted(names))] if names else []

    def commit(self):
        """The server has synced whatever others can see, even if its answer is lost."""
        if self.fault in (None, "lie"):
            self.real.commit()
            self.machine.on_commit(synced=True)
            for host, names in self._signals:
                for listener in self._listeners:
                    if listener.host != host:
                        listener.tell(names)
        if self.fault:
            raise sqlite_error()


class _SharedBackend(MemoryBackend):
    shared = True

    def __init__(self, db, listeners):
        self.name, self.db, self._listeners = "shared memory", db, listeners

    def listen(self, host):
        return PipedListener(self._listeners, host)


class SqliteStore:
    """The first machine's own database, which a second machine may come to share."""

    has_server = False

    def __init__(self):
        self._machines = []
        self._listeners = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for listener in self._listeners[:]:
            listener.close()

    def attach(self, machine):
        machine.store_faults = ["fail", "lie", "limbo"]
        self._machines.append(machine)
        if len(self._machines) > 1:
            self._share()

    def _share(self):
        real = self._machines[0].db.real
        real.connection.create_function("server_clock", 0, trio.current_time)
        stamp = "UPDATE addresses SET changed = (SELECT max(changed) + 1 FROM addresses)"
        real.run_script(f"""
            ALTER TABLE addresses ADD COLUMN changed BIGINT NOT NULL DEFAULT 0;
            CREATE TRIGGER made AFTER INSERT ON addresses BEGIN {stamp} WHERE name = new.name; END;
            CREATE TRIGGER changed AFTER UPDATE OF busy ON addresses WHEN old.busy + new.busy > 0
            BEGIN {stamp} WHERE name = new.name; END
        """)
        for machine in self._machines:
            machine.db = _SharedDatabase(real, machine, self._listeners)
            machine.backend = _SharedBackend(machine.db, self._listeners)
            machine.store_faults = ["fail", "lie"]
