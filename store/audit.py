"""The audit: every accepted write is accounted for, every history is valid, the store is sound.

It reads in short snapshots, so a host may be writing meanwhile. It therefore compares only what
one snapshot shows, or what can never change again.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial

import attrs

from tarry.messages.codec import from_json
from tarry.messages.errors import BootError, StoreUnavailableError
from tarry.messages.history import Message
from tarry.store import erased, schema
from tarry.store.address import COLUMNS, Address
from tarry.store.database import Backend, Database, Row
from tarry.store.folder import Folder
from tarry.store.queue import state_of
from tarry.store.recovery import RecoveryFile
from tarry.store.schema import Place
from tarry.store.sqlite import SqliteDatabase
from tarry.store.store import Store

PROBLEMS_LISTED = 100
_PAGE = 500
_SMALL_BYTES = 32_768  # Larger bodies are fetched one at a time.
_BODY = f"CASE WHEN size < {_SMALL_BYTES} THEN body END"
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)

Progress = Callable[[int, int], None]


@attrs.define
class Audit:
    """What an audit has counted, and the problems that it has found."""

    addresses: int = 0
    entries: int = 0  # How many entries the histories have.
    writes: Counter[str] = attrs.Factory(Counter)  # How many writes are in each state.
    recovery_writes: int = 0  # How many writes wait in the recovery file for the store.
    problem_count: int = 0
    problems: list[str] = attrs.Factory(list)  # Only the first problems are listed.

    @property
    def ok(self) -> bool:
        return not self.problem_count

    def note(self, problem: str) -> None:
        self.problem_count += 1
        if len(self.problems) < PROBLEMS_LISTED:
            self.problems.append(problem)


def audit(
    backend: Backend, folder: Folder | None = None, progress: Progress | None = None
) -> Audit:
    """Check a store, and the files of `folder`. Raises `BootError` for a newer format."""
    report = Audit()
    if folder:
        _check_files(folder, report)
    with closing(Store(backend, host="audit")) as store:
        try:
            version = store.read(lambda db: schema.check_version(db, backend.name))
            for damage in store.read(_damage):
                report.note(f"the database is damaged: {damage}")
            _StoreCheck(store, version, report, progress).run()
        except StoreUnavailableError as error:
            report.note(str(error))
    return report


def _damage(db: Database) -> list[str]:
    if not isinstance(db, SqliteDatabase):
        return []
    return [line for (line,) in db.query("PRAGMA integrity_check(10)") if line != "ok"]


def _check_files(folder: Folder, report: Audit) -> None:
    def count_writes(file: RecoveryFile) -> int:
        with suppress(FileNotFoundError):
            return sum(1 for _ in file.read())
        return 0

    try:
        report.recovery_writes = count_writes(RecoveryFile(folder.disk, folder.recovery_file))
        if aside := count_writes(RecoveryFile(folder.disk, folder.set_aside)):
            report.note(f"{folder.set_aside} holds {aside} writes that the store rejected")
        folder.read_mode()
    except (BootError, OSError) as error:
        report.note(str(error))


@attrs.define
class _HistoryRules:
    """The rules that make every request valid, applied to one entry after another."""

    open_calls: set[str] = attrs.Factory(set)
    in_turn: bool = False
    last_write: int = 0

    def faults(self, row: Row, message: Message) -> Iterator[str]:
        _, n, write_id, closes_turn, outcome = row[:5]
        if message.role == "tool":
            if message.call_id not in self.open_calls:
                yield "is a result that no open call asked for"
            self.open_calls.discard(message.call_id or "")
        else:
            if self.open_calls:
                yield f"comes before the results of {len(self.open_calls)} tool calls"
            self.open_calls = {call.id for call in message.calls}
            if len(self.open_calls) < len(message.calls):
                yield "has two calls with one id"
        if message.role == "assistant" and not (message.calls or message.text.strip()):
            yield "is an empty answer"
        if bool(closes_turn) != (message.ending is not None):
            yield "disagrees with its row on whether it ends a turn"
        if write_id is not None and outcome is None:  # A rendered write takes a new row.
            if n < self.last_write:
                yield "landed after a write that was accepted later"
            self.last_write = n
        if message.role in ("assistant", "tool") or closes_turn:
            self.in_turn = not closes_turn


class _StoreCheck:
    """One pass over the addresses and entries of a store, which adds its findings to a report."""

    def __init__(
        self, store: Store, version: int, report: Audit, progress: Progress | None
    ) -> None:
        # A backup of format 1 is audited as it is. It has no counts of gaps or of addresses.
        self._has_counts = version > 1
        self._unexplained_gaps: Counter[str] = Counter()
        self._store = store
        self._report = report
        self._progress = progress
        self._last_row: int = self._query("SELECT max(n) FROM entries")[0][0] or 0
        self._erasing: set[str] = set()  # These were being erased when the audit began.
        self._last_erasure = 0.0
        if self._has_counts:
            sql = "SELECT coalesce(max(at), 0) FROM erased_addresses"
            [(self._last_erasure,)] = self._query(sql)
            sql = "SELECT address FROM erasures WHERE is_emptied = 0"
            self._erasing = {name for (name,) in self._query(sql)}

    def _note(self, name: str, problem: str, db: Database | None = None) -> None:
        """Report a problem of an address, unless an erasure explains it."""

        def is_erased(db: Database) -> bool:
            return erased.hash_of(name) in erased.erased_since(db, self._last_erasure)

        if name in self._erasing:
            return
        if not (self._has_counts and (is_erased(db) if db else self._store.read(is_erased))):
            self._report.note(f"{name}: {problem}")

    def run(self) -> None:
        for (name,) in self._pages("SELECT name FROM addresses WHERE name > ? ORDER BY name", ""):
            self._report.addresses += 1
            if address := self._store.read(lambda db: self._check_counts(db, name)):  # noqa: B023
                self._check_history(address)
        self._check_rows()
        for name, missing in (+self._unexplained_gaps).items():
            self._note(name, f"{missing} entries are missing from its history")
        sql = "SELECT (SELECT coalesce(sum(created), 0) FROM address_counts) - count(*)"
        if self._has_counts and (missing := self._query(f"{sql} FROM addresses")[0][0]) > 0:
            self._report.note(f"{missing} addresses are missing from the store")

    def _check_counts(self, db: Database, name: str) -> Address | None:
        """Compare an address's row with its entries. Returns the address if its row can be read."""
        note = partial(self._note, name, db=db)
        try:
            columns = COLUMNS if self._has_counts else COLUMNS.replace("gaps", "0")
            row = db.query(f"SELECT {columns} FROM addresses WHERE name = ?", (name,))[0]
            address = Address.from_row(row)
        except _UNREADABLE:
            note("its record cannot be read")
            return None
        of_address = "FROM entries WHERE address = ? AND"
        queued, size = db.query(f"SELECT count(*), sum(size) {of_address} place = 0", (name,))[0]
        if (queued, size or 0) != (address.queued, address.queued_bytes):
            note(
                f"its queue holds {queued} writes of {size or 0} bytes, and its record "
                f"says {address.queued} of {address.queued_bytes}"
            )
        [(count, newest)] = db.query(f"SELECT count(*), max(seq) {of_address} seq > 0", (name,))
        if (missing := address.head - address.gaps - count) > 0:
            self._unexplained_gaps[name] = missing
        if max(newest or 0, address.read_mark) > address.head:
            note(f"its history or read mark goes past its head, {address.head}")
        if address.busy and not address.was_busy:
            note("it has work waiting, and is not marked so that a host finds it")
        return address

    def _check_history(self, address: Address) -> None:
        name, report, history = address.name, self._report, _HistoryRules()
        sql = (
            f"SELECT seq, n, id, closes_turn, outcome, {_BODY} FROM entries "
            "WHERE seq > ? AND seq <= ? AND address = ? ORDER BY seq"
        )
        for row in self._pages(sql, 0, address.head, name):
            report.entries += 1
            self._report_progress(report.entries)
            message = self._parse(row[1], row[-1])
            for fault in history.faults(row, message) if message else ["cannot be read"]:
                self._note(name, f"entry {row[0]} {fault}")
        if history.in_turn and not address.pending.turn:
            self._note(name, "its last turn has no end, and no host will take it up")

    def _check_rows(self) -> None:
        """Check that each row of `entries` is in exactly one place.

        This runs after the histories are checked, so that it sees every removal that left a gap in
        them.
        """
        report = self._report
        sql = (
            f"SELECT n, address, id, place, seq, read_mark, CASE WHEN seq IS NULL THEN {_BODY} END "
            "FROM entries LEFT JOIN addresses ON name = address "
            "WHERE n > ? AND n <= ? ORDER BY n"
        )
        last_row = self._query("SELECT max(n) FROM entries")[0][0] or 0
        for n, name, write_id, place, seq, read_mark, body in self._pages(sql, 0, last_row):
            self._report_progress(self._last_row + n)
            what = f"write {write_id}" if write_id else f"row {n}"
            is_placed = (place == Place.HISTORY) == (seq is not None) and 0 <= place < len(Place)
            if read_mark is None or not is_placed:
                self._note(
                    name, f"{what} is neither in a queue nor in a history, and was not removed"
                )
            elif place == Place.QUEUE and not self._parse(n, body):
                self._note(name, f"{what} cannot be read")
            elif write_id is not None:
                report.writes[state_of(place, seq, read_mark)] += 1
            if not self._has_counts and place in (Place.REPLACED, Place.RETRACTED):
                self._unexplained_gaps[name] -= 1

    def _parse(self, n: int, body: str | None) -> Message | None:
        with suppress(*_UNREADABLE):
            body = body or self._query("SELECT body FROM entries WHERE n = ?", n)[0][0]
            return from_json(body, Message)
        return None

    def _pages(self, sql: str, after: object, *parameters: object) -> Iterator[Row]:
        """Run a query page by page. Its first parameter and first column must be its sort key."""
        while True:
            rows = self._query(f"{sql} LIMIT {_PAGE}", after, *parameters)
            yield from rows
            if len(rows) < _PAGE:
                return
            after = rows[-1][0]

    def _query(self, sql: str, *parameters: object) -> list[Row]:
        return self._store.read(lambda db: db.query(sql, parameters))

    def _report_progress(self, rows: int) -> None:
        if self._progress and rows % _PAGE == 0:
            self._progress(rows, 2 * self._last_row)
