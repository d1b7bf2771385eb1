"""One commit in the making: the addresses that it has loaded, and the rows that it will add.

Nothing is cached between transactions, so a failed commit leaves nothing to undo, and hosts
that share a store cannot disagree.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import attrs

from tarry.messages.errors import ConflictError
from tarry.messages.frozen import statically_frozen
from tarry.messages.turns import QueueState
from tarry.messages.writes import Receipt, Write
from tarry.store import alarms, erased, leases, spare_alarms, totals
from tarry.store.address import COLUMNS, Address
from tarry.store.database import Database, Row
from tarry.store.erased import Erasure
from tarry.store.operation import Operation
from tarry.store.sweep import Sweep


class NewEntry(NamedTuple):
    """A row that is to be added to the table `entries`."""

    address: str
    place: int
    seq: int | None
    at: float
    size: int
    body: str
    id: str | None = None
    late: float = 0.0
    closes_turn: int = 0
    wake: str | None = None
    channel_key: str | None = None
    outcome: str | None = None
    origins: str | None = None  # A queued write keeps its origins here as JSON, until it lands.


_ENTRIES = f"entries ({', '.join(NewEntry._fields)})"
_ALL_COLUMNS = f"{COLUMNS}, erasure, touched_at"
_ADDRESSES = f"addresses ({_ALL_COLUMNS})"
_UPSERT = "ON CONFLICT (name) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in _ALL_COLUMNS.split(", ")[1:]
)
# Every transaction with an id below the first of these has ended, and none from the second on has.
_TRANSACTION_IDS = (
    "SELECT txid_snapshot_xmin(s), txid_snapshot_xmax(s) FROM txid_current_snapshot() s"
)
# The audit compares this count with the addresses that it finds. Each host has a row of its own.
_COUNT_ADDRESSES = (
    "INSERT INTO address_counts VALUES (?, ?) "
    "ON CONFLICT (host) DO UPDATE SET created = address_counts.created + excluded.created"
)


@statically_frozen
class Batch:
    """What one sync will cover. The writes go first, in order, and then the operations."""

    now: float
    serving: bool  # Writes may land and turns may begin.
    cap_bytes: float
    writes: Sequence[Write] = ()
    operations: Sequence[Operation[Any]] = ()


@attrs.frozen
class Surveyed:
    """How much a host knows of the work in a shared store, so that it can ask only for the rest."""

    horizon: int  # It has seen the changes of every transaction whose id is below this.
    working_hosts: set[str]  # It takes the turns of these hosts to be running elsewhere.


@statically_frozen
class Committed:
    """What one commit did."""

    receipts: list[Receipt | None]  # Each write has one. None means that it is over the cap.
    results: list[Any]  # Each operation has one.
    # These are the queues that the commit touched. None means that an address has no work waiting.
    queues: dict[str, QueueState | None]
    surveyed: bool  # `queues` has every address with work waiting, touched or not.
    signals: set[str]
    known: Surveyed | None  # None means that the next survey has to be a whole one.
    sweep: Sweep | None = None  # The store is to do a slice of this, now that it has committed.


def _is_blank(address: Address) -> bool:
    return not (address.head or address.queued) and address.pending.is_blank


class Transaction:
    """The state of one commit, which each write and operation of its batch works on.

    It owns the locks and the loaded addresses. It gathers new entries, and stores them with the
    addresses in `finish`.
    """

    def __init__(
        self, db: Database, batch: Batch, host: str, known: Surveyed | None, *, shared: bool
    ) -> None:
        self.db = db
        self.host = host
        self.shared = shared
        self.now = batch.now
        self.serving = batch.serving
        self.batch = batch
        self.receipts: list[Receipt | None] = [None] * len(batch.writes)
        # For each address, these are the indexes of the writes that are over the cap.
        self.over_cap: dict[str, list[int]] = {}
        # At these addresses, a replacement or a retraction has overtaken writes that are over the
        # cap. Those writes stay held for this commit, so that writes are acknowledged in order.
        self.overtaken: set[str] = set()
        # For each id of the batch, these addresses may have it already.
        self.known_ids: dict[str, set[str]] = {}
        self.signals: set[str] = set()  # Every host gets these signals once this commits.
        # These rows are inserted together, and may be changed until then.
        self.new_entries: list[NewEntry] = []
        self.new_model_calls: list[Row] = []
        # This is what those calls have cost, by date and address.
        self.new_spend: defaultdict[tuple[str, str], totals.Totals] = defaultdict(totals.Totals)
        # For each address, these are the indexes of the `new_entries` that are in its queue.
        self.newly_queued: dict[str, list[int]] = {}
        # These loaded addresses have been erased, or are being.
        self.erasures: dict[str, int] = {}
        self.sweep: Sweep | None = None
        # These erased addresses have no row, and get one only if something is stored for them.
        self._gone: set[str] = set()
        self._locked: Collection[str] = ()
        self._addresses: dict[str, Address] = {}
        self._new_addresses = 0
        self._deleted_addresses = 0
        self._known = known
        self._surveyed: list[Address] = []
        self._is_survey_whole = False
        self._working_hosts: set[str] | None = None if shared else set()

    def lock(self, names: Collection[str]) -> None:
        """Take all the locks of this commit."""
        self.db.lock(names)
        self._locked = names

    def has_lock(self, name: str) -> bool:
        return name in self._locked

    def require_lock(self, name: str) -> None:
        if name not in self._locked:
            raise RuntimeError(f"An operation uses {name!r} without declaring it among its locks")

    def load(self, names: Collection[str]) -> None:
        sql = f"SELECT {COLUMNS}, erasure FROM addresses WHERE name IN ?"
        for row in self.db.query_in(sql, names):
            address = self._addresses[row[0]] = Address.from_row(row[:-1])
            if row[-1]:
                self.erasures[address.name] = row[-1]
            if address.pending.alarms:
                spare_alarms.bring_future(self.db, address.name, address.pending.alarms, self.now)
                alarms.follow_clock(address.pending.alarms, self.now)
        if new := [name for name in dict.fromkeys(names) if name not in self._addresses]:
            self._addresses.update((name, Address(name)) for name in new)
            self._new_addresses += len(new)
            for name in erased.erased_among(self.db, new):
                self.erasures[name] = int(Erasure.PAST)
                self._gone.add(name)

    def has_touched(self, name: str) -> bool:
        """Whether a write or an operation of this commit is for the address."""
        return name in self._addresses

    def begin_erasure(self, name: str) -> None:
        """Give an address a blank row, which can take nothing until `end_erasure`."""
        self._addresses[name] = Address(name, was_busy=self.address(name).was_busy)
        self.erasures[name] = int(Erasure.UNDER_WAY)
        self._gone.discard(name)

    def end_erasure(self, name: str) -> None:
        """Delete the row of an address whose other rows are gone."""
        self._check_unused(self.address(name))
        self.db.query("DELETE FROM addresses WHERE name = ?", (name,))
        self.erasures[name] = int(Erasure.PAST)
        self._gone.add(name)
        self._deleted_addresses += 1
        self._new_addresses += 1  # It counts as new until `finish` finds that nothing has come.

    def address(self, name: str) -> Address:
        """Get a locked address. Changes to it are stored when the transaction ends."""
        if name not in self._addresses:
            self.require_lock(name)
            self.load((name,))
        return self._addresses[name]

    def alarms_for(self, address: Address, group: str) -> alarms.Alarms:
        """The address's alarms, ready for a change to that of one wake group."""
        if group:
            spare_alarms.bring(self.db, address.name, address.pending.alarms, group)
        return address.pending.alarms

    def read_mark(self, name: str) -> int:
        """The read mark of any address that exists. Reading it needs no lock."""
        if name in self._addresses:
            return self._addresses[name].read_mark
        mark: int = self.db.query("SELECT read_mark FROM addresses WHERE name = ?", (name,))[0][0]
        return mark

    def entries(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Run a statement that must see the entries added so far."""
        self._insert_entries()
        return self.db.query(sql, parameters)

    def insert_model_calls(self) -> None:
        """Store the calls recorded so far, and their cost, so that later statements see them."""
        if self.new_model_calls:
            self.db.insert("model_calls (address, at, body)", self.new_model_calls)
            totals.add_to_addresses(self.db, self.new_spend)
            totals.add_to_agents(self.db, self.new_spend, self.host if self.shared else "")
            self.new_model_calls.clear()
            self.new_spend.clear()

    def is_elsewhere(self, owner: str) -> bool:
        """Whether `owner` is another host, whose lease is good and which is not standing by."""
        return owner != self.host and owner in self._find_working_hosts()

    def survey(self, *, only_changes: bool = False) -> None:
        """Report the queue of every address, and not only of those that this commit touches.

        On a shared store, `only_changes` leaves out what this host knows already. That is so while
        the same hosts are working, since a host that goes leaves its turns to the others.
        """
        known, where, parameters = self._known, "busy = 1", []
        self._is_survey_whole = True
        if self.shared:
            [(horizon, newest)] = self.db.query(_TRANSACTION_IDS)
            self._known = Surveyed(horizon, self._find_working_hosts())
            if only_changes and known and known.working_hosts == self._working_hosts:
                # The upper bound leaves out ids that a dump has brought from another server.
                where, parameters = "changed >= ? AND changed < ?", [known.horizon, newest]
                self._is_survey_whole = False
        rows = self.db.query(f"SELECT {COLUMNS} FROM addresses WHERE {where}", parameters)
        self._surveyed += map(Address.from_row, rows)

    def finish(self, results: list[Any]) -> Committed:
        touched = self._addresses.values()
        for address in touched:
            if address.pending.alarms:
                spare_alarms.put_away(self.db, address.name, address.pending.alarms)
        with self.db.together():
            self._insert_entries()
            self.insert_model_calls()
            stored = self._without_erased() if self.erasures else touched
            rows = [(*each.to_row(), self.erasures.get(each.name), self.now) for each in stored]
            self.db.insert(_ADDRESSES, rows, _UPSERT)
        if added := self._new_addresses - self._deleted_addresses - (len(touched) - len(stored)):
            self.db.query(_COUNT_ADDRESSES, (self.host if self.shared else "", added))
        queues: dict[str, QueueState | None] = {}
        for address in (*self._surveyed, *touched):
            if address.busy:
                turn = address.pending.turn
                elsewhere = turn is not None and self.is_elsewhere(turn.owner)
                queues[address.name] = address.queue_state(self.host, elsewhere=elsewhere)
            elif address.was_busy or self.shared:  # Another host may have done its work.
                queues[address.name] = None
        if self.shared and not self.serving and any(address.busy for address in touched):
            self.signals.add("work")  # This host is not serving, so another has to do the work.
        known = self._known
        if known and self._working_hosts not in (None, known.working_hosts):
            known = None
        return Committed(
            self.receipts, results, queues, self._is_survey_whole, self.signals, known, self.sweep
        )

    def _without_erased(self) -> list[Address]:
        """The addresses to store. A late operation that stores nothing brings no name back."""
        self._check_erasures()
        return [
            address
            for name, address in self._addresses.items()
            if not (name in self._gone and _is_blank(address))
        ]

    def _check_erasures(self) -> None:
        for name, erasure in self.erasures.items():
            if erasure == Erasure.UNDER_WAY:
                self._check_unused(self._addresses[name])

    @staticmethod
    def _check_unused(address: Address) -> None:
        if not _is_blank(address):
            raise ConflictError(f"{address.name} is being erased. Try again when that has ended.")

    def _find_working_hosts(self) -> set[str]:
        if self._working_hosts is None:
            self._working_hosts = leases.working_hosts(self.db)
        return self._working_hosts

    def _insert_entries(self) -> None:
        if self.new_entries:
            self._check_erasures()  # An old row that has yet to go may have a new one's seq.
            self.db.insert(_ENTRIES, self.new_entries)
            if self._gone:
                self._gone.difference_update(entry.address for entry in self.new_entries)
            self.new_entries, self.newly_queued = [], {}
