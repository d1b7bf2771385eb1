"""The record of operators' actions, and the addresses by which a limited token's lists are read."""

from tarry.messages import json
from tarry.store.database import Database
from tarry.store.migrations.step import OnPostgres, Step

_TABLES = """
-- `address` is NULL for an action on the whole host.
CREATE TABLE actions (n {serial}, id TEXT NOT NULL UNIQUE, address TEXT, body TEXT NOT NULL);
ALTER TABLE outbox ADD COLUMN address TEXT NOT NULL DEFAULT ''
"""
# `store/covered.py` looks addresses up by their prefixes, which takes the order of their bytes.
_BYTE_ORDER = """
ALTER TABLE actions ALTER COLUMN address TYPE TEXT COLLATE "C";
ALTER TABLE outbox ALTER COLUMN address TYPE TEXT COLLATE "C"
"""
_INDEXES = """
CREATE INDEX actions_by_address ON actions (address, n, id);
CREATE INDEX outbox_by_address ON outbox (address)
"""


def _set_outbox_addresses(db: Database) -> None:
    last = 0
    while rows := db.query("SELECT n, body FROM outbox WHERE n > ? ORDER BY n LIMIT 200", (last,)):
        addresses = [(json.loads(body)["agent"], n) for n, body in rows]
        db.execute_many("UPDATE outbox SET address = ? WHERE n = ?", addresses)
        last = rows[-1][0]


STEPS: list[Step] = [_TABLES, OnPostgres(_BYTE_ORDER), _set_outbox_addresses, _INDEXES]
