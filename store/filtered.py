"""The record of the deliveries that a webhook's filter has left out. It keeps no body."""

import attrs

from tarry.messages.codec import iso_time
from tarry.messages.deliveries import FilteredDelivery, as_key
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction

MOST_KEPT = 100_000  # The store remembers at most so many, of all webhooks together.


def find(db: Database, delivery_id: str) -> list[FilteredDelivery]:
    """The filtered deliveries that had this id, oldest first. Each webhook has at most one."""
    sql = "SELECT webhook, id, at FROM filtered WHERE id = ? ORDER BY n"
    rows = db.query(sql, (as_key(delivery_id),))
    return [FilteredDelivery(webhook, id, iso_time(at)) for webhook, id, at in rows]


@attrs.frozen
class NoteFiltered(Operation[None]):
    """Remember a filtered delivery, and forget the oldest if there are too many."""

    webhook: str
    id: str
    at: float

    def locks(self, db: Database) -> tuple[str]:
        return (" filtered",)

    def apply(self, tx: Transaction) -> None:
        tx.db.query(
            "INSERT INTO filtered (id, webhook, at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (self.id, self.webhook, self.at),
        )
        tx.db.query(
            "DELETE FROM filtered WHERE n <= (SELECT max(n) FROM filtered) - ?", (MOST_KEPT,)
        )
