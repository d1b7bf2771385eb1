"""The simulator's reach into the internals of Tarry and trio, but for `stores` and planted bugs.

When those are reshaped, this module follows them, and no check changes.
"""

from collections import deque
from contextlib import contextmanager
from unittest import mock

import attrs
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
        "SELECT count(*), sum(seq), sum(place), sum(at), "
        "(SELECT sum(read_mark) FROM addresses) FROM entries"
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
    return audit(database.sound_backend()).problems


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
