"""The outbox. What one address says to one URL or channel is a *line*, and leaves in order.

The row at the front of a line is `sending`, and belongs to one host. A delivered row is deleted.
One that cannot be delivered becomes `failed`, and stands aside until it is sent again. Whatever
changes a row holds the lock of its line.

A line's name is `DESTINATION/REST`. The destination is an agent's `reply_url` or a server. Both
halves are digests, since an address and a channel id are too long for an index or a signal.
"""

from collections.abc import Sequence
from hashlib import blake2b

import attrs

from tarry.messages import json
from tarry.messages.access import OWNER, Grant
from tarry.messages.codec import from_json, to_json
from tarry.messages.work import DeliveryState, Outgoing
from tarry.messages.writes import agent_of
from tarry.store import leases
from tarry.store.covered import covered_rows
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction

SIGNAL = "outbox"  # A space and the name of a line follow it.

# This query steps from line to line along the index, so a long line costs no more than a short one.
_WAITING_LINES = """
WITH RECURSIVE lines (line) AS (
    SELECT min(line) FROM outbox WHERE state = 'waiting'
    UNION ALL
    SELECT (SELECT min(line) FROM outbox WHERE state = 'waiting' AND line > lines.line)
    FROM lines WHERE line IS NOT NULL
)
SELECT line FROM lines WHERE line IS NOT NULL
"""
_FRONT = (
    "SELECT n, owner, failing_seconds, body FROM outbox WHERE state = ? AND line = ? "
    "ORDER BY n LIMIT 1"
)


def _digest(size_bytes: int, *parts: str) -> str:
    return blake2b(json.dumps(parts), digest_size=size_bytes).hexdigest()


def url_destination(agent: str) -> str:
    return _digest(8, "reply_url", agent)


def server_destination(server: str) -> str:
    return _digest(8, "server", server)


def line_of(item: Outgoing) -> str:
    if channel := item.channel:
        return f"{server_destination(channel.server)}/{_digest(12, item.agent, channel.id)}"
    return f"{url_destination(agent_of(item.agent))}/{_digest(12, item.agent)}"


def destination_of(line: str) -> str:
    return line.partition("/")[0]


def _lock_of(line: str) -> str:
    return f" outbox {line}"  # No address starts with a space.


def _lines_by_id(db: Database, ids: Sequence[str]) -> dict[str, str]:
    return dict(db.query_in("SELECT id, line FROM outbox WHERE id IN ?", ids))


def free_lines(db: Database, host: str, *, shared: bool) -> dict[str, bool]:
    """The lines that have something to send, each with whether its front has been claimed before.

    Lines that another live host is sending are left out.
    """
    sending = db.query("SELECT line, owner FROM outbox WHERE state = 'sending'")
    owners: dict[str, str] = dict(sending)
    others = set(owners.values()) - {host} if shared else set()
    alive = {owner for owner in others if leases.is_alive(db, owner)}
    lines = [*(line for (line,) in db.query(_WAITING_LINES)), *owners]
    return {line: line in owners for line in lines if owners.get(line) not in alive}


def undelivered(
    db: Database, limit: int, grant: Grant = OWNER
) -> list[tuple[DeliveryState, Outgoing]]:
    """The replies in the outbox. Failed ones come first, and within a state the oldest do."""
    if not grant.covers_all:
        select = "SELECT state, n, id, address FROM outbox WHERE"
        # Ordering by an expression keeps the database on the index of addresses.
        rows = sorted(covered_rows(db, grant, select, "state || '', n", limit))[:limit]
        ids = [row[2] for row in rows]
        bodies: dict[str, str] = dict(db.query_in("SELECT id, body FROM outbox WHERE id IN ?", ids))
        return [(state, from_json(bodies[id], Outgoing)) for state, _, id, _ in rows]
    first = "SELECT n FROM outbox ORDER BY state, n LIMIT ?"
    sql = f"SELECT state, body FROM outbox WHERE n IN ({first}) ORDER BY state, n"
    return [(state, from_json(body, Outgoing)) for state, body in db.query(sql, (limit,))]


def backlog(db: Database) -> tuple[int, float]:
    """How many replies wait or are being sent, and the date of the oldest."""
    sql = "SELECT count(*), min(n) FROM outbox WHERE state IN ('waiting', 'sending')"
    [(count, first)] = db.query(sql)
    rows = db.query("SELECT body FROM outbox WHERE n = ?", (first,)) if count else []
    return (count, from_json(rows[0][0], Outgoing).at) if rows else (0, 0.0)


def address_of(db: Database, id: str) -> str | None:
    rows = db.query("SELECT address FROM outbox WHERE id = ?", (id,))
    return rows[0][0] if rows else None


def find(db: Database, id: str) -> Outgoing | None:
    rows = db.query("SELECT body FROM outbox WHERE id = ?", (id,))
    return from_json(rows[0][0], Outgoing) if rows else None


def failed_ids(db: Database, grant: Grant = OWNER) -> list[str]:
    if not grant.covers_all:
        select = "SELECT n, id, address FROM outbox WHERE state = 'failed' AND"
        return [id for _, id, _ in sorted(covered_rows(db, grant, select, "n", None))]
    return [id for (id,) in db.query("SELECT id FROM outbox WHERE state = 'failed' ORDER BY n")]


@attrs.frozen
class Post(Operation[None]):
    """Put text at the end of its line.

    Commit this together with the step that produced the text.
    """

    item: Outgoing

    def apply(self, tx: Transaction) -> None:
        item, line = self.item, line_of(self.item)
        tx.db.query(
            "INSERT INTO outbox (id, line, state, address, body) VALUES (?, ?, 'waiting', ?, ?) "
            "ON CONFLICT (id) DO NOTHING",
            (item.id, line, item.agent, to_json(item).decode()),
        )
        tx.signals.add(f"{SIGNAL} {line}")


@attrs.frozen
class Claimed:
    """The item at the front of a line, which this host may now send."""

    item: Outgoing
    # How long hosts have tried to send it. This is no date, since clocks jump.
    failing_seconds: float
    was_tried: bool  # An earlier attempt may have delivered the part that is next.


@attrs.frozen
class Claim(Operation[Claimed | None]):
    """Take the front of a line. Gives None if the line is empty, or another host is sending it."""

    line: str

    def locks(self, db: Database) -> tuple[str, ...]:
        return (_lock_of(self.line),)

    def apply(self, tx: Transaction) -> Claimed | None:
        tx.require_lock(_lock_of(self.line))
        rows = tx.db.query(_FRONT, ("sending", self.line))
        owner = rows[0][1] if rows else tx.host
        if tx.shared and owner != tx.host and leases.is_alive(tx.db, owner):
            return None
        was_claimed = bool(rows)
        rows = rows or tx.db.query(_FRONT, ("waiting", self.line))
        if not rows:
            return None
        n, _, failing_seconds, body = rows[0]
        tx.db.query("UPDATE outbox SET state = 'sending', owner = ? WHERE n = ?", (tx.host, n))
        item = from_json(body, Outgoing)
        return Claimed(item, failing_seconds, was_claimed or item.error is not None)


@attrs.frozen
class Report(Operation[None]):
    """Record what came of an attempt to send an item, unless this host has lost its claim on it."""

    item: Outgoing
    state: DeliveryState | None  # None means that the item has been delivered.
    failing_seconds: float = 0.0

    def locks(self, db: Database) -> tuple[str, ...]:
        return (_lock_of(line_of(self.item)),)

    def apply(self, tx: Transaction) -> None:
        tx.require_lock(_lock_of(line_of(self.item)))
        where, claim = "WHERE id = ? AND owner = ?", (self.item.id, tx.host)
        if self.state is None:
            tx.db.query(f"DELETE FROM outbox {where}", claim)
        else:
            sql = f"UPDATE outbox SET state = ?, failing_seconds = ?, body = ? {where}"
            tx.db.query(
                sql, (self.state, self.failing_seconds, to_json(self.item).decode(), *claim)
            )


@attrs.frozen
class Resend(Operation[int]):
    """Put the failed items among `ids` back in their lines. Gives how many there were."""

    ids: Sequence[str]

    def locks(self, db: Database) -> list[str]:
        return [_lock_of(line) for line in _lines_by_id(db, self.ids).values()]

    def apply(self, tx: Transaction) -> int:
        sql = "SELECT id, line FROM outbox WHERE id IN ? AND state = 'failed'"
        # A row that was added after the locks were taken is left for the next call.
        rows = [row for row in tx.db.query_in(sql, self.ids) if tx.has_lock(_lock_of(row[1]))]
        for id, line in rows:
            tx.db.query("UPDATE outbox SET state = 'waiting' WHERE id = ?", (id,))
            tx.signals.add(f"{SIGNAL} {line}")
        return len(rows)


@attrs.frozen
class Discard(Operation[bool]):
    """Drop an item without delivering it. Gives False if it was not there when the commit began."""

    id: str

    def locks(self, db: Database) -> list[str]:
        return [_lock_of(line) for line in _lines_by_id(db, [self.id]).values()]

    def apply(self, tx: Transaction) -> bool:
        line = _lines_by_id(tx.db, [self.id]).get(self.id)
        if line is None or not tx.has_lock(_lock_of(line)):
            return False
        tx.db.query("DELETE FROM outbox WHERE id = ?", (self.id,))
        tx.signals.add(f"{SIGNAL} {line}")
        return True
