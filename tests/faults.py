"""A store and a disk that misbehave on demand, in virtual time.

`Machine.fault(kind)` is asked before each operation, and may answer:

    fail    nothing happens, and an error is raised
    tear    part of a file write happens, and an error is raised
    lie     it happens, and an error is raised; a power cut may still undo it
    limbo   a commit fails and is not seen, yet may be there after a power cut
"""

import errno
import operator
import os
import random
import sqlite3
from functools import partial
from itertools import takewhile

import attrs
import outcome
import trio

from tarry.actors.runtime.jobs import Job
from tarry.store.store import Store
from tarry.testing import MemoryStore
from tarry.testing.memory import MemoryBackend, MemoryDisk


def sqlite_error(name="SQLITE_IOERR"):
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorname = name
    return error


class FaultyDatabase:
    def __init__(self, db, machine):
        self.real = db
        self.machine = machine
        self.images = []  # What a power cut may leave instead of what is visible.
        self.rejects = None  # Text that the store refuses, as a constraint would.

    def __getattr__(self, name):
        return getattr(self.real, name)

    def begin(self, *, write):
        self.fault = self.machine.fault("commit" if write else "read")
        if self.fault and not write:
            raise sqlite_error()
        self.before = self.real.connection.serialize() if self.fault in ("lie", "limbo") else None
        self.real.begin(write=write)

    def insert(self, table, rows, suffix=""):
        if self.rejects and any(self.rejects in str(row) for row in rows):
            raise sqlite3.IntegrityError("CHECK constraint failed")
        self.real.insert(table, rows, suffix)

    def commit(self):
        if self.fault in ("fail", "tear"):
            raise sqlite_error()
        self.real.commit()
        if self.fault == "limbo":
            self.images.append(self.real.connection.serialize())
            self.restore(self.before)
        elif self.fault == "lie":
            self.images.append(self.before)
        else:
            self.images = []
        self.machine.on_commit(synced=not self.fault)
        if self.fault:
            raise sqlite_error()

    def sound_backend(self):
        """A way to the same store that meets no fault."""
        backend = MemoryBackend.__new__(MemoryBackend)  # Making one would make a second store.
        backend.name, backend.db = "memory", self.real
        return backend

    def drop_connections(self):
        """The host's process has ended. A database in memory has nothing to close."""

    def power_cut(self, rng):
        if image := rng.choice([None, *self.images]):
            self.restore(image)
        self.images = []

    def restore(self, image):
        self.real.connection.close()  # Its cached statements would outlive their tables.
        self.real = type(self.real)(":memory:")
        self.real.connection.deserialize(image)


class FaultyDisk(MemoryDisk):
    def __init__(self, machine):
        super().__init__()
        self.machine = machine
        self.names = {}  # The folders as last synced: path to file.
        self.synced = {}  # The files as last synced: id of a file to (file, bytes).
        self.log = []

    def durable(self, path):
        file = self.names.get(path)
        return b"" if file is None else self.synced.get(id(file), (file, b""))[1]

    def _do(self, verb, path, action, partly=None):
        self.log.append((verb, path.name))
        fault = self.machine.fault(f"{verb} {path.name}")
        if fault == "tear" and partly:
            partly()
        result = action() if fault in (None, "lie") else None
        if fault:
            raise OSError(self.machine.errno, os.strerror(self.machine.errno), str(path))
        return result

    def read(self, path, offset, size):
        return self._do("read", path, partial(super().read, path, offset, size))

    def write(self, path, offset, data):
        write = partial(super().write, path, offset)
        torn = data[: self.machine.rng.randrange(len(data) + 1)]
        self._do("write", path, partial(write, data), partial(write, torn))

    def sync(self, path):
        def sync():
            if path in self.files:
                self.synced[id(self.files[path])] = self.files[path], bytes(self.files[path])
            elif path.suffix:
                raise FileNotFoundError(errno.ENOENT, "No such file", str(path))
            else:
                others = {name: f for name, f in self.names.items() if name.parent != path}
                self.names = others | {n: f for n, f in self.files.items() if n.parent == path}

        self._do("sync", path, sync)

    def rename(self, source, target):
        self._do("rename", target, partial(super().rename, source, target))

    def remove(self, path):
        self._do("remove", path, partial(super().remove, path))

    def power_cut(self, rng):
        left = {}
        for path in sorted({*self.files, *self.names}):
            file = rng.choice([self.files.get(path), self.names.get(path)])
            if file is not None:
                synced = self.synced.get(id(file), (file, b""))[1]
                common = sum(takewhile(bool, map(operator.eq, synced, file)))
                torn = file[: rng.randint(common, len(file))]
                left[path] = bytearray(rng.choice([synced, torn]))
        self.files, self.names = left, dict(left)
        self.synced = {id(file): (file, bytes(file)) for file in left.values()}


class Machine(MemoryStore):
    """Set `broken[operation] = fault` or `stalls[kind] = (before, after)`, or subclass it."""

    def __init__(self, nursery=None, seed=0):
        super().__init__(backend=MemoryBackend(), disk=FaultyDisk(self))
        self.backend.db = self.db = FaultyDatabase(self.backend.db, self)
        self.nursery = nursery
        self.rng = random.Random(seed)
        self.errno = errno.ENOSPC
        self.broken = {}
        self.stalls = {}
        self.life = 0
        self.appending = 0  # Calls on the store's writing connection that have not returned.
        self.overlaps = 0

    def fault(self, operation):
        return self.broken.get(operation)

    def delays(self, kind):
        """Seconds before a blocking call takes effect, and from then until it returns."""
        return self.stalls.get(kind, (0, 0))

    def on_commit(self, *, synced):
        """A commit has become visible, or has gone to limbo."""

    def run_call(self, call, started):
        return outcome.capture(call)

    def note_start(self):
        """What `run_call` is told about the moment at which its job started."""

    def platform(self):
        return attrs.evolve(super().platform(), start_job=partial(self._start_job, self.life))

    def kill(self, *, power_cut=True):
        """From now on, nothing that the running host does reaches the disk."""
        self.life += 1
        self.appending = 0
        self.db.drop_connections()
        if power_cut:
            self.db.power_cut(self.rng)
            self.disk.power_cut(self.rng)

    def _start_job(self, life, call, is_waiting=None):
        job, started = Job(), self.note_start()
        function = getattr(call, "func", call)
        writes = isinstance(getattr(function, "__self__", None), Store) and call is not function
        if writes and life == self.life:
            self.overlaps += self.appending
            self.appending += 1

        def take_effect():
            return self.run_call(call, started) if life == self.life else None

        def finish(result):
            if life == self.life:
                self.appending -= writes
                job.finish(result)

        async def run_slowly(before, after):
            await trio.sleep(before)
            result = take_effect()
            await trio.sleep(after)
            finish(result)

        delays = self.delays(getattr(function, "__name__", ""))
        if any(delays):
            self.nursery.start_soon(run_slowly, *delays)
        else:
            finish(take_effect())
        return job
