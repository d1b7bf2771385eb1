"""Counts of the work that waits in the store, for the metrics."""

from collections import Counter

import attrs

from tarry.messages.access import Grant
from tarry.messages.codec import from_json
from tarry.store.address import PendingWork
from tarry.store.database import Database

_FIRST_WAKE = "SELECT at FROM entries WHERE wake IS NOT NULL AND address ="
_BUSY_ADDRESSES = f"""
SELECT name, agenda,
    ({_FIRST_WAKE} name AND seq > read_mark ORDER BY seq LIMIT 1),
    ({_FIRST_WAKE} name AND place = 0 ORDER BY n LIMIT 1)
FROM addresses WHERE busy = 1
"""


@attrs.frozen
class Waiting:
    """What waits for a person, a destination or a turn."""

    approvals: int
    undelivered_replies: int  # These wait, or are being sent.
    failed_replies: int
    oldest_wake_at: float | None  # The oldest waking write that has no answer was accepted then.


def count_waiting(db: Database, grant: Grant, now: float) -> Waiting:
    """Counts only the grant's addresses."""
    pending = (
        "SELECT address, count(*) FROM approvals WHERE state = 'pending' AND expires > ? "
        "GROUP BY address"
    )
    approvals = sum(count for name, count in db.query(pending, (now,)) if grant.covers(name))
    replies = _replies_by_state(db, grant)
    undelivered = replies["waiting"] + replies["sending"]
    return Waiting(approvals, undelivered, replies["failed"], _oldest_wake_at(db, grant))


def _replies_by_state(db: Database, grant: Grant) -> Counter[str]:
    if grant.covers_all:
        return Counter(dict(db.query("SELECT state, count(*) FROM outbox GROUP BY state")))
    # All the replies of a line are from one address, so one of them tells whose they are.
    lines = "SELECT state, count(*) AS total, min(n) AS head FROM outbox GROUP BY state, line"
    sql = f"SELECT lines.state, total, address FROM ({lines}) AS lines JOIN outbox ON n = head"
    counts: Counter[str] = Counter()
    for state, total, address in db.query(sql):
        if grant.covers(address):
            counts[state] += total
    return counts


def _oldest_wake_at(db: Database, grant: Grant) -> float | None:
    dates = []
    for address, pending, unread_at, queued_at in db.query(_BUSY_ADDRESSES):
        if not grant.covers(address):
            continue
        dates += [at for at in (unread_at, queued_at) if at is not None]
        # What an open turn has read is behind the read mark, and is not answered either.
        if pending and (turn := from_json(pending, PendingWork).turn):
            sql = f"{_FIRST_WAKE} ? AND seq > ? ORDER BY seq LIMIT 1"
            dates += [at for (at,) in db.query(sql, (address, turn.after))]
    return min(dates, default=None)
