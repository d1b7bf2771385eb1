"""The part of format 2 that concerns queues, timers and the outbox.

It adds counts for the audit, the dates by which stored waits follow a corrected clock, and a table
for webhook deliveries that could not be routed. Channel keys name threads, and the outbox has a
line for each address. Alarms that do not fit their address's row get a table. On PostgreSQL,
running hosts of format 1 are fenced, indexes take long names, and addresses say when they changed.
"""

import re

from tarry.messages import json
from tarry.messages.codec import from_json
from tarry.messages.work import Outgoing
from tarry.store.database import Database
from tarry.store.migrations.step import OnPostgres, Step
from tarry.store.outbox import line_of

# A host of format 1 checks the format only when it connects, so the database has to refuse it.
# Every commit of such a host first inserts into a table that has this trigger. The trigger knows
# the host's session by a setting that the host always makes, and leaves an operator's session
# alone. The host takes this SQLSTATE for an outage, and turns to its recovery file.
_REFUSAL = """
CREATE FUNCTION refuse_format_1_host() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING MESSAGE =
        'a newer Tarry has migrated it. Install that version here, and restart this host';
END
$$
"""
_TRIGGER = """
CREATE TRIGGER refuse_format_1_host BEFORE INSERT ON {table} FOR EACH STATEMENT
WHEN (
    current_setting('tarry.checks_format', true) IS DISTINCT FROM 'on'
    AND current_setting('deadlock_timeout') = '200ms'
)
EXECUTE FUNCTION refuse_format_1_host()
"""

# An index entry holds 2,704 bytes, and two names at their limits can take more than that. So one
# name of each pair is indexed by its hash. `store/postgres.py` rewrites lookups to match.
_INDEXES = """
DROP INDEX entries_by_id;
CREATE UNIQUE INDEX entries_by_id ON entries (id, hashtextextended(address, 0))
WHERE id IS NOT NULL;
ALTER TABLE subjects DROP CONSTRAINT subjects_pkey;
CREATE UNIQUE INDEX subjects_by_name ON subjects (hashtextextended(name, 0), address);
-- Logical replication would otherwise refuse updates of a table that has no primary key.
ALTER TABLE subjects REPLICA IDENTITY FULL
"""

# `changed` is the id of the transaction that last changed the address's waiting work.
_CHANGES = """
ALTER TABLE addresses ADD COLUMN changed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE addresses ALTER COLUMN changed SET DEFAULT txid_current();
CREATE INDEX changed_addresses ON addresses (changed)
"""

_ALARMS = """
-- The alarms that do not fit their address's row. `store/spare_alarms.py` explains the columns.
CREATE TABLE alarms (
    address TEXT NOT NULL, digest TEXT NOT NULL, state INTEGER NOT NULL,
    due DOUBLE PRECISION NOT NULL, set_at DOUBLE PRECISION NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (digest, address)
);
CREATE INDEX alarms_by_due ON alarms (address, state, due);
CREATE INDEX alarms_by_set_at ON alarms (address, set_at)
"""

_UNROUTED = """
-- Deliveries whose filter or address failed. `summary` is what a list shows, and `request` has the
-- headers and the body.
CREATE TABLE unrouted (
    n {serial}, id TEXT NOT NULL UNIQUE, webhook TEXT NOT NULL, size BIGINT NOT NULL,
    summary TEXT NOT NULL, request TEXT NOT NULL
);
CREATE INDEX unrouted_by_webhook ON unrouted (webhook, size)
"""


_TABLES = """
ALTER TABLE entries RENAME COLUMN lane TO channel_key;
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
    """Fill in `addresses.gaps`.

    Format 1 did not record where a removed write had been, so each one may account for one gap.
    """
    removals = "SELECT address, count(*) FROM entries WHERE place IN (2, 3) GROUP BY address"
    missing = (
        "SELECT head - (SELECT count(*) FROM entries WHERE address = name AND seq > 0) "
        "FROM addresses WHERE name = ?"
    )
    for address, removed in db.query(removals):
        for (gaps,) in db.query(missing, (address,)):
            db.query("UPDATE addresses SET gaps = ? WHERE name = ?", (min(gaps, removed), address))


def _channel_key_of(body: str) -> str | None:
    channel = json.loads(body).get("channel")
    parts = [channel[key] for key in ("server", "id", "threadId") if channel and channel.get(key)]
    return json.dumps(parts).decode() if parts else None


def _set_channel_keys(db: Database) -> None:
    """Add the thread to each channel key, and record which key each busy address is answering."""
    unlanded = "FROM entries WHERE place IN (0, 4) AND channel_key IS NOT NULL"
    for (n,) in db.query(f"SELECT n {unlanded}"):
        [(body,)] = db.query("SELECT body FROM entries WHERE n = ?", (n,))
        db.query("UPDATE entries SET channel_key = ? WHERE n = ?", (_channel_key_of(body), n))
    newest_question = (
        "SELECT body FROM entries WHERE address = ? AND seq > ? AND wake IS NOT NULL "
        "AND channel_key IS NOT NULL ORDER BY seq DESC LIMIT 1"
    )
    busy = "SELECT name, read_mark, agenda FROM addresses WHERE busy = 1 AND agenda IS NOT NULL"
    for name, read_mark, stored in db.query(busy):
        pending = json.loads(stored)
        turn = pending.get("turn")
        for (body,) in db.query(newest_question, (name, turn["after"] if turn else read_mark)):
            (turn or pending)["channelKey"] = _channel_key_of(body)
            stored = json.dumps(pending).decode()
            db.query("UPDATE addresses SET agenda = ? WHERE name = ?", (stored, name))


def _link_approvals(db: Database) -> None:
    """Link each unread approving write to its approval, so that its call can still be stopped."""
    for address, read_mark in db.query("SELECT name, read_mark FROM addresses WHERE busy = 1"):
        select = (
            "SELECT n, body FROM entries WHERE body LIKE '%\"approved\":{%' AND address = ? AND"
        )
        queued = db.query(f"{select} place = 0", (address,))
        for n, body in queued + db.query(f"{select} seq > ?", (address, read_mark)):
            message = json.loads(body)
            id = re.findall(r"\(approval (\w+)\)", message["content"][0]["text"])[-1]
            linked = f"approval:{id}:approved", json.dumps(message | {"approvalId": id}).decode()
            db.query("UPDATE entries SET id = ?, body = ? WHERE n = ?", (*linked, n))
            db.query("UPDATE approvals SET state = 'unstarted' WHERE id = ?", (id,))


_PAGE = "SELECT n, body FROM outbox WHERE n > ? ORDER BY n LIMIT 200"


def _split_lines(db: Database) -> None:
    """Give each address its own line in the outbox. Rows keep their numbers, and so their order."""
    last = 0
    while rows := db.query(_PAGE, (last,)):
        lines = [(line_of(from_json(body, Outgoing)), n) for n, body in rows]
        db.execute_many("UPDATE outbox SET line = ? WHERE n = ?", lines)
        last = rows[-1][0]


STEPS: list[Step] = [
    OnPostgres(_REFUSAL),
    *(OnPostgres(_TRIGGER.format(table=table)) for table in ("hosts", "entries", "addresses")),
    OnPostgres(_INDEXES),
    _UNROUTED,
    _TABLES,
    OnPostgres(_CHANGES),
    _ALARMS,
    _count_gaps,
    _set_channel_keys,
    _link_approvals,
    "ALTER TABLE outbox ADD COLUMN failing_seconds DOUBLE PRECISION NOT NULL DEFAULT 0",
    _split_lines,
]
