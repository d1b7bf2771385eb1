"""Facts: small named JSON values that outlast a restart."""

import attrs

from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction


def fact(db: Database, name: str) -> str | None:
    rows = db.query("SELECT body FROM facts WHERE name = ?", (name,))
    return rows[0][0] if rows else None


def lock_of(name: str) -> str:
    """The name of the lock that guards a fact. It starts with a space, as no address does."""
    return f" fact {name}"


def set_fact(db: Database, name: str, body: str | None) -> None:
    """Store JSON, or forget the fact if `body` is None. The caller holds a lock that guards it."""
    if body is None:
        db.query("DELETE FROM facts WHERE name = ?", (name,))
    else:
        sql = "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET body = ?"
        db.query(sql, (name, body, body))


@attrs.frozen
class SetFact(Operation[None]):
    """Store or forget a fact, under the fact's own lock."""

    name: str
    body: str | None

    def locks(self, db: Database) -> tuple[str]:
        return (lock_of(self.name),)

    def apply(self, tx: Transaction) -> None:
        tx.require_lock(lock_of(self.name))
        set_fact(tx.db, self.name, self.body)
