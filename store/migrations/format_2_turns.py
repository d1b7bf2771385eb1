"""Format 2: counts for the audit, and the dates by which stored waits follow a corrected clock."""

import orjson

from tarry.store.database import Database
from tarry.store.migrations.step import Step

_TABLES = """
ALTER TABLE addresses ADD COLUMN gaps BIGINT NOT NULL DEFAULT 0;

-- How many addresses each host has made.
CREATE TABLE address_counts (host TEXT PRIMARY KEY, created BIGINT NOT NULL) {clustered};
INSERT INTO address_counts SELECT '', total FROM (SELECT count(*) AS total FROM addresses) AS found
WHERE total > 0;

-- `set_at` is what the clock said when the wait began, or 0 for a wait until a fixed date.
ALTER TABLE approvals ADD COLUMN set_at DOUBLE PRECISION NOT NULL DEFAULT 0;
CREATE INDEX approvals_by_set_at ON approvals (set_at) WHERE state = 'pending';
ALTER TABLE reminders ADD COLUMN set_at DOUBLE PRECISION NOT NULL DEFAULT 0;
CREATE INDEX reminders_by_set_at ON reminders (set_at)
"""


def _count_gaps(db: Database) -> None:
    """Format 1 did not record where a removed write had been, so each may account for one gap."""
    removals = "SELECT address, count(*) FROM entries WHERE place IN (2, 3) GROUP BY address"
    missing = (
        "SELECT head - (SELECT count(*) FROM entries WHERE address = name AND seq > 0) "
        "FROM addresses WHERE name = ?"
    )
    for address, removed in db.query(removals):
        for (gaps,) in db.query(missing, (address,)):
            db.query("UPDATE addresses SET gaps = ? WHERE name = ?", (min(gaps, removed), address))


def _lane_of(body: str) -> str | None:
    channel = orjson.loads(body).get("channel")
    parts = [channel[key] for key in ("server", "id", "threadId") if channel and channel.get(key)]
    return orjson.dumps(parts).decode() if parts else None


def _set_lanes(db: Database) -> None:
    """A lane now names its thread too, and an address records the lane that it has to answer."""
    unlanded = "FROM entries WHERE place IN (0, 4) AND lane IS NOT NULL"
    for (n,) in db.query(f"SELECT n {unlanded}"):
        [(body,)] = db.query("SELECT body FROM entries WHERE n = ?", (n,))
        db.query("UPDATE entries SET lane = ? WHERE n = ?", (_lane_of(body), n))
    newest_question = (
        "SELECT body FROM entries WHERE address = ? AND seq > ? AND wake IS NOT NULL "
        "AND lane IS NOT NULL ORDER BY seq DESC LIMIT 1"
    )
    busy = "SELECT name, read_mark, agenda FROM addresses WHERE busy = 1 AND agenda IS NOT NULL"
    for name, read_mark, stored in db.query(busy):
        agenda = orjson.loads(stored)
        turn = agenda.get("turn")
        for (body,) in db.query(newest_question, (name, turn["after"] if turn else read_mark)):
            (turn or agenda)["lane"] = _lane_of(body)
            stored = orjson.dumps(agenda).decode()
            db.query("UPDATE addresses SET agenda = ? WHERE name = ?", (stored, name))


STEPS: list[Step] = [_TABLES, _count_gaps, _set_lanes]
