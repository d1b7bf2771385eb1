"""Copying a SQLite store into an empty PostgreSQL database, in one transaction."""

from collections.abc import Callable, Iterator
from contextlib import closing

from tarry.messages.errors import ConflictError, StoreUnavailableError
from tarry.store.database import Row
from tarry.store.postgres import PostgresBackend, PostgresDatabase
from tarry.store.sqlite import SqliteBackend, SqliteDatabase

# These tables describe a database and its hosts, and hold no work.
_NOT_COPIED = ("format", "hosts", "marks")
_PAGE_ROWS = 2_000
_PAGE_BYTES = 8 << 20


def copy_store(
    source: SqliteBackend, target: PostgresBackend, progress: Callable[[int, int], None]
) -> dict[str, int]:
    """Copy the store, and return the number of rows in each table. No host may run on `source`."""
    try:
        source.connect(write=False).close()  # This fails if the source does not exist.
        # Connecting to write migrates each store to today's format.
        for backend in (source, target):
            backend.connect(write=True).close()
        with closing(SqliteDatabase(source.path)) as origin, closing(target.open()) as copy:
            return _copy(origin, copy, progress)
    except Exception as error:
        if source.outage(error) or target.outage(error):
            detail = " ".join(str(error).split())
            raise StoreUnavailableError(f"Nothing was copied: {detail}") from error
        raise


def _copy(
    origin: SqliteDatabase, copy: PostgresDatabase, progress: Callable[[int, int], None]
) -> dict[str, int]:
    origin.begin(write=False)
    copy.begin(write=True)
    names = origin.query("SELECT name FROM sqlite_master WHERE type = 'table'")
    tables = [name for (name,) in names if name not in _NOT_COPIED and "sqlite_" not in name]
    counts = {table: origin.query(f"SELECT count(*) FROM {table}")[0][0] for table in tables}
    copy.query(f"LOCK {', '.join(tables)} IN EXCLUSIVE MODE")
    if any(copy.query(f"SELECT 1 FROM {table} LIMIT 1") for table in tables):
        raise ConflictError("The PostgreSQL database holds a store already. Use an empty one.")
    done, total = 0, sum(counts.values())
    for table in tables:
        columns = [row[1] for row in origin.query(f"PRAGMA table_info({table})")]
        order = "ORDER BY n" if "n" in columns else ""  # PostgreSQL numbers the rows anew.
        listed = ", ".join(column for column in columns if column != "n")
        for page in _pages(origin.connection.execute(f"SELECT {listed} FROM {table} {order}")):
            copy.insert(f"{table} ({listed})", page)
            done += len(page)
            progress(done, total)
        if copy.query(f"SELECT count(*) FROM {table}")[0][0] != counts[table]:
            raise ConflictError(f"Nothing was copied: the two {table} tables differ in length.")
    copy.query("ANALYZE " + ", ".join(tables))
    copy.commit()
    return counts


def _pages(rows: Iterator[Row]) -> Iterator[list[Row]]:
    page: list[Row] = []
    size = 0
    for row in rows:
        page.append(row)
        size += sum(len(value) for value in row if isinstance(value, str))
        if len(page) == _PAGE_ROWS or size > _PAGE_BYTES:
            yield page
            page, size = [], 0
    yield page
