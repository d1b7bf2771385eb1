"""The few file operations that the host needs, so that tests can stand in for the disk."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def error_code(error: OSError) -> str:
    return errno.errorcode.get(error.errno or 0, type(error).__name__)


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Disk:
    """The real file system.

    A file's bytes are durable only after a `sync` of the file, and its name only after a `sync` of
    its folder.
    """

    def read(self, path: Path, offset: int, size: int) -> bytes:
        with _opened(path, os.O_RDONLY) as descriptor:
            return os.pread(descriptor, size, offset)

    def write(self, path: Path, offset: int | None, data: bytes) -> None:
        """Replace all that follows `offset` with `data`. If `offset` is None, append `data`."""
        with _opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as descriptor:
            size = os.fstat(descriptor).st_size
            if offset is not None and size < offset:
                raise OSError(errno.ESTALE, "Something else has cut or replaced it", str(path))
            if offset is not None and size > offset:
                os.ftruncate(descriptor, offset)
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]

    def sync(self, path: Path) -> None:
        with _opened(path, os.O_RDONLY) as descriptor:
            os.fsync(descriptor)

    def rename(self, source: Path, target: Path) -> None:
        source.replace(target)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def make_folder(self, path: Path) -> None:
        if not path.is_dir():
            self.make_folder(path.parent)
            path.mkdir(0o700, exist_ok=True)
            self.sync(path.parent)

    def replace(self, path: Path, data: bytes) -> None:
        """Put a whole file in place durably. A crash leaves the old one or the new one."""
        temporary = path.with_name(path.name + ".tmp")
        try:
            self.write(temporary, 0, data)
            self.sync(temporary)
            self.rename(temporary, path)
        except OSError:
            with suppress(OSError):
                self.remove(temporary)
            raise
        self.sync(path.parent)
