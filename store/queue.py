"""The three things that happen to a write's row: it is placed, it lands, or it is removed."""

import attrs

from tarry.messages.writes import Write, WriteState
from tarry.store import alarms
from tarry.store.address import Address
from tarry.store.database import Row
from tarry.store.schema import Place
from tarry.store.transaction import Transaction

FLUSH_WRITES = 1_000
_SMALL_BYTES = 8_192  # Larger bodies are fetched only once they are known to land.


def state_of(place: int, seq: int | None, read_mark: int) -> WriteState:
    if seq is not None:
        return "read" if seq <= read_mark else "landed"
    if place == Place.REPLACED:
        return "replaced"
    return "retracted" if place == Place.RETRACTED else "queued"


def add_row(
    tx: Transaction, write: Write, place: Place, seq: int | None, outcome: str | None
) -> None:
    group = write.wake.group if write.wake else None
    tx.add_entry(
        (
            write.address,
            write.id,
            int(place),
            seq,
            write.at,
            0.0,
            write.size,
            0,
            group,
            write.lane,
            outcome,
            write.body,
        )
    )


def is_idle(tx: Transaction, address: Address) -> bool:
    return tx.serving and address.agenda.turn is None


def _take_next_seq(address: Address, wake_group: str | None, lane: str | None) -> int | None:
    """Give a write its place in the history, or None if it has to wait. Every write lands here.

    A turn's reply goes to one lane. So once a waking write has landed, one that wakes in another
    lane waits until a turn has answered the first.
    """
    if wake_group is not None:
        agenda = address.agenda
        if agenda.turn:
            if lane != agenda.turn.lane:
                return None
        elif lane != agenda.lane and alarms.has_landed_cause(agenda.alarms):
            return None
        agenda.lane = lane
        alarms.land_cause(agenda.alarms, wake_group)
    address.head += 1
    return address.head


def place(tx: Transaction, address: Address, write: Write, outcome: str | None) -> WriteState:
    """Queue a write whose wake is counted, or land it now if nothing else would.

    Once a turn is due, writes queue, so that the turn takes them in bounded batches.
    """
    pending = address.agenda.alarms
    is_turn_due = pending and alarms.is_due(pending, tx.now)
    if not address.queued and not is_turn_due and is_idle(tx, address):
        if seq := _take_next_seq(address, write.wake.group if write.wake else None, write.lane):
            add_row(tx, write, Place.HISTORY, seq, outcome)
            return "landed"
        address.agenda.blocked = True
    address.enqueue(write.size, write.at)
    add_row(tx, write, Place.QUEUE, None, outcome)
    return "queued"


def land(tx: Transaction, address: Address, budget_bytes: float) -> list[Row]:
    """Land one batch from the front of the queue: as much as fits the budget, or else one write.

    It stops before a write that wakes in another lane. Returns the rows, in the form that
    `reads.entry_from_row` takes.
    """
    address.agenda.blocked = False
    if not address.queued:
        return []
    queue = tx.entries(
        "SELECT n, size, lane, at, id, wake, outcome, CASE WHEN size < ? THEN body END "
        "FROM entries WHERE address = ? AND place = 0 ORDER BY n LIMIT ?",
        (_SMALL_BYTES, address.name, FLUSH_WRITES + 1),
    )
    landed: list[Row] = []
    updates: list[Row] = []
    for n, size, lane, at, write_id, group, outcome, body in queue:
        budget_bytes -= size
        address.since = at
        if (landed and budget_bytes < 0) or len(landed) == FLUSH_WRITES:
            break
        seq = _take_next_seq(address, group, lane)
        if seq is None:
            address.agenda.blocked = True
            break
        address.dequeue(size)
        late = float(max(0, int(tx.now - at)))
        body = body or tx.db.query("SELECT body FROM entries WHERE n = ?", (n,))[0][0]
        landed.append((seq, at, body, write_id, group, outcome, late))
        updates.append((seq, late, n))
    tx.db.execute_many("UPDATE entries SET place = 1, seq = ?, late = ? WHERE n = ?", updates)
    return landed


def has_waking_write(tx: Transaction, address: Address, lane: str | None) -> bool:
    """Whether one of the newest queued writes wakes in this lane."""
    newest = "SELECT wake, lane FROM entries WHERE address = ? AND place = 0 ORDER BY n DESC"
    rows = tx.entries(f"{newest} LIMIT {FLUSH_WRITES}", (address.name,)) if address.queued else []
    return any(wake is not None and its_lane == lane for wake, its_lane in rows)


@attrs.frozen
class Stored:
    """Where a write's row stands now."""

    n: int
    place: int
    seq: int | None
    size: int
    wake: str | None
    outcome: str | None
    lane: str | None

    def is_unread(self, read_mark: int) -> bool:
        return state_of(self.place, self.seq, read_mark) in ("queued", "landed")


def find(tx: Transaction, address: str, write_id: str) -> Stored | None:
    rows = tx.entries(
        "SELECT n, place, seq, size, wake, outcome, lane FROM entries WHERE id = ? AND address = ?",
        (write_id, address),
    )
    return Stored(*rows[0]) if rows else None


def remove(tx: Transaction, address: Address, stored: Stored, to: Place) -> None:
    """Take an unread write out of the queue or the history. Its row stays, to keep its id."""
    if not stored.is_unread(address.read_mark):
        raise RuntimeError(f"Entry {stored.n} of {address.name} is read or gone, and must stay so")
    if stored.place == Place.QUEUE:
        address.dequeue(stored.size)
    elif stored.place == Place.UNRENDERED:
        address.agenda.unrendered -= 1
    else:
        address.gaps += 1
    address.agenda.blocked = False  # This may have been the write in the way. A flush finds out.
    if stored.wake is not None:
        alarms.drop_cause(address.agenda.alarms, stored.wake, landed=stored.seq is not None)
    tx.db.query("UPDATE entries SET place = ?, seq = NULL WHERE n = ?", (int(to), stored.n))
