"""Recognizing a write that has come before, by its id or by the state that it reports."""

import hashlib

import attrs

from tarry.messages import json
from tarry.messages.codec import from_json, to_json
from tarry.messages.writes import Coalesced, LatestState, Receipt, Write
from tarry.store import erased, queue, reads
from tarry.store.address import Address
from tarry.store.database import Database
from tarry.store.facts import fact, set_fact
from tarry.store.schema import Place
from tarry.store.transaction import Transaction


@attrs.frozen
class _ReportedState:
    """The latest state that an address has had under one key."""

    digest: str
    write_id: str | None  # This is None once the address has been erased.
    at: float


def by_id(tx: Transaction, address: Address, write: Write) -> Receipt | None:
    """The receipt of the write that has this id already, with the answer that it first got."""
    holders = tx.known_ids.get(write.id)
    if holders is not None and write.address not in holders:
        return None
    receipt = _receipt_of(tx, address, write.id)
    # A notice's stored content may be its render, so it cannot be compared.
    is_rendered = write.keyed and write.keyed.notice
    if receipt and not is_rendered and reads.content_differs(tx.db, write):
        return attrs.evolve(receipt, content_differs=True)
    return receipt


def by_state(tx: Transaction, address: Address, write: Write, state: LatestState) -> Receipt | None:
    """The receipt of the latest write under the state's key, if this one says the same."""
    body = fact(tx.db, _fact_name(write, state))
    latest = from_json(body, _ReportedState) if body else None
    if not latest or latest.digest != state.digest:
        return None
    if abs(write.at - latest.at) >= state.window_seconds:
        return None
    if latest.write_id is None:
        erased.note_ids(tx.db, [erased.hash_of(write.address, write.id)])
        return receipt_of_erased(write)
    receipt = _receipt_of(tx, address, latest.write_id)
    # The sender of a retracted write was told that it was not kept.
    if receipt is None or receipt.state == "retracted":
        return None
    # The repeat keeps its own id too. If the recovery file were imported a second time, it would
    # otherwise be judged against a later state.
    queue.add_row(tx, attrs.evolve(write, wake=None), Place.REPLACED)
    return receipt


def note_state(tx: Transaction, write: Write, state: LatestState) -> None:
    latest = _ReportedState(state.digest, write.id, write.at)
    name = _fact_name(write, state)
    set_fact(tx.db, name, to_json(latest).decode())
    sql = "INSERT INTO state_facts VALUES (?, ?) ON CONFLICT DO NOTHING"
    tx.db.query(sql, (name, write.address))


def erase_states(db: Database, address: str, most: int) -> int:
    """Keep only the digests of up to `most` of the address's states. Gives how many there were."""
    names = db.query("SELECT name FROM state_facts WHERE address = ? LIMIT ?", (address, most))
    for (name,) in names:
        if body := fact(db, name):
            state = attrs.evolve(from_json(body, _ReportedState), write_id=None)
            set_fact(db, name, to_json(state).decode())
    db.execute_many("DELETE FROM state_facts WHERE name = ?", names)
    return len(names)


def receipt_of_erased(write: Write) -> Receipt:
    return Receipt(write.id, write.address, "retracted", durable=True, duplicate=True)


def _fact_name(write: Write, state: LatestState) -> str:
    """The name of the fact that holds the latest state. The address's lock guards that fact."""
    return f"state {hashlib.sha256(json.dumps([write.address, state.key])).hexdigest()[:32]}"


def _receipt_of(tx: Transaction, address: Address, write_id: str) -> Receipt | None:
    stored = queue.find(tx, address.name, write_id)
    if stored is None:
        return None
    state = queue.state_of(stored.place, stored.seq, address.read_mark)
    answer = from_json(stored.outcome, Coalesced) if stored.outcome else None
    return Receipt(write_id, address.name, state, durable=True, duplicate=True, coalesce=answer)
