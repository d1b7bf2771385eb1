"""Unrouted webhook deliveries. Their table is apart from every history, so no model can see them.

Taking a delivery out and accepting its write are one commit, under the lock of its webhook. So it
is delivered once, however many people or hosts ask for that.

Its page and its alerts quote a delivery, and name only its id. So the table `redeliveries` says
which address each has reached, and an erasure of that address takes those quotations away too.
"""

from typing import Literal

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.deliveries import StoredRequest, Unrouted, as_key
from tarry.messages.pages import Page
from tarry.messages.writes import Receipt, Write
from tarry.store import erased, pages
from tarry.store.admission import Accept
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction

PER_WEBHOOK = 10_000  # One webhook keeps at most this many deliveries.


def _lock_of(webhook: str) -> str:
    """The name of a webhook's lock. It starts with a space, as no address does."""
    return f" unrouted {webhook}"


def listed(db: Database, webhook: str | None = None) -> list[Unrouted]:
    """The unrouted deliveries of one webhook, or of all, oldest first."""
    where, values = ("", ()) if webhook is None else ("WHERE webhook = ?", (webhook,))
    rows = db.query(f"SELECT summary FROM unrouted {where} ORDER BY n", values)
    return [from_json(summary, Unrouted) for (summary,) in rows]


def find(db: Database, id: str) -> Unrouted | None:
    rows = db.query("SELECT summary FROM unrouted WHERE id = ?", (id,))
    return from_json(rows[0][0], Unrouted) if rows else None


def find_by_delivery_id(db: Database, delivery_id: str) -> list[Unrouted]:
    """The deliveries that have this id from their sender or from the host, oldest first."""
    sql = "SELECT summary FROM unrouted WHERE delivery_id = ? OR id = ? ORDER BY n"
    rows = db.query(sql, (as_key(delivery_id),) * 2)
    return [from_json(summary, Unrouted) for (summary,) in rows]


def request_of(db: Database, id: str) -> StoredRequest | None:
    rows = db.query("SELECT request FROM unrouted WHERE id = ?", (id,))
    return from_json(rows[0][0], StoredRequest) if rows else None


@attrs.frozen
class Keep(Operation[Literal["kept", "duplicate", "full"]]):
    """Store a delivery. One webhook's deliveries may take as many bytes as one address's queue."""

    delivery: Unrouted
    request: str  # The delivery's `StoredRequest`, as JSON.
    delivery_id: str | None = None  # The sender's id for it, if there is one.
    page: Page | None = None

    def locks(self, db: Database) -> tuple[str, ...]:
        return (_lock_of(self.delivery.webhook), *([self.page.address] if self.page else []))

    def apply(self, tx: Transaction) -> Literal["kept", "duplicate", "full"]:
        delivery, size = self.delivery, len(self.request)
        if find(tx.db, delivery.id):
            return "duplicate"
        sql = "SELECT count(*), sum(size) FROM unrouted WHERE webhook = ?"
        count, taken = tx.db.query(sql, (delivery.webhook,))[0]
        if count >= PER_WEBHOOK or (taken or 0) + size > tx.batch.cap_bytes:
            return "full"
        summary, sender_id = (
            to_json(delivery).decode(),
            self.delivery_id and as_key(self.delivery_id),
        )
        page_name = self.page.name if self.page else None
        tx.db.insert(
            "unrouted (id, webhook, size, summary, request, delivery_id, page)",
            [(delivery.id, delivery.webhook, size, summary, self.request, sender_id, page_name)],
        )
        if self.page:
            pages.watch(tx, self.page)
        return "kept"


@attrs.frozen
class Release(Operation[Receipt | Literal["removed", "missing"]]):
    """Remove a delivery and, unless it was gone already, accept `write`."""

    delivery: Unrouted
    write: Write | None = None

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.write.address,) if self.write else ()

    def locks(self, db: Database) -> tuple[str]:
        return (_lock_of(self.delivery.webhook),)

    def apply(self, tx: Transaction) -> Receipt | Literal["removed", "missing"]:
        id = self.delivery.id
        if not (deleted := tx.db.query("DELETE FROM unrouted WHERE id = ? RETURNING page", (id,))):
            return "missing"
        if self.write is None:
            return "removed"
        receipt = Accept(self.write).apply(tx)
        if self.write.is_urgent and not receipt.duplicate:
            pages.start_over(tx, Page.of(self.write))
        address, [(page,)] = self.write.address, deleted
        if address in tx.erasures and receipt.state == "retracted":  # Its write has been erased.
            _erase_quotations(tx, id, page)
            erased.owe_sweep(tx.db, address, sweep=id)
        else:
            sql = "INSERT INTO redeliveries VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            tx.db.query(sql, (address, id, page))
        return receipt


def erase_redelivered(tx: Transaction, address: str, most: int) -> int:
    """Erase what quotes up to `most` of an address's redeliveries. Gives how many there were."""
    sql = "SELECT id, page FROM redeliveries WHERE address = ? LIMIT ?"
    rows = tx.db.query(sql, (address, most))
    for id, page in rows:
        tx.db.query("DELETE FROM redeliveries WHERE address = ? AND id = ?", (address, id))
        _erase_quotations(tx, id, page)
    return len(rows)


def _erase_quotations(tx: Transaction, id: str, page: str | None) -> None:
    """Delete a delivery's page, and have each host clean its folder of the id as of an address."""
    if page:
        tx.db.query("DELETE FROM pages WHERE name = ?", (page,))
    tx.db.query("INSERT INTO erasures VALUES (?, ?, 1) ON CONFLICT DO NOTHING", (id, tx.now))
    tx.signals.add(f"{erased.SIGNAL} {id}")
