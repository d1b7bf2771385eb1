"""Erasing an address from the store, in commits so small that no other sender waits long.

BeginErasure   The address loses its turn and its waiting work at once. From here on the erasure
               is certain, since any host finishes the ones that it finds in `erasures`.
DeleteSome     Its rows go, a few in each commit, and the hashes of their ids stay. New writes wait
               in `arrivals`, and the last of these commits starts the address afresh with them.
EndErasure     The data folder's other files are clean, so the address's name is forgotten too.
NoteSwept      The unused bytes of SQLite's files are zeroed (`store/sweep.py`).
"""

from collections.abc import Mapping, Sequence

import attrs

from tarry.messages import json
from tarry.messages.codec import from_json
from tarry.messages.pages import page_name
from tarry.messages.writes import Write
from tarry.store import actions, erased, jobs, notes, outbox, repeats, tasks, unrouted
from tarry.store.address import find_address
from tarry.store.admission import Accept
from tarry.store.database import Database
from tarry.store.erased import hash_of
from tarry.store.facts import fact, lock_of, set_fact
from tarry.store.family import Family, family_of, has_expired, is_short_lived
from tarry.store.operation import Operation
from tarry.store.outline import IS_SAID
from tarry.store.queue import REPLY_SIGNAL
from tarry.store.transaction import Transaction

# Each table is in one of these two lists, which a test checks.
ERASED_TABLES = [
    "actions",
    "address_spend",
    "addresses",
    "alarms",
    "approvals",
    "arrivals",
    "chat_messages",
    "entries",
    "erasures",
    "facts",
    "forks",
    "jobs",
    "model_calls",
    "notes",
    "outbox",
    "pages",
    "redeliveries",
    "reminders",
    "resets",
    "short_lived",
    "state_facts",
    "subjects",
    "task_spend",
    "tasks",
]
TABLES_OF_NO_ADDRESS = [
    "address_counts",
    "erased_addresses",
    "erased_ids",
    "filtered",
    "format",
    "hosts",
    "marks",
    "spend",
    "unrouted",
]

_ROWS_AT_ONCE = 250
_BYTES_AT_ONCE = 1 << 20
_ADDRESSES_AT_ONCE = 10


@attrs.frozen
class BeginErasure(Operation[bool]):
    """Begin to erase a family. Gives False, and erases nothing, if it has changed meanwhile."""

    family: Family
    held: Sequence[tuple[str, str]] = ()  # The address and id of each write that is only in memory.
    cutoffs: Mapping[str, float] | None = None  # If given, the family must also have expired.

    def locks(self, db: Database) -> tuple[str, ...]:
        return self.family.addresses

    def apply(self, tx: Transaction) -> bool:
        db, names = tx.db, self.family.addresses
        if family_of(db, names[0]) != self.family:
            return False
        if self.cutoffs is not None and (
            any(map(tx.has_touched, names)) or not has_expired(db, self.family, self.cutoffs)
        ):
            return False
        erased.note_ids(db, [hash_of(*write) for write in self.held])
        if self.cutoffs is not None and is_short_lived(db, names[0]):
            for name in names:  # Nobody has asked for the agent to forget what it learnt there.
                notes.leave_shared(db, name)
        for name in names:
            tx.begin_erasure(name)
            arrived = db.query("DELETE FROM arrivals WHERE address = ? RETURNING hash", (name,))
            erased.note_ids(db, [each for (each,) in arrived])
            db.query(
                "INSERT INTO erasures VALUES (?, ?, 0) "
                "ON CONFLICT (address) DO UPDATE SET at = excluded.at, is_emptied = 0",
                (name, tx.now),
            )
            db.query(
                "INSERT INTO erased_addresses (hash, at) VALUES (?, ?) "
                "ON CONFLICT (hash) DO UPDATE SET at = excluded.at",
                (hash_of(name), tx.now),
            )
            _delete_work(tx, name)
            tx.signals.add(f"{erased.SIGNAL} {name}")
        _delete_open_pages(db, names)
        return True


def _delete_work(tx: Transaction, address: str) -> None:
    """Delete whatever could still make something happen for the address."""
    db = tx.db
    for (line,) in db.query("DELETE FROM outbox WHERE address = ? RETURNING line", (address,)):
        tx.signals.add(f"{outbox.SIGNAL} {line}")
    for table in ("alarms", "approvals", "reminders", "forks", "resets", "short_lived"):
        db.query(f"DELETE FROM {table} WHERE address = ?", (address,))
    notes.erase(db, address)
    jobs.erase(db, address)
    tasks.erase(db, address)
    tx.signals.update((jobs.SIGNAL, tasks.SIGNAL))


def _delete_open_pages(db: Database, addresses: Sequence[str]) -> None:
    rows = db.query("SELECT name, body FROM pages WHERE paged_at IS NULL AND body IS NOT NULL")
    names = [(name,) for name, body in rows if json.loads(body)["address"] in addresses]
    db.execute_many("DELETE FROM pages WHERE name = ?", names)


def unemptied(db: Database) -> list[str]:
    """The next addresses to empty. The newest come first, so a long erasure holds up none."""
    sql = "SELECT address FROM erasures WHERE is_emptied = 0 ORDER BY at DESC LIMIT ?"
    return [address for (address,) in db.query(sql, (_ADDRESSES_AT_ONCE,))]


@attrs.frozen
class DeleteSome(Operation[bool]):
    """Delete the next rows of addresses that are being erased. Gives whether one is now empty."""

    names: Sequence[str]

    def locks(self, db: Database) -> Sequence[str]:
        return self.names

    def apply(self, tx: Transaction) -> bool:
        tx.insert_model_calls()
        room, has_emptied = _ROWS_AT_ONCE, False
        for name in self.names:
            sql = "SELECT 1 FROM erasures WHERE address = ? AND is_emptied = 0"
            if not tx.entries(sql, (name,)):  # Another host has finished it.
                continue
            room -= unrouted.erase_redelivered(tx, name, room)
            room = _delete_rows(tx.db, name, room) if room > 0 else 0
            if room <= 0:
                break
            _start_afresh(tx, name)
            has_emptied = True
        return has_emptied


def _delete_rows(db: Database, address: str, room: int) -> int:
    """Delete up to `room` rows, and give the room that is left. If some is, no row remains."""
    for delete in (
        _delete_entries,
        _delete_subjects,
        _delete_chat_messages,
        _delete_model_calls,
        repeats.erase_states,
        actions.anonymize,
    ):
        room -= delete(db, address, room)
        if room <= 0:
            break
    return room


# A person's reply has no write id. Its reply id, with which its JSON ends, stands for the sender's.
_SENDERS_ID = f"CASE WHEN {IS_SAID} THEN substr(body, length(body) - 30, 29) ELSE id END"


def _delete_entries(db: Database, address: str, most: int) -> int:
    """Gives the number of rows, or `most` if their size has ended the batch."""
    numbers: list[tuple[int]] = []
    ids: list[str] = []
    size_bytes = 0
    for where in ("place = 0", "place > 1", "seq > 0"):
        sql = f"SELECT n, {_SENDERS_ID}, size FROM entries WHERE address = ? AND {where} LIMIT ?"
        for n, write_id, size in db.query(sql, (address, most - len(numbers))):
            if size_bytes < _BYTES_AT_ONCE:
                size_bytes += size
                numbers.append((n,))
                ids += [write_id] if write_id is not None else []
    db.execute_many("DELETE FROM entries WHERE n = ?", numbers)
    if ids:
        erased.note_ids(db, [hash_of(address, each) for each in ids])
        db.query_in("DELETE FROM pages WHERE name IN ?", [page_name(address, it) for it in ids])
    return len(numbers) if size_bytes < _BYTES_AT_ONCE else most


def _delete_subjects(db: Database, address: str, most: int) -> int:
    rows = db.query("SELECT name FROM subjects WHERE address = ? LIMIT ?", (address, most))
    keys = [(name, address) for (name,) in rows]
    db.execute_many("DELETE FROM subjects WHERE name = ? AND address = ?", keys)
    # `subjects.begin` counts each source's subjects in a fact.
    for source in sorted({name.partition('",')[0] for (name,) in rows}):
        set_fact(db, f'subjects {source}", {address}', None)
    return len(rows)


def _delete_chat_messages(db: Database, address: str, most: int) -> int:
    sql = "SELECT n, chat, room, id FROM chat_messages WHERE address = ? LIMIT ?"
    rows = db.query(sql, (address, most))
    erased.note_ids(db, [hash_of(*row[1:]) for row in rows])
    db.execute_many("DELETE FROM chat_messages WHERE n = ?", [row[:1] for row in rows])
    return len(rows)


def _delete_model_calls(db: Database, address: str, most: int) -> int:
    rows = db.query("SELECT n FROM model_calls WHERE address = ? LIMIT ?", (address, most))
    db.execute_many("DELETE FROM model_calls WHERE n = ?", rows)
    if len(rows) < most:
        sql = "DELETE FROM address_spend WHERE day IN (SELECT day FROM spend) AND address = ?"
        db.query(sql, (address,))
    return len(rows)


def _start_afresh(tx: Transaction, address: str) -> None:
    _delete_work(tx, address)  # A commit that was in line behind the first may have added some.
    tx.end_erasure(address)
    tx.db.query("UPDATE erasures SET is_emptied = 1 WHERE address = ?", (address,))
    arrivals = tx.db.query("DELETE FROM arrivals WHERE address = ? RETURNING n, body", (address,))
    for _, body in sorted(arrivals):
        write = from_json(body, Write)
        tx.known_ids.pop(write.id, None)
        Accept(write).apply(tx)
    tx.signals.add(f"{REPLY_SIGNAL} {address}")


def emptied(db: Database, limit: int) -> dict[str, float]:
    """The addresses whose rows are gone, each with the date of its erasure."""
    sql = "SELECT address, at FROM erasures WHERE is_emptied = 1 ORDER BY at LIMIT ?"
    return dict(db.query(sql, (limit,)))


@attrs.frozen
class EndErasure(Operation[None]):
    """Forget the names of emptied addresses, and what a turn has recorded of them as it ended."""

    dates: Mapping[str, float]  # An address that has been erased again since then is left alone.
    breaker_facts: Sequence[str]  # These list the addresses at which a model has failed.
    sweep: str  # This names the sweep that is then owed.

    def locks(self, db: Database) -> list[str]:
        return [*self.dates, *map(lock_of, self.breaker_facts)]

    def apply(self, tx: Transaction) -> None:
        db = tx.db
        tx.insert_model_calls()
        for address, at in self.dates.items():
            if not (tx.has_touched(address) or find_address(db, address)):
                _delete_model_calls(db, address, _ROWS_AT_ONCE)
            sql = "DELETE FROM erasures WHERE address = ? AND at = ? AND is_emptied = 1"
            db.query(sql, (address, at))
            if not db.query("SELECT 1 FROM erasures WHERE address = ?", (address,)):
                erased.owe_sweep(db, address, self.sweep)  # Before its rows are gone it is no use.
        for name in self.breaker_facts:
            state = json.loads(fact(db, name) or "{}")
            if any(each in self.dates for each in state.get("addresses", ())):
                state["addresses"] = [it for it in state["addresses"] if it not in self.dates]
                set_fact(db, name, json.dumps(state).decode())


def owed_sweeps(db: Database) -> list[str]:
    sql = "SELECT DISTINCT sweep FROM erased_addresses WHERE sweep IS NOT NULL"
    return [sweep for (sweep,) in db.query(sql)]


@attrs.frozen
class NoteSwept(Operation[None]):
    """Record that a sweep which was owed has run."""

    sweep: str

    def apply(self, tx: Transaction) -> None:
        tx.db.query("UPDATE erased_addresses SET sweep = NULL WHERE sweep = ?", (self.sweep,))


def is_finished(db: Database, addresses: Sequence[str]) -> bool:
    sql = "SELECT 1 FROM erased_addresses WHERE hash = ? AND sweep IS NOT NULL"
    return not (
        db.query_in("SELECT 1 FROM erasures WHERE address IN ?", addresses)
        or any(db.query(sql, (hash_of(address),)) for address in addresses)
    )
