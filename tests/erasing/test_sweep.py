"""A sweep leaves no old copy of a row, whatever happens to the store between its slices."""

import random
import sqlite3
from contextlib import closing

import pytest

from tarry.store.sqlite import SqliteBackend
from tarry.store.sweep import Sweep, zero_gaps
from tests.erasing.test_erasing import files_with

PAGE_BYTES = 2_048


class Swept:
    """A store with free pages at its start, and old text in the gaps of its later pages."""

    def __init__(self, path):
        self.backend, self.sweep, self._rng = SqliteBackend(path), Sweep(), random.Random(1)
        self.db = self.backend.connect(write=True)
        for name in ("freed", "kept"):  # These fill the first slice.
            self.write("INSERT INTO facts VALUES (?, ?)", name, "x" * (2 << 20))
        self.write("CREATE TABLE rows (n INTEGER PRIMARY KEY, body TEXT)")
        self.add_rows()
        self.write("DELETE FROM facts WHERE name = 'freed'")
        self.db.close()
        data = bytearray(path.read_bytes())
        for start in range(0, len(data), PAGE_BYTES):
            if b"public" in data[start : start + PAGE_BYTES]:
                data[start + 20 : start + 26] = b"secret"  # This is just past the cells' offsets.
        path.write_bytes(data)
        self.db = self.backend.connect(write=True)

    def write(self, sql, *parameters):
        self.db.begin(write=True)
        self.db.query(sql, parameters)
        self.db.commit()

    def add_rows(self):
        """As SQLite splits a page, it may give that page, gap and all, a free page's number."""
        rows = [(self._rng.getrandbits(60), "public " * 130) for _ in range(300)]
        self.db.begin(write=True)
        self.db.insert("rows", rows)
        self.db.commit()


def behind_a_reader(store):
    with closing(sqlite3.connect(store.backend.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM facts").fetchall()
        store.write("INSERT INTO facts VALUES ('new', '')")
        store.db.sweep_some(store.sweep)
        assert store.sweep.is_blocked
        store.add_rows()


def before_the_wal_starts_over(store):
    store.add_rows()
    for name in ("first", "second"):
        store.write("INSERT INTO facts VALUES (?, ?)", name, "x" * (5 << 20))


def before_a_reconnection(store):
    store.add_rows()
    store.db.close()
    store.db = store.backend.connect(write=True)


def by_another_connection(store):
    own, store.db = store.db, store.backend.connect(write=True)
    store.add_rows()
    store.db.query("PRAGMA wal_checkpoint(TRUNCATE)")
    store.db.close()
    store.db = own


@pytest.mark.parametrize(
    ("move_pages", "starts_over"),
    [
        (behind_a_reader, False),
        (before_the_wal_starts_over, False),
        (before_a_reconnection, True),
        (by_another_connection, True),
    ],
)
def test_a_page_that_moves_to_where_the_sweep_has_been_is_swept(tmp_path, move_pages, starts_over):
    store = Swept(tmp_path / "store.db")
    store.db.sweep_some(store.sweep)
    assert files_with(tmp_path, "secret") == ["store.db"]
    reached = store.sweep.next_page
    move_pages(store)
    with closing(store.db):
        store.db.sweep_some(store.sweep)
        assert (store.sweep.next_page == reached) == starts_over
        while not store.sweep.is_done:
            store.db.sweep_some(store.sweep)
        assert files_with(tmp_path, "secret") == []
        assert store.db.query("PRAGMA integrity_check") == [("ok",)]


def test_a_huge_store_is_swept_but_for_pages_that_may_be_the_rest_of_a_long_row(tmp_path):
    leaf = bytes([13, 0, 0, 0, 0, 8, 0, 0]) + b"secret"
    overflow = bytes([2, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 0]) + b"public"
    (path := tmp_path / "pages").write_bytes(leaf.ljust(PAGE_BYTES) + overflow.ljust(PAGE_BYTES))
    with path.open("r+b") as file:
        zero_gaps(file.fileno(), PAGE_BYTES, page_count=3 << 24, numbers=[1, 2])
    assert b"secret" not in path.read_bytes() and b"public" in path.read_bytes()
