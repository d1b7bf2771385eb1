"""The outbox. Each destination is a *line*, whose rows leave one at a time and in order.

The row at the front is `sending`, and belongs to one host. A delivered row is deleted. One that
cannot be delivered becomes `failed`, and stands aside until it is sent again.
"""

import attrs
import orjson

from tarry.messages.codec import from_json, to_json
from tarry.messages.work import DeliveryState, Outgoing
from tarry.messages.writes import agent_of
from tarry.store import leases
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction

SIGNAL = "outbox"

# Steps from line to line along the index, so a long backlog costs no more than a short one.
_LINES = """
WITH RECURSIVE lines (line) AS (
    SELECT min(line) FROM outbox WHERE state = 'waiting'
    UNION ALL
    SELECT (SELECT min(line) FROM outbox WHERE state = 'waiting' AND line > lines.line)
    FROM lines WHERE line IS NOT NULL
)
SELECT line FROM lines WHERE line IS NOT NULL
UNION SELECT line FROM outbox WHERE state = 'sending'
"""
_FRONT = "SELECT n, owner, body FROM outbox WHERE state = ? AND line = ? ORDER BY n LIMIT 1"


def busy_lines(db: Database) -> list[str]:
    return [line for (line,) in db.query(_LINES)]


def undelivered(db: Database, limit: int) -> list[tuple[DeliveryState, Outgoing]]:
    """The failed ones come first."""
    rows = db.query("SELECT state, body FROM outbox ORDER BY state, line, n LIMIT ?", (limit,))
    return [(state, from_json(body, Outgoing)) for state, body in rows]


@attrs.frozen
class Post(Operation[None]):
    """Put text in line. Commit it together with the step that produced it."""

    item: Outgoing

    def apply(self, tx: Transaction) -> None:
        item, channel = self.item, self.item.channel
        line = orjson.dumps([channel.server, channel.id] if channel else agent_of(item.agent))
        tx.db.query(
            "INSERT INTO outbox (id, line, state, body) VALUES (?, ?, 'waiting', ?) "
            "ON CONFLICT (id) DO NOTHING",
            (item.id, line.decode(), to_json(item).decode()),
        )
        tx.signals.add(SIGNAL)


@attrs.frozen
class Claim(Operation[Outgoing | None]):
    """Take the front of a line. None if the line is empty, or another host is sending it."""

    line: str

    def locks(self, db: Database) -> tuple[str, ...]:
        return (f" outbox {self.line}",)

    def apply(self, tx: Transaction) -> Outgoing | None:
        rows = tx.db.query(_FRONT, ("sending", self.line))
        owner = rows[0][1] if rows else tx.host
        if tx.shared and owner != tx.host and leases.is_alive(tx.db, owner):
            return None
        rows = rows or tx.db.query(_FRONT, ("waiting", self.line))
        if not rows:
            return None
        n, _, body = rows[0]
        tx.db.query("UPDATE outbox SET state = 'sending', owner = ? WHERE n = ?", (tx.host, n))
        return from_json(body, Outgoing)


@attrs.frozen
class Report(Operation[None]):
    """What came of an attempt. It counts only while this host has the claim."""

    item: Outgoing
    state: DeliveryState | None  # None once it is delivered.

    def apply(self, tx: Transaction) -> None:
        where, mine = "WHERE id = ? AND owner = ?", (self.item.id, tx.host)
        if self.state is None:
            tx.db.query(f"DELETE FROM outbox {where}", mine)
        else:
            values = self.state, to_json(self.item).decode()
            tx.db.query(f"UPDATE outbox SET state = ?, body = ? {where}", (*values, *mine))


@attrs.frozen
class Resend(Operation[int]):
    """Put one failed row back in line, or all of them. Gives how many."""

    id: str | None

    def apply(self, tx: Transaction) -> int:
        only, values = ("", ()) if self.id is None else ("AND id = ?", (self.id,))
        where = f"WHERE state = 'failed' {only}"
        count: int = tx.db.query(f"SELECT count(*) FROM outbox {where}", values)[0][0]
        tx.db.query(f"UPDATE outbox SET state = 'waiting' {where}", values)
        tx.signals.add(SIGNAL)
        return count


@attrs.frozen
class Discard(Operation[bool]):
    """Drop a row undelivered. False if there is none."""

    id: str

    def apply(self, tx: Transaction) -> bool:
        found = tx.db.query("SELECT 1 FROM outbox WHERE id = ?", (self.id,))
        tx.db.query("DELETE FROM outbox WHERE id = ?", (self.id,))
        return bool(found)
