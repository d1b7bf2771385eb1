"""The three things that happen to a write's row: it is placed, it lands, or it is removed."""

from functools import lru_cache

import attrs

from tarry.messages import json
from tarry.messages.writes import Write, WriteState
from tarry.store import alarms
from tarry.store.address import Address
from tarry.store.database import Row
from tarry.store.schema import Place
from tarry.store.transaction import NewEntry, Transaction

# With an address, this says that a turn has ended there, or that a write will get no reply.
REPLY_SIGNAL = "reply"
LANDING_WRITES = 1_000  # At most this many writes land in one batch.
_SMALL_BYTES = 8_192  # Larger bodies are fetched only once they are known to land.


def state_of(place: int, seq: int | None, read_mark: int) -> WriteState:
    if seq is not None:
        return "read" if seq <= read_mark else "landed"
    if place == Place.REPLACED:
        return "replaced"
    return "retracted" if place == Place.RETRACTED else "queued"


@lru_cache(maxsize=256)
def _encode(origins: tuple[str, ...]) -> str | None:
    return json.dumps(origins).decode() if origins else None


def add_row(
    tx: Transaction, write: Write, place: Place, seq: int | None = None, outcome: str | None = None
) -> None:
    """Add a write to `entries`. `outcome` is its `Coalesced` as JSON, if it has a key."""
    if place == Place.QUEUE:
        tx.newly_queued.setdefault(write.address, []).append(len(tx.new_entries))
    elif place in (Place.REPLACED, Place.RETRACTED):
        tx.signals.add(f"{REPLY_SIGNAL} {write.address}")
    tx.new_entries.append(
        NewEntry(
            write.address,
            int(place),
            seq,
            write.at,
            write.size,
            write.body,
            id=write.id,
            wake=write.wake.group if write.wake else None,
            channel_key=write.channel_key,
            outcome=outcome,
            origins=_encode(write.find_origins()) if place == Place.QUEUE else None,
        )
    )


def is_idle(tx: Transaction, address: Address) -> bool:
    """Whether writes may land now: the host is serving, and the address has no open turn."""
    return tx.serving and address.pending.turn is None


def _take_next_seq(
    tx: Transaction, address: Address, wake_group: str | None, channel_key: str | None
) -> int | None:
    """Give a write its place in the history, or None if it has to wait. Every write lands here.

    A turn's reply goes to one channel. So once a waking write has landed, a waking write from
    another channel waits until a turn has answered the first. A typed ask has a key of its own,
    so it gets a turn to itself.
    """
    if wake_group is not None:
        pending = address.pending
        if pending.turn:
            if channel_key != pending.turn.channel_key:
                return None
        elif channel_key != pending.channel_key and alarms.has_landed_cause(pending.alarms):
            return None
        pending.channel_key = channel_key
        alarms.land_cause(tx.alarms_for(address, wake_group), wake_group)
    address.head += 1
    return address.head


def place(tx: Transaction, address: Address, write: Write, outcome: str | None) -> WriteState:
    """Queue a write, or land it at once if the address is idle and has nothing queued.

    The caller has added the write to its alarm. Once a turn is due, writes are queued, so that the
    turn takes them in bounded batches.
    """
    is_turn_due = address.pending.alarms and alarms.is_due(address.pending.alarms, tx.now)
    if not address.queued and not is_turn_due and is_idle(tx, address):
        wake_group = write.wake.group if write.wake else None
        if seq := _take_next_seq(tx, address, wake_group, write.channel_key):
            add_row(tx, write, Place.HISTORY, seq, outcome)
            if write.origins != ():
                address.note_origins(write.find_origins())
            return "landed"
        address.pending.blocked = True
    address.enqueue(write.size, write.at)
    add_row(tx, write, Place.QUEUE, outcome=outcome)
    return "queued"


def land(
    tx: Transaction, address: Address, budget_bytes: float, most_returned_bytes: float
) -> list[Row]:
    """Land one batch from the front of the queue: as much as fits the budget, or else one write.

    The batch ends before a waking write from another channel. Returns the rows, in the form that
    `reads.entry_from_row` takes, unless together they are larger than `most_returned_bytes`.
    """
    address.pending.blocked = False
    if not address.queued:
        return []
    # A write that wakes an idle address lands in its own commit, before its row is inserted.
    is_new = len(tx.newly_queued.get(address.name, ())) == address.queued
    queue = _new_queue(tx, address) if is_new else _stored_queue(tx, address)
    landed: list[Row] = []
    updates: list[Row] = []
    for n, size, channel_key, at, write_id, group, outcome, origins, body in queue:
        budget_bytes -= size
        address.since = at
        if (landed and budget_bytes < 0) or len(landed) == LANDING_WRITES:
            break
        seq = _take_next_seq(tx, address, group, channel_key)
        if seq is None:
            address.pending.blocked = True
            break
        address.dequeue(size)
        if origins:
            address.note_origins(json.loads(origins))
        late = float(max(0, int(tx.now - at)))
        most_returned_bytes -= size
        if not body and most_returned_bytes >= 0:
            [(body,)] = tx.db.query("SELECT body FROM entries WHERE n = ?", (n,))
        landed.append((seq, at, body, write_id, group, outcome, late))
        updates.append((seq, late, n))
    if is_new:
        for seq, late, index in updates:
            tx.new_entries[index] = tx.new_entries[index]._replace(place=1, seq=seq, late=late)
        del tx.newly_queued[address.name][: len(updates)]
    else:
        tx.db.execute_many("UPDATE entries SET place = 1, seq = ?, late = ? WHERE n = ?", updates)
    return landed if most_returned_bytes >= 0 else []


def _stored_queue(tx: Transaction, address: Address) -> list[Row]:
    return tx.entries(
        "SELECT n, size, channel_key, at, id, wake, outcome, origins, "
        "CASE WHEN size < ? THEN body END "
        "FROM entries WHERE address = ? AND place = 0 ORDER BY n LIMIT ?",
        (_SMALL_BYTES, address.name, LANDING_WRITES + 1),
    )


def _new_queue(tx: Transaction, address: Address) -> list[Row]:
    """The same columns for rows that are not inserted yet, with their index in place of `n`."""
    rows = [(index, tx.new_entries[index]) for index in tx.newly_queued[address.name]]
    return [
        (index, it.size, it.channel_key, it.at, it.id, it.wake, it.outcome, it.origins, it.body)
        for index, it in rows
    ]


def has_waking_write(tx: Transaction, address: Address, channel_key: str | None) -> bool:
    """Whether one of the newest queued writes is a waking write from this channel."""
    newest = "SELECT wake, channel_key FROM entries WHERE address = ? AND place = 0 ORDER BY n DESC"
    rows = tx.entries(f"{newest} LIMIT {LANDING_WRITES}", (address.name,)) if address.queued else []
    return any(wake is not None and its_key == channel_key for wake, its_key in rows)


@attrs.frozen
class Stored:
    """Where a write's row in `entries` stands now. The fields are its columns."""

    n: int  # The row's number, which rises in the order of acceptance.
    place: int
    seq: int | None
    size: int
    wake: str | None  # The write's wake group, or None if it asks for no turn.
    outcome: str | None  # The write's `Coalesced` as JSON, if it has a key.
    channel_key: str | None

    def is_unread(self, read_mark: int) -> bool:
        return state_of(self.place, self.seq, read_mark) in ("queued", "landed")


def find(tx: Transaction, address: str, write_id: str) -> Stored | None:
    rows = tx.entries(
        "SELECT n, place, seq, size, wake, outcome, channel_key FROM entries "
        "WHERE id = ? AND address = ?",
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
        address.pending.unrendered -= 1
    # The removed write may be the one that blocked the queue. The next landing finds out.
    address.pending.blocked = False
    if stored.wake is not None:
        alarms.drop_cause(
            tx.alarms_for(address, stored.wake), stored.wake, landed=stored.seq is not None
        )
    move_row(tx, address, stored, to)


def move_row(tx: Transaction, address: Address, stored: Stored, to: Place) -> None:
    """Mark a write's row as removed, and count the gap if that leaves one in the history."""
    if stored.place not in (Place.QUEUE, Place.UNRENDERED):
        address.gaps += 1
    tx.signals.add(f"{REPLY_SIGNAL} {address.name}")
    tx.db.query("UPDATE entries SET place = ?, seq = NULL WHERE n = ?", (int(to), stored.n))
