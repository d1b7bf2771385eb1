"""Subjects in the store: loading and saving them, and the two commits around a render."""

from collections.abc import Iterator

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.history import Block, Message
from tarry.messages.writes import Keyed, WakeTiming, Write
from tarry.store import coalescing, queue
from tarry.store.address import Address
from tarry.store.coalescing import NoticeBatch, Subject
from tarry.store.database import Database
from tarry.store.facts import fact, set_fact
from tarry.store.operation import AddressOperation, Operation
from tarry.store.schema import Place
from tarry.store.transaction import Transaction


def load(tx: Transaction, address: str, name: str) -> Subject | None:
    """Load a subject, or None if the address does not track it.

    A turn that reads a write does not update the write's subject. So this looks up whether the
    occupant has been read since the subject was saved.
    """
    sql = "SELECT state FROM subjects WHERE name = ? AND address = ?"
    rows = tx.db.query(sql, (name, address))
    if not rows:
        return None
    subject = from_json(rows[0][0], Subject)
    if occupant := subject.occupant:
        stored = queue.find(tx, address, occupant.id)
        unread = stored and stored.is_unread(tx.read_mark(address))
        if not unread or (occupant.rendered and _read_by_anyone(tx, name, occupant.id)):
            return coalescing.after_reading(subject)
    return subject


@attrs.define
class _SubjectCount:
    """How many subjects one source has at one address.

    It is stored only if the source has a cap.
    """

    count: int = 0
    swept_at: int = -1  # The read mark when the last sweep ran.


def begin(tx: Transaction, address: Address, keyed: Keyed) -> Subject:
    """Start a subject that the store does not have.

    If its source is at its cap, it is untracked.
    """
    if keyed.most_subjects is None:
        return coalescing.new_subject(keyed, tx.now)
    # A subject's name is a JSON list, and the first item names its source.
    prefix = keyed.subject.partition('",')[0] + '",'
    name = f"subjects {prefix} {address.name}"
    tally = from_json(fact(tx.db, name) or "{}", _SubjectCount)
    full = tally.count >= keyed.most_subjects
    if tally.swept_at < 0 or (full and tally.swept_at < address.read_mark):
        tally = _SubjectCount(_sweep(tx, address, prefix), address.read_mark)
    is_under_cap = tally.count < keyed.most_subjects
    tally.count += is_under_cap
    set_fact(tx.db, name, to_json(tally).decode())
    return (
        coalescing.new_subject(keyed, tx.now) if is_under_cap else Subject("unknown", tracked=False)
    )


def _sweep(tx: Transaction, address: Address, prefix: str) -> int:
    """Forget a source's subjects that have no unread work. Returns how many are left."""
    sql = "SELECT name FROM subjects WHERE address = ? AND substr(name, 1, ?) = ?"
    names = [name for (name,) in tx.db.query(sql, (address.name, len(prefix), prefix))]
    idle = [
        (name, address.name)
        for name in names
        if (each := load(tx, address.name, name))
        and not (each.occupant or each.pending or each.rendering)
    ]
    tx.db.execute_many("DELETE FROM subjects WHERE name = ? AND address = ?", idle)
    return len(names) - len(idle)


def save(tx: Transaction, address: Address, name: str, subject: Subject) -> None:
    if not subject.tracked:
        return
    batched = bool(subject.pending or subject.rendering)
    tx.db.query(
        "INSERT INTO subjects VALUES (?, ?, ?, ?) ON CONFLICT (name, address) "
        "DO UPDATE SET batched = excluded.batched, state = excluded.state",
        (name, address.name, int(batched), to_json(subject).decode()),
    )


def audience(db: Database, name: str) -> list[str]:
    """The addresses that track a subject."""
    return [row[0] for row in db.query("SELECT address FROM subjects WHERE name = ?", (name,))]


def _recipients(tx: Transaction, name: str) -> Iterator[Address]:
    """The subject's audience, without any address that joined after this commit took its locks."""
    return map(tx.address, filter(tx.has_lock, audience(tx.db, name)))


def _read_by_anyone(tx: Transaction, name: str, write_id: str) -> bool:
    """Whether any address has read a rendered write.

    Later renders build on one that has been read, so every recipient must then keep it.
    """
    return any(
        (stored := queue.find(tx, address, write_id))
        and stored.seq is not None
        and stored.seq <= tx.read_mark(address)
        for address in audience(tx.db, name)
    )


def batched(db: Database, address: str) -> list[str]:
    """The subjects of an address that have notices to render."""
    sql = "SELECT name FROM subjects WHERE address = ? AND batched = 1 ORDER BY name"
    return [name for (name,) in db.query(sql, (address,))]


def has_waking_notice(tx: Transaction, address: Address, channel_key: str | None) -> bool:
    """Whether a waking notice from this channel waits to be rendered."""
    for name in batched(tx.db, address.name) if address.pending.unrendered else ():
        subject = load(tx, address.name, name)
        batch = subject and (subject.pending or subject.rendering)
        stored = batch and queue.find(tx, address.name, batch.id)
        if stored and stored.wake is not None and stored.channel_key == channel_key:
            return True
    return False


@attrs.frozen
class Frozen:
    """A batch of notices that takes no more of them, and is ready to be rendered."""

    subject: str
    batch: NoticeBatch
    # This is false if an earlier render, still running or interrupted, froze the batch.
    fresh: bool


@attrs.frozen
class Freeze(AddressOperation[list[Frozen]]):
    """Close the address's batches to new notices, for every recipient of each."""

    def locks(self, db: Database) -> list[str]:
        return [each for name in batched(db, self.address) for each in audience(db, name)]

    def apply(self, tx: Transaction) -> list[Frozen]:
        address = tx.address(self.address)
        frozen = []
        for name in batched(tx.db, self.address):
            own = load(tx, address.name, name)
            assert own
            if own.rendering:
                frozen.append(Frozen(name, own.rendering, fresh=False))
            elif own.pending:
                frozen.append(Frozen(name, own.pending, fresh=True))
                for recipient in _recipients(tx, name):
                    theirs = load(tx, recipient.name, name)
                    if theirs and not theirs.rendering and theirs.pending == own.pending:
                        save(tx, recipient, name, coalescing.freeze(theirs))
        return frozen


@attrs.frozen
class Materialize(Operation[None]):
    """Turn a frozen batch into a plain write for each recipient, unless it was cancelled."""

    subject: str
    batch_id: str
    # None selects the fallback content. An empty tuple drops the batch.
    content: tuple[Block, ...] | None

    def locks(self, db: Database) -> list[str]:
        return audience(db, self.subject)

    def apply(self, tx: Transaction) -> None:
        for address in _recipients(tx, self.subject):
            subject = load(tx, address.name, self.subject)
            if subject and subject.rendering and subject.rendering.id == self.batch_id:
                empty = not self._store_content(tx, address)
                save(tx, address, self.subject, coalescing.complete(subject, empty=empty))

    def _store_content(self, tx: Transaction, address: Address) -> bool:
        """Give the batch's write its content.

        Returns False if there is none, and the write is gone.
        """
        stored = queue.find(tx, address.name, self.batch_id)
        assert stored
        sql = "SELECT at, body FROM entries WHERE n = ?"
        [(at, fallback)] = tx.db.query(sql, (stored.n,))
        message = from_json(fallback, Message)
        if self.content is not None:
            message = attrs.evolve(message, content=self.content)
        if not message.content:
            queue.remove(tx, address, stored, Place.RETRACTED)
            return False
        # The write keeps its id and its alarm, and moves to the end of the queue.
        tx.db.query("DELETE FROM entries WHERE n = ?", (stored.n,))
        address.pending.unrendered -= 1
        wake = None if stored.wake is None else WakeTiming(stored.wake)
        write = Write.of(address.name, self.batch_id, at, message, wake)
        queue.place(tx, address, write, stored.outcome)
        return True
