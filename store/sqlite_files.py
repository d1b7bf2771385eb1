"""Locks on SQLite's files that other code in this process cannot drop, and a watch on the files.

SQLite uses POSIX locks, which belong to a process and all vanish when it closes any descriptor of
the file, as a tool does that merely reads it. The next program to close the store would then take
itself for its last user, and delete the WAL that the host is still writing.

So the locks that guard writes are doubled by open-file-description locks, which belong to one
descriptor. The offsets are those of SQLite's file formats, which all its versions share.

Closing those descriptors would drop SQLite's own locks in turn. A process therefore has one
`StoreFiles` for each store, which lasts until its last connection has closed.
"""

import fcntl
import os
import struct
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tarry.store.forks import close_private, open_private

# These are the byte ranges that SQLite locks, each as a start and a length. The first is in the
# database, and the other two are in the WAL's index.
_DATABASE_IN_USE = (0x4000_0002, 510)  # A shared lock here keeps the WAL from being deleted.
_INDEX_IN_USE = (128, 1)  # A shared lock here keeps the index from being reset.
_WRITER = (120, 1)  # A writer must be the only one with a lock here.

_INDEX_HEADER_BYTES = 136
_LAST_COMMIT = slice(0, 48)
_FRAME_COUNT = slice(16, 20)
_SALT = slice(32, 40)  # The salt changes when the WAL starts over.
_FRAMES_COPIED = slice(96, 100)  # Checkpoints that have ended have copied this many frames.
_FRAMES_TO_COPY = slice(128, 132)  # Checkpoints that have begun will copy this many.
_DATABASE_HEADER_BYTES = 100

_open_stores: dict[tuple[int, int, int], "StoreFiles"] = {}  # The key is the pid, device and inode.
_open_lock = threading.Lock()


def _lock(descriptor: int, command: int, kind: int, where: tuple[int, int]) -> None:
    fcntl.fcntl(descriptor, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, *where, 0))


def _checkpoints(index_header: bytes) -> tuple[bytes, bytes, bytes]:
    return index_header[_SALT], index_header[_FRAMES_COPIED], index_header[_FRAMES_TO_COPY]


def _is_past(file_time_ns: int, now_ns: int) -> bool:
    """Whether a later change must get another time. File systems keep coarse times, or seconds."""
    has_fraction = file_time_ns % 1_000_000_000 != 0
    return now_ns - file_time_ns > (50_000_000 if has_fraction else 3_000_000_000)


class StoreFiles:
    """A database in WAL mode, its WAL and the WAL's index, as this process has them open."""

    def __init__(self, key: tuple[int, int, int], path: Path) -> None:
        self._key = key
        self._names = [f"{path}{suffix}" for suffix in ("", "-wal", "-shm")]
        self._folder = str(path.parent)
        # The folder had this device, inode and time of change when the files were last in place.
        self._sound_folder: tuple[int, int, int] | None = None
        self._descriptors: list[int] = []
        self._identities: list[os.stat_result] = []
        self._connections = 0
        self._last_seen: tuple[bytes, tuple[int, bytes]] | None = None

    @classmethod
    def acquire(cls, path: Path) -> "StoreFiles":
        """Count one more connection, which has read from the store and so has made its files."""
        path = path.resolve()  # SQLite keeps its side files beside the target of a link.
        status = path.stat()
        key = os.getpid(), status.st_dev, status.st_ino
        with _open_lock:
            files = _open_stores.get(key) or cls(key, path)
            if not files._connections:
                files._open_and_lock()
                _open_stores[key] = files
            files._connections += 1
        return files

    def release(self, close_connection: Callable[[], None]) -> None:
        """Close a connection. The last one is left free to checkpoint and to delete the WAL."""
        with _open_lock:
            self._connections -= 1
            if self._connections:
                close_connection()
                return
            del _open_stores[self._key]
            try:
                database, _, index = self._descriptors
                # SQLite believes that it has this lock, so it gets it back for its last moments.
                _lock(database, fcntl.F_SETLK, fcntl.F_RDLCK, _DATABASE_IN_USE)
                _lock(database, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _DATABASE_IN_USE)
                _lock(index, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _INDEX_IN_USE)
            finally:
                close_connection()
                self._close()

    @property
    def database(self) -> int:
        """The descriptor of the database. Closing another one would drop SQLite's locks."""
        return self._descriptors[0]

    @property
    def wal(self) -> int:
        return self._descriptors[1]

    def index_header(self) -> bytes:
        return os.pread(self._descriptors[2], _INDEX_HEADER_BYTES, 0)

    def frames_since(self, header_before: bytes) -> range:
        """The frames of the WAL that the one commit since `header_before` has written."""
        headers = before, after = header_before, self.index_header()
        start, end = (int.from_bytes(each[_FRAME_COUNT], sys.byteorder) for each in headers)
        return range(start if after[_SALT] == before[_SALT] else 0, end)

    def keep_writers_out(self, header_before: bytes) -> bool:
        """Double the writer's lock, which SQLite has taken since `header_before` was read.

        SQLite's lock becomes a shared one, so that a shared lock of ours can lie beside it. Either
        keeps other writers out. Returns False if a writer may have got in while neither was held.
        """
        index = self._descriptors[2]
        try:
            _lock(index, fcntl.F_SETLK, fcntl.F_RDLCK, _WRITER)
            _lock(index, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _WRITER)
        except (BlockingIOError, PermissionError):
            return False
        return self.index_header()[_LAST_COMMIT] == header_before[_LAST_COMMIT]

    def let_writers_in(self) -> None:
        _lock(self._descriptors[2], fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _WRITER)

    def missing(self) -> list[str]:
        """The names that no longer lead to the files that are open. The database comes first.

        Deleting or replacing a file changes its folder, so the files are looked at only then. A
        look at the WAL after each commit would make Linux update its times at the next write, and
        that costs a fifth of a commit.
        """
        now_ns, stamp = time.time_ns(), None
        with suppress(FileNotFoundError, NotADirectoryError):
            folder = os.stat(self._folder)
            stamp = folder.st_dev, folder.st_ino, folder.st_ctime_ns
            if stamp == self._sound_folder:
                return []
        gone = self._find_missing()
        if stamp and not gone and _is_past(stamp[2], now_ns):
            self._sound_folder = stamp
        return gone

    def _find_missing(self) -> list[str]:
        gone = []
        for name, identity in zip(self._names, self._identities, strict=True):
            try:
                if not os.path.samestat(os.stat(name), identity):
                    gone.append(name)
            except (FileNotFoundError, NotADirectoryError):
                gone.append(name)
        return gone

    def was_overwritten(self, earlier_header: bytes) -> bool:
        """Whether the database has changed since the last call, and not by a checkpoint.

        SQLite writes to that file only in checkpoints, so this finds a file copied over it.
        `earlier_header` is any that was read from the index before this call.
        """
        database = self._descriptors[0]
        size_and_header = os.fstat(database).st_size, os.pread(database, _DATABASE_HEADER_BYTES, 0)
        if self._last_seen and size_and_header != self._last_seen[1]:
            _, copied, to_copy = before = _checkpoints(self._last_seen[0])
            if copied == to_copy and before == _checkpoints(self.index_header()):
                return True
        self._last_seen = earlier_header, size_and_header
        return False

    def _open_and_lock(self) -> None:
        try:
            for name in self._names:
                is_swept = name == self._names[0] and os.access(name, os.W_OK)
                flags = os.O_RDWR if is_swept else os.O_RDONLY
                self._descriptors.append(open_private(Path(name), flags))
            database, _, index = self._descriptors
            _lock(database, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _DATABASE_IN_USE)
            _lock(index, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _INDEX_IN_USE)
            self._identities = [os.fstat(descriptor) for descriptor in self._descriptors]
        except OSError:
            self._close()
            raise

    def _close(self) -> None:
        while self._descriptors:
            close_private(self._descriptors.pop())
