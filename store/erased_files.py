"""Erasing addresses from the data folder's files, other than the live store. All of it blocks."""

import re
import sqlite3
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from pathlib import Path

from tarry.messages import json, limits
from tarry.messages.pages import page_name
from tarry.store.disk import Disk
from tarry.store.folder import Folder

_COPY = re.compile(r"store\.db\.(format|rescued)-\d+")


def names_any(text: bytes, addresses: Collection[str]) -> bool:
    """Whether JSON names one of the addresses, and not just a longer one that begins like it."""
    for address in addresses:
        name = json.dumps(address)[1:-1]
        if name in text and re.search(
            rb"(?<![\w:-])%s(?![\w@-]|[:./][\w+@-])" % re.escape(name), text.replace(b"\\n", b" ")
        ):
            return True
    return False


def drop_lines(disk: Disk, path: Path, is_dropped: Callable[[bytes], bool]) -> None:
    """Take lines out of a file. The caller keeps others from adding to it meanwhile."""
    data = bytearray()
    with suppress(FileNotFoundError, IsADirectoryError):
        while block := disk.read(path, len(data), limits.MIB):
            data += block
    kept = b"".join(line for line in bytes(data).splitlines(keepends=True) if not is_dropped(line))
    if len(kept) == len(data):
        return
    if kept:
        disk.replace(path, kept)
    else:
        disk.remove(path)
        disk.sync(path.parent)


def erase_set_aside(folder: Folder, dates: Mapping[str, float]) -> None:
    """Drop the writes that came before their address was erased, and any damaged line of theirs."""

    def is_dropped(line: bytes) -> bool:
        try:
            write = json.loads(line)["write"]
            return write["address"] in dates and bool(write["at"] <= dates[write["address"]])
        except (ValueError, LookupError, TypeError):
            return names_any(line, dates)

    drop_lines(folder.disk, folder.set_aside, is_dropped)


def erase_from_copies(folder: Folder, addresses: Collection[str], *, is_store_live: bool) -> None:
    """Erase from each migration's snapshot and rescued copy, which stay fit to be restored.

    A host on PostgreSQL may also have the `store.db` that its database was copied from.
    """
    for path in sorted(folder.path.glob("store.db*")):
        if _COPY.fullmatch(path.name) or (path == folder.store and not is_store_live):
            try:
                _erase_from_copy(path, addresses)
            except sqlite3.Error as error:
                advice = "Mend that file, or move it out of the data folder"
                raise OSError(f"{path} cannot be changed: {error}. {advice}") from error
        elif path.name == "store.db.partial":  # A rescue that failed has left it.
            path.unlink(missing_ok=True)


def _erase_from_copy(path: Path, addresses: Collection[str]) -> None:
    """The copy may have any format, so its own schema says where addresses are."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA temp_store = MEMORY")
        db.execute("CREATE TEMP TABLE gone (name TEXT PRIMARY KEY)")
        db.executemany("INSERT INTO gone VALUES (?)", [(address,) for address in addresses])
        before = db.total_changes
        db.execute("BEGIN IMMEDIATE")
        _delete_from_copy(db)
        if db.total_changes > before:
            db.execute("PRAGMA user_version = 1")  # After a crash, this says that a VACUUM is owed.
        db.execute("COMMIT")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        if db.execute("PRAGMA user_version").fetchone()[0]:
            db.execute("VACUUM")
            db.execute("PRAGMA user_version = 0")


def _delete_from_copy(db: sqlite3.Connection) -> None:
    tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    if "addresses" not in tables:
        return
    count = db.execute("DELETE FROM addresses WHERE name IN gone").rowcount
    if not count:
        return
    if "address_counts" in tables:
        db.execute("UPDATE address_counts SET created = created - ? WHERE host = ''", (count,))
    if "pages" in tables:
        db.create_function("page_name", 2, page_name)
        db.execute(
            "DELETE FROM pages WHERE json_extract(body, '$.address') IN gone OR name IN "
            "(SELECT page_name(address, id) FROM entries WHERE address IN gone AND id IS NOT NULL)"
        )
    if "state_facts" in tables:
        db.execute(
            "DELETE FROM facts WHERE name IN (SELECT name FROM state_facts WHERE address IN gone)"
        )
    db.execute("DELETE FROM outbox WHERE json_extract(body, '$.agent') IN gone")
    db.execute(
        "DELETE FROM facts WHERE EXISTS (SELECT 1 FROM gone WHERE "
        "(facts.name LIKE 'subjects %' AND substr(facts.name, -length(gone.name) - 1) = "
        "' ' || gone.name) "
        "OR (instr(body, '\"addresses\":') AND instr(body, json_quote(gone.name))))"
    )
    for table in tables:
        for _, column, *_ in db.execute(f'PRAGMA table_info("{table}")').fetchall():
            if column in ("address", "child"):
                db.execute(f'DELETE FROM "{table}" WHERE {column} IN gone')
