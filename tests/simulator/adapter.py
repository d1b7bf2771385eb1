"""Every reach of the simulator into the internals of Tarry and trio, the planted bugs apart.

When those are reshaped, this module follows them, and no check changes.
"""

import os
import re
from collections import deque
from contextlib import contextmanager, suppress
from functools import lru_cache
from unittest import mock

import attrs
import trio
from trio._core import _run  # Trio has no public way to seed its scheduler, or to hold a task.

import tarry
import tarry.mcp.connection  # Otherwise the host imports it on a thread.
from tarry.actors.ports import PostError
from tarry.mcp import wires
from tarry.messages.codec import from_json
from tarry.messages.limits import POST_SECONDS
from tarry.store import reads
from tarry.store.address import find_address
from tarry.store.audit import audit
from tarry.supervisor import addresses, restarts, services
from tarry.testing.memory import MemoryBackend
from tests.faults import FaultyDatabase, sqlite_error
from tests.simulator.records import Stored

__all__ = ["POST_SECONDS", "PostError"]


# The host.


@contextmanager
def supervised_by(supervise):
    """Run each actor as `supervise(name, run)`, inside the host's own restarting."""

    async def keep_running(name, run, *arguments, **options):
        await restarts.keep_running(name, lambda: supervise(name, run), *arguments, **options)

    with (
        mock.patch.object(addresses, "keep_running", keep_running),
        mock.patch.object(services, "keep_running", keep_running),
    ):
        yield


def servers_reached_by(connect):
    """While this context lasts, `connect()` stands in for every connection to a server."""
    return mock.patch.object(wires, "open_wire", lambda *arguments, **options: connect())


def renamed(platform, host_name):
    """The platform, with a run id that no other host of the store has."""
    return attrs.evolve(platform, run_id=f"{host_name}{platform.run_id}")


async def submit(host, address, drafts):
    """An async function for each receipt. `send_many` would show none before the last."""
    return [slot.wait for slot in await host.submit(address, drafts)]


def approvals_of(host):
    return host.features.approvals


def outbox_of(host):
    return host.features.outbox


def asks_for_summary(messages):
    return messages[0].role == "user" and messages[0].text.startswith("<history>")


# The files.


def _file_has(machine, path, address, marker):
    wanted = f'"address":"{address}"'.encode(), marker.encode()
    lines = machine.disk.durable(path).splitlines()
    return any(all(part in line for part in wanted) for line in lines)


def is_in_recovery_file(machine, address, marker):
    """Whether a synced write for the address has `marker` in its id or its text."""
    return _file_has(machine, machine.folder.recovery_file, address, marker)


def is_set_aside(machine, address, marker):
    return _file_has(machine, machine.folder.set_aside, address, marker)


def has_recovery_file(machine):
    return machine.folder.recovery_file in machine.disk.files


# The store.


AGENT_APART = "managed"  # The view leaves out the entries of this agent.


class StoreReader:
    """Keeps a `StoreView` up to date from the tables, behind the back of all faults."""

    _CHANGED = (
        "SELECT count(*), total(seq), total(place), total(at), "
        "(SELECT total(read_mark) FROM addresses) FROM entries"
    )

    def __init__(self, database, view):
        self._database = database
        self._view = view
        self._fingerprint = None
        self._rows = {}

    def refresh(self, stamp, *, after_power_cut=False):
        """Returns the entries that are new in a history."""
        query = self._database.real.query
        fingerprint = query(self._CHANGED)
        if fingerprint == self._fingerprint and not after_power_cut:
            return []
        self._fingerprint = fingerprint
        self._view.read_marks = dict(query("SELECT name, read_mark FROM addresses"))
        rows = set(
            query(
                "SELECT coalesce(seq, 0), n, size, at FROM entries WHERE address NOT LIKE ?",
                [f"{AGENT_APART}%"],
            )
        )
        for row in self._rows.keys() - rows:
            self._view.remove(self._rows.pop(row), undone=after_power_cut)
        added = []
        for row in sorted(rows - self._rows.keys()):
            sql = "SELECT address, seq, id, wake IS NOT NULL, at, body FROM entries WHERE n = ?"
            [(*columns, body)] = query(sql, (row[1],))
            entry = self._rows[row] = Stored(*columns, from_json(body, tarry.Message), stamp)
            self._view.add(entry)
            added += [entry] if entry.seq else []
        return added


def history_of(database, address):
    return reads.history(database.real, address)


def has_write(database, address, id):
    return reads.find_write(database.real, address, id)[0] is not None


def is_paused(database, address):
    found = find_address(database.real, address)
    return bool(found and found.pending.is_paused)


def reset_mark(database, address):
    """The seq up to which the address's history is out of its model's reach."""
    found = find_address(database.real, address)
    return found.pending.view.reset if found else 0


def audit_problems(database):
    backend = MemoryBackend.__new__(MemoryBackend)  # Making one would make a second store.
    backend.name, backend.db = "memory", database.real
    return audit(backend).problems


# A store that several hosts share.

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


class _Listener:
    """Signals come through a real pipe, which trio looks at before the mock clock jumps."""

    def __init__(self, listeners, host):
        self.host = host
        self._listeners = listeners
        self._names = []
        self._out, self._in = os.pipe()
        listeners.append(self)

    def tell(self, names):
        if not self._names:
            os.write(self._in, b"!")
        self._names += names

    def fileno(self):
        return self._out

    def receive(self):
        names, self._names = self._names, []
        if names:
            os.read(self._out, 1)
        return names

    def close(self):
        with suppress(ValueError):
            self._listeners.remove(self)
            os.close(self._out)
            os.close(self._in)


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
        return _Listener(self._listeners, host)


@contextmanager
def sharing_a_store(machines):
    """Give the machines one store, which acts as PostgreSQL does, on the mock clock."""
    real, listeners = machines[0].db.real, []
    real.connection.create_function("server_clock", 0, trio.current_time)
    stamp = "UPDATE addresses SET changed = (SELECT max(changed) + 1 FROM addresses)"
    real.run_script(f"""
        ALTER TABLE addresses ADD COLUMN changed BIGINT NOT NULL DEFAULT 0;
        CREATE TRIGGER made AFTER INSERT ON addresses BEGIN {stamp} WHERE name = new.name; END;
        CREATE TRIGGER changed AFTER UPDATE OF busy ON addresses WHEN old.busy + new.busy > 0
        BEGIN {stamp} WHERE name = new.name; END
    """)
    for machine in machines:
        machine.db = _SharedDatabase(real, machine, listeners)
        machine.backend = _SharedBackend(machine.db, listeners)
    try:
        yield
    finally:
        for listener in listeners[:]:
            listener.close()


# Trio.


@contextmanager
def seeded_scheduler(seed):
    with mock.patch.object(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", True):
        _run._r.seed(seed)
        yield


class TaskHolder(deque):
    """Stands in for trio's queue of runnable tasks, and keeps back those that `is_held` names."""

    def __init__(self, is_held):
        super().__init__()
        self._is_held = is_held
        self._held = []

    def install(self):
        runner = _run.GLOBAL_RUN_CONTEXT.runner
        self.extend(runner.runq)
        runner.runq = self

    def append(self, task):
        (self._held.append if self._is_held(task) else super().append)(task)

    def release(self):
        held, self._held = self._held, []
        for task in held:
            self.append(task)
