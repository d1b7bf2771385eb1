"""The part of format 2 that finds spend and model calls by their address."""

from collections import defaultdict

from tarry.messages import json
from tarry.store.database import Database
from tarry.store.migrations.step import OnPostgres, Step
from tarry.store.spend import DAY_SECONDS, date_of
from tarry.store.totals import Totals, add_to_addresses

_TABLES = """
-- The day comes first, so that the rows which calls change are together.
CREATE TABLE address_spend (
    day TEXT NOT NULL, address TEXT NOT NULL, agent TEXT NOT NULL, tokens BIGINT NOT NULL,
    usd DOUBLE PRECISION NOT NULL, unpriced_tokens BIGINT NOT NULL, PRIMARY KEY (day, address)
) {clustered};
CREATE INDEX model_calls_by_address ON model_calls (address, at)
"""
# Only in the order of their bytes are the addresses that share a prefix sure to be one range.
_BYTE_ORDER = 'ALTER TABLE address_spend ALTER COLUMN address TYPE TEXT COLLATE "C"'
_PAGE = "SELECT n, address, at, body FROM model_calls WHERE n > ? ORDER BY n LIMIT 10000"


def _add_up_calls(db: Database) -> None:
    """Fill in each address's totals from the calls that format 1 recorded."""
    last = 0
    while rows := db.query(_PAGE, (last,)):
        totals: defaultdict[tuple[str, str], Totals] = defaultdict(Totals)
        for _, address, at, body in rows:
            call = json.loads(body)
            if tokens := call["input"] + call["output"]:
                totals[date_of(int(at // DAY_SECONDS)), address].add(tokens, call["usd"])
        add_to_addresses(db, totals)
        last = rows[-1][0]


STEPS: list[Step] = [_TABLES, OnPostgres(_BYTE_ORDER), _add_up_calls]
