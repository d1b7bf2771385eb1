"""The record of operators' actions. Rows are only ever added, and lose only an erased name."""

import attrs

from tarry.messages.access import Grant
from tarry.messages.actions import Action
from tarry.messages.codec import from_json, to_json
from tarry.messages.errors import NotFoundError
from tarry.store import erased
from tarry.store.covered import covered_rows
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction


@attrs.frozen
class RecordAction(Operation[None]):
    """Add an action to the record."""

    action: Action

    def apply(self, tx: Transaction) -> None:
        action = self.action
        if action.address and erased.is_gone(tx.db, action.address):
            action = _anonymous(action, action.address)
        tx.db.query(
            "INSERT INTO actions (id, address, body) VALUES (?, ?, ?) ON CONFLICT (id) DO NOTHING",
            (action.id, action.address, to_json(action).decode()),
        )


def _anonymous(action: Action, address: str) -> Action:
    return attrs.evolve(action, address=erased.stand_in_for(address), target=None)


def anonymize(db: Database, address: str, most: int) -> int:
    """Take an erased address's name out of up to `most` actions. Gives how many there were."""
    rows = db.query("SELECT n, body FROM actions WHERE address = ? LIMIT ?", (address, most))
    for n, body in rows:
        action = _anonymous(from_json(body, Action), address)
        sql = "UPDATE actions SET address = ?, body = ? WHERE n = ?"
        db.query(sql, (action.address, to_json(action).decode(), n))
    return len(rows)


def newest(db: Database, grant: Grant, before: str | None, limit: int) -> list[Action]:
    """The actions at the grant's addresses, newest first, from behind the one with that id."""
    end = 1 << 62 if before is None else _number_of(db, grant, before)
    if grant.covers_all:
        rows = db.query(
            "SELECT body FROM actions WHERE n < ? ORDER BY n DESC LIMIT ?", (end, limit)
        )
    else:
        ids = _covered_ids(db, grant, end, limit)
        bodies: dict[str, str] = dict(
            db.query_in("SELECT id, body FROM actions WHERE id IN ?", ids)
        )
        rows = [(bodies[id],) for id in ids]
    return [from_json(body, Action) for (body,) in rows]


def _covered_ids(db: Database, grant: Grant, end: int, limit: int) -> list[str]:
    """A grant with many addresses finds enough among the latest actions, and needs no sort."""
    latest = "SELECT id, address FROM actions WHERE n < ? ORDER BY n DESC LIMIT ?"
    ids = [id for id, it in db.query(latest, (end, 10 * limit)) if it and grant.covers(it)]
    if len(ids) < limit:
        # The "+ 0" keeps the database on the index of addresses.
        select = f"SELECT n, id, address FROM actions WHERE n + 0 < {end:d} AND"
        found = covered_rows(db, grant, select, "n + 0 DESC", limit)
        ids = [id for _, id, _ in sorted(found, reverse=True)]
    return ids[:limit]


def _number_of(db: Database, grant: Grant, id: str) -> int:
    sql = "SELECT n, address FROM actions WHERE id = ?"
    for n, address in db.query(sql, (id,)) if id.isprintable() else ():
        if grant.covers_all or (address and grant.covers(address)):
            return int(n)
    raise NotFoundError(f"No action has the id {id!r}.")
