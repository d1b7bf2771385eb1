"""Giving an address that has no history one that was made elsewhere."""

from collections.abc import Sequence

import attrs

from tarry.messages.codec import to_json
from tarry.messages.history import Entry
from tarry.messages.writes import Receipt, Write
from tarry.store.admission import Accept, look_up_ids
from tarry.store.family import SHORT_LIVED_SIGNAL, is_short_lived
from tarry.store.operation import AddressOperation
from tarry.store.schema import Place
from tarry.store.transaction import NewEntry, Transaction


@attrs.frozen
class Seed(AddressOperation[bool]):
    """Store a whole history, and wake nobody. Gives false, and stores nothing, if there is one."""

    rows: Sequence[NewEntry]
    read_mark: int
    origins: frozenset[str]

    @classmethod
    def of(cls, address: str, entries: Sequence[Entry]) -> "Seed":
        """The entries' seqs must count from 1. They are encoded here, and not in the commit."""
        rows = []
        for entry in entries:
            body = to_json(entry.message)
            row = NewEntry(
                address,
                int(Place.HISTORY),
                entry.seq,
                entry.at,
                size=len(body) + len(entry.write_id or ""),
                body=body.decode(),
                id=entry.write_id,
                closes_turn=int(entry.message.ending is not None),
            )
            rows.append(row)
        # The writes that follow the last turn are unread, so the next turn answers them.
        read_mark = max((entry.seq for entry in entries if entry.message.ending), default=0)
        origins = frozenset(origin for entry in entries for origin in entry.message.all_origins)
        return cls(address, rows, read_mark, origins)

    def apply(self, tx: Transaction) -> bool:
        address = tx.address(self.address)
        if address.is_in_use:
            return False
        tx.new_entries += self.rows
        address.head, address.read_mark = len(self.rows), self.read_mark
        address.note_origins(sorted(self.origins))
        return True


@attrs.frozen
class BeginShortLived(AddressOperation[Receipt | None]):
    """Seed an address for one request, and accept that request's write.

    The address posts nothing, and is erased soon after its last use. A retry finds it seeded, and
    gets the receipt of a repeat. Gives None, and stores nothing, if the address has expired or
    something else has used it.
    """

    seed: Seed
    write: Write

    def apply(self, tx: Transaction) -> Receipt | None:
        address = tx.address(self.address)
        if address.is_in_use:
            return Accept(self.write).apply(tx) if is_short_lived(tx.db, self.address) else None
        if self.address in tx.erasures:
            return None
        self.seed.apply(tx)
        address.pending.is_muted = True
        sql = "INSERT INTO short_lived VALUES (?, ?) ON CONFLICT DO NOTHING"
        tx.db.query(sql, (self.address, tx.now))
        tx.signals.add(SHORT_LIVED_SIGNAL)
        look_up_ids(tx, {self.write.id}, {self.address})
        receipt = Accept(self.write).apply(tx)
        del tx.known_ids[self.write.id]  # That look was good for this address alone.
        return receipt
