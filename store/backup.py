"""Copying a data folder while its host runs. The copy is a data folder that a host can start on."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from tarry.messages.errors import ConflictError, NotFoundError, TarryError
from tarry.store.folder import Folder
from tarry.store.sqlite import SqliteBackend, SqliteDatabase

_PAGES_AT_ONCE = 4_096


def back_up(source: Folder, target: Path, progress: Callable[[int, int], None]) -> None:
    """Copy a data folder, with every write that was acknowledged before the call.

    The copy appears whole, or not at all.
    """
    if not source.store.exists():
        raise NotFoundError(f"There is no store at {source.store}.")
    if os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
        raise ConflictError(f"{target} exists already. Name a new folder for the backup.")
    target, disk = target.resolve(), source.disk
    disk.make_folder(target.parent)
    copy = Folder(Path(tempfile.mkdtemp(".partial", f"{target.name}.", target.parent)))
    try:
        # A write leaves the recovery file only once it is in the store, so the file goes first.
        disk.make_folder(copy.recovery_file.parent)
        for file in (source.recovery_file, source.set_aside, source.mode_record):
            with suppress(FileNotFoundError):
                disk.sync(Path(shutil.copy(file, copy.recovery_file.parent)))
        _copy_store(source.store, copy.store, progress)
        for path in (copy.store, copy.recovery_file.parent, copy.path):
            disk.sync(path)
        disk.rename(copy.path, target)
        disk.sync(target.parent)
    except sqlite3.Error as error:
        raise TarryError(f"Could not copy {source.store} to {target}: {error}") from error
    finally:
        shutil.rmtree(copy.path, ignore_errors=True)


def _copy_store(source: Path, target: Path, progress: Callable[[int, int], None]) -> None:
    target.touch(0o600)
    db = SqliteBackend(source).connect(write=False)
    assert isinstance(db, SqliteDatabase)
    with closing(db), closing(sqlite3.connect(target)) as copy:
        db.begin(write=False)
        # This read takes a snapshot. Without one, each write by the host would restart the copy.
        db.query("SELECT version FROM format")
        db.connection.backup(
            copy,
            pages=_PAGES_AT_ONCE,
            progress=lambda _, left, pages: progress(pages - left, pages),
        )
