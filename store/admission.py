"""Accepting a write inside a transaction: the id check, then coalescing, then the queue's cap.

A write that is over the cap gets None in place of a receipt, and the host holds it in memory. Later
writes to its address are then *behind* a held write, and are held too, to keep their order. Only a
replacement or a retraction may overtake held writes.
"""

import math

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.history import Message
from tarry.messages.pages import Page
from tarry.messages.writes import Keyed, Receipt, Write, WriteState
from tarry.store import alarms, audience, coalescing, erased, pages, queue, repeats, subjects
from tarry.store.address import Address
from tarry.store.erased import Erasure
from tarry.store.operation import AddressOperation, Operation
from tarry.store.schema import Place
from tarry.store.transaction import Transaction


def look_up_ids(tx: Transaction, ids: set[str], addresses: set[str]) -> None:
    """Fill `tx.known_ids` in one query, so that a write with a new id needs no query of its own."""
    tx.known_ids.update({write_id: set() for write_id in ids})
    # Ids are unique only within an address, so "1" may be taken in every address there is.
    limit = 4 * len(ids)
    rows = tx.db.query_in(f"SELECT id, address FROM entries WHERE id IN ? LIMIT {limit}", ids)
    for write_id, address in rows:
        tx.known_ids[write_id].add(address)
    if len(rows) == limit:  # Rows may be missing, so each write has to check for itself.
        tx.known_ids.update(dict.fromkeys(ids, addresses))


def admit_batch(tx: Transaction) -> None:
    for index, write in enumerate(tx.batch.writes):
        _admit_or_hold(tx, index, write)


def readmit(tx: Transaction) -> None:
    """Try again the writes that were over the cap, as an operation may have shortened a queue."""
    refused, tx.over_cap = tx.over_cap, {}
    for address in [address for address in refused if address not in tx.overtaken]:
        for index in refused[address]:
            _admit_or_hold(tx, index, tx.batch.writes[index])


def admit_for_landing(tx: Transaction, address: Address, budget_bytes: float) -> None:
    """Let held writes past the cap, as many as the caller is about to land."""
    waiting = [] if address.name in tx.overtaken else tx.over_cap.get(address.name, [])
    while waiting and address.queued < queue.LANDING_WRITES:
        write = tx.batch.writes[waiting[0]]
        if address.queued and address.queued_bytes + write.size > budget_bytes:
            break
        index = waiting.pop(0)
        tx.receipts[index] = _admit(tx, write, cap_bytes=math.inf)


def _admit_or_hold(tx: Transaction, index: int, write: Write) -> None:
    behind_held = write.address in tx.over_cap
    receipt = tx.receipts[index] = _admit(tx, write, tx.batch.cap_bytes, behind_held=behind_held)
    if receipt is None:
        tx.over_cap.setdefault(write.address, []).append(index)
    elif behind_held and write.keyed and not write.keyed.notice and not receipt.duplicate:
        tx.overtaken.add(write.address)
        _displace_held(tx, write, write.keyed)


def _admit(
    tx: Transaction, write: Write, cap_bytes: float, *, behind_held: bool = False
) -> Receipt | None:
    """Accept a write, or recognize it as a repeat. Returns None if it has to be held."""
    address = tx.address(write.address)
    if tx.erasures and (receipt := _admit_after_erasure(tx, address, write)):
        return receipt
    if receipt := repeats.by_id(tx, address, write):
        return receipt
    if write.state and not behind_held:
        receipt = repeats.by_state(tx, address, write, write.state)
    receipt = receipt or _admit_new(tx, address, write, cap_bytes, behind_held)
    if receipt and write.state and not receipt.duplicate:
        repeats.note_state(tx, write, write.state)
    if write.is_urgent and receipt and not receipt.duplicate and receipt.state != "retracted":
        pages.watch(tx, Page.of(write))
    if receipt and write.id in tx.known_ids:
        tx.known_ids[write.id].add(write.address)
    return receipt


def _admit_after_erasure(tx: Transaction, address: Address, write: Write) -> Receipt | None:
    """Answer a repeat of an erased write, and keep a new one aside while the old rows go."""
    erasure = tx.erasures.get(address.name)
    if erasure is None:
        return None
    is_under_way = erasure == Erasure.UNDER_WAY
    if erased.is_erased_id(tx.db, address.name, write.id) or (
        is_under_way and queue.find(tx, address.name, write.id)
    ):
        return repeats.receipt_of_erased(write)
    if is_under_way:
        sql = (
            "INSERT INTO arrivals (address, hash, body) VALUES (?, ?, ?) "
            "ON CONFLICT DO NOTHING RETURNING 1"
        )
        row = address.name, erased.hash_of(address.name, write.id), to_json(write).decode()
        is_new = bool(tx.db.query(sql, row))
        return Receipt(write.id, address.name, "queued", durable=True, duplicate=not is_new)
    is_empty = not (address.head or address.queued or address.pending.unrendered)
    if is_empty and write.keyed and write.keyed.retract:  # What it takes back has been erased.
        erased.note_ids(tx.db, [erased.hash_of(address.name, write.id)])
        return Receipt(write.id, address.name, "retracted", durable=True, duplicate=False)
    return None


def _admit_new(
    tx: Transaction, address: Address, write: Write, cap_bytes: float, behind_held: bool
) -> Receipt | None:
    if write.keyed:
        return _admit_keyed(tx, address, write, write.keyed, cap_bytes, behind_held)
    if behind_held or not _fits(tx, address, write.size, cap_bytes):
        return None
    if write.wake:
        alarms.add_cause(tx.alarms_for(address, write.wake.group), write.wake, tx.now)
    state = _place(tx, address, write, cap_bytes, outcome=None)
    return Receipt(write.id, write.address, state, durable=True, duplicate=False)


def _fits(tx: Transaction, address: Address, size: int, cap_bytes: float) -> bool:
    """Whether the address can take `size` more bytes.

    The cap limits only the queue. An idle address can land its queue, so it takes a write of any
    size.
    """
    if address.queued_bytes + size <= cap_bytes:
        return True
    return (
        queue.is_idle(tx, address)
        and not address.pending.blocked
        and address.queued < queue.LANDING_WRITES
    )


def _place(
    tx: Transaction, address: Address, write: Write, cap_bytes: float, outcome: str | None
) -> WriteState:
    """Queue or land a write. If that overfills an idle address's queue, land the queue."""
    state = queue.place(tx, address, write, outcome)
    if address.queued_bytes > cap_bytes and queue.is_idle(tx, address):
        queue.land(tx, address, budget_bytes=math.inf, most_returned_bytes=0)
        return "queued" if address.queued else "landed"
    return state


def _admit_keyed(
    tx: Transaction,
    address: Address,
    write: Write,
    keyed: Keyed,
    cap_bytes: float,
    behind_held: bool,
) -> Receipt | None:
    """Accept a write that has a coalescing key, and remove the unread writes that it displaces."""
    subject = subjects.load(tx, address.name, keyed.subject)
    if subject is None and (answer := audience.answer_if_left_out(tx, write, keyed)):
        queue.add_row(tx, write, Place.RETRACTED, outcome=to_json(answer).decode())
        return Receipt(
            write.id, write.address, "retracted", durable=True, duplicate=False, coalesce=answer
        )
    subject = subject or subjects.begin(tx, address, keyed)
    decision = coalescing.decide(subject, write.id, keyed)
    displaced = [row for old in decision.displaced if (row := queue.find(tx, address.name, old))]
    freed = sum(row.size for row in displaced if row.place == Place.QUEUE)
    growth = (0 if decision.keeps == "nothing" else write.size) - freed
    # A retraction that removes a write is never held. A replacement may overtake held writes, since
    # the write that it replaces came before them.
    if not keyed.retract:
        fits = growth <= 0 or _fits(tx, address, growth, cap_bytes)
        if not fits or (behind_held and not displaced):
            return None
    elif growth > 0 and not displaced and not _fits(tx, address, growth, cap_bytes):
        return None

    subject = decision.subject
    if keyed.target and keyed.target.message_id:
        subject = attrs.evolve(subject, target=keyed.target)
    elif keyed.target and subject.target:
        message = attrs.evolve(from_json(write.body, Message), channel=subject.target)
        write = attrs.evolve(write, body=to_json(message).decode(), channel_key=subject.target.key)
    subjects.save(tx, address, keyed.subject, subject)

    # The new write joins the alarm before the old one leaves it, so that a replacement does not
    # restart the alarm's longest wait.
    if write.wake and decision.keeps != "nothing":
        alarms.add_cause(tx.alarms_for(address, write.wake.group), write.wake, tx.now)
    for row in displaced:
        queue.remove(tx, address, row, Place.RETRACTED if keyed.retract else Place.REPLACED)
    if not keyed.retract:
        for old in decision.displaced:
            pages.hand_over(tx, address.name, old, write.id)

    outcome = to_json(decision.answer).decode()
    state: WriteState
    if decision.keeps == "content":
        state = _place(tx, address, write, cap_bytes, outcome)
    else:
        place = Place.UNRENDERED if decision.keeps == "notice" else Place.RETRACTED
        address.pending.unrendered += place == Place.UNRENDERED
        queue.add_row(tx, write, place, outcome=outcome)
        state = queue.state_of(place, seq=None, read_mark=0)
    return Receipt(
        write.id, write.address, state, durable=True, duplicate=False, coalesce=decision.answer
    )


def _displace_held(tx: Transaction, write: Write, keyed: Keyed) -> None:
    """Drop the held writes of a subject, now that a newer write of it has overtaken them."""
    address, place = write.address, Place.RETRACTED if keyed.retract else Place.REPLACED
    for index in list(tx.over_cap[address]):
        held = tx.batch.writes[index]
        if held.keyed and held.keyed.subject == keyed.subject:
            tx.over_cap[address].remove(index)
            if not queue.find(tx, address, held.id):
                queue.add_row(tx, held, place)
                tx.known_ids[held.id].add(address)
                if held.is_urgent and not keyed.retract:
                    pages.watch(tx, Page.of(held))
                    pages.hand_over(tx, address, held.id, write.id)
            state = queue.state_of(place, seq=None, read_mark=0)
            tx.receipts[index] = Receipt(held.id, address, state, durable=True, duplicate=False)


@attrs.frozen
class Accept(Operation[Receipt]):
    """Accept a write that the host itself makes, together with whatever else the commit holds."""

    write: Write

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.write.address,)

    def apply(self, tx: Transaction) -> Receipt:
        receipt = _admit(tx, self.write, cap_bytes=math.inf)
        assert receipt
        return receipt


@attrs.frozen
class Withdraw(AddressOperation[None]):
    """Remove a write whose sender was told that it was not kept, if it reached the store."""

    id: str
    # The write's commit also opened a turn, which no agent has been given.
    began_turn: bool = False

    def apply(self, tx: Transaction) -> None:
        address = tx.address(self.address)
        stored = queue.find(tx, self.address, self.id)
        if self.address in tx.erasures:
            write_hash = erased.hash_of(self.address, self.id)
            tx.db.query("DELETE FROM arrivals WHERE hash = ?", (write_hash,))
            if tx.erasures[self.address] == Erasure.UNDER_WAY:
                return
        if not stored or stored.outcome is not None:
            return
        turn = address.pending.turn
        if stored.is_unread(address.read_mark):
            queue.remove(tx, address, stored, Place.RETRACTED)
        elif self.began_turn and stored.seq and turn and turn.owner == tx.host and not turn.steps:
            # The write counts as read, but no model has seen it. Its turn may now have no cause.
            queue.move_row(tx, address, stored, Place.RETRACTED)
            others = "SELECT 1 FROM entries WHERE address = ? AND seq > ? AND wake IS NOT NULL"
            if not tx.entries(others, (self.address, turn.after)):
                address.pending.turn, address.read_mark = None, turn.after
