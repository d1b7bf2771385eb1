"""The data folder: where each file is, the host-mode record, and the lock."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import attrs

from tarry.messages import json
from tarry.messages.codec import to_json
from tarry.messages.errors import BootError
from tarry.messages.limits import MIB
from tarry.messages.status import ModeRecord
from tarry.store.disk import Disk
from tarry.store.forks import close_private, open_private


@attrs.frozen
class Folder:
    """A data folder. The one that `locked` gives can tell if it has been deleted or replaced."""

    path: Path
    disk: Disk = attrs.Factory(Disk)
    _identity: os.stat_result | None = None  # Which folder `path` led to when it was locked.

    @property
    def store(self) -> Path:
        return self.path / "store.db"

    @property
    def recovery_file(self) -> Path:
        return self.path / "recovery" / "deferred-writes.jsonl"

    @property
    def set_aside(self) -> Path:
        """The file of acknowledged writes that the store has rejected."""
        return self.path / "recovery" / "set-aside.jsonl"

    @property
    def mode_record(self) -> Path:
        return self.path / "recovery" / "host-mode.json"

    @property
    def failures_log(self) -> Path:
        return self.path / "failures.log"

    def read_mode(self) -> ModeRecord:
        """Read the host-mode record. If there is none, the host was serving."""
        try:
            data = json.loads(self.disk.read(self.mode_record, 0, MIB).decode("utf-8-sig"))
            if not isinstance(data, dict) or not isinstance(data.get("quiesced"), bool):
                raise ValueError('"quiesced" is not true or false')
        except FileNotFoundError:
            return ModeRecord(quiesced=False)
        except (OSError, ValueError) as error:
            raise BootError(
                f"{self.mode_record} cannot be read: {error}. Nothing was changed. To salvage it, "
                'replace it with {"quiesced": true} to start quiesced, or delete it to start '
                "serving."
            ) from error
        return ModeRecord(data["quiesced"], data.get("reason"), data.get("since"), data.get("by"))

    def write_mode(self, record: ModeRecord) -> None:
        if record.quiesced:
            self.disk.replace(self.mode_record, to_json(record) + b"\n")
        else:  # Removing needs no space, so a host can resume on a full disk.
            self.disk.remove(self.mode_record)
            self.disk.sync(self.mode_record.parent)

    def check_held(self) -> None:
        """Raises `OSError` if the path no longer leads to the folder that was locked."""
        if self._identity and not (
            self.path.exists() and os.path.samestat(self.path.stat(), self._identity)
        ):
            problem = "The data folder was deleted or replaced under the running host"
            raise OSError(errno.ESTALE, problem, str(self.path))

    @contextmanager
    def locked(self) -> Iterator["Folder"]:
        """Lock the folder. The kernel frees the lock when the process ends, however it ends.

        Every version of Tarry locks the file `lock`. The folder itself is locked as well, so that
        deleting that file lets no second host in.
        """
        with ExitStack() as stack:

            def lock(path: Path, flags: int) -> int:
                descriptor = open_private(path, flags)
                stack.callback(close_private, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # A child that C code has forked keeps a copy of the descriptor, so closing ours
                # would not free the lock.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                return descriptor

            try:
                self.disk.make_folder(self.path)
                folder = lock(self.path, os.O_RDONLY)
                os.write(lock(self.path / "lock", os.O_RDWR | os.O_CREAT), b"%-19d\n" % os.getpid())
            except BlockingIOError:
                raise BootError(
                    f"Another host (pid {self._holder_pid()}) is running on {self.path}. Stop it "
                    "first, or give this one a data_dir of its own."
                ) from None
            except OSError as error:
                raise BootError(f"The data folder {self.path} cannot be used: {error}") from error
            yield attrs.evolve(self, identity=os.fstat(folder))

    def _holder_pid(self) -> str:
        pid = b""
        with suppress(OSError):
            pid = self.disk.read(self.path / "lock", offset=0, size=20)
        return pid.decode(errors="replace").strip() or "unknown"
