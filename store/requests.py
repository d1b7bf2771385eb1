"""What the OpenAI API reads: the write that a retry belongs to, and what its turn has used."""

from tarry.messages import json
from tarry.messages.history import Usage
from tarry.store.clock import SKEW_SECONDS
from tarry.store.database import Database

_CALLS_AT_FIRST = 2
_TURN = """
SELECT sent.seq, last.seq, last.at FROM entries AS sent
JOIN entries AS last ON last.address = sent.address AND last.seq > sent.seq AND last.seq > 0
WHERE sent.id = ? AND sent.address = ? AND last.closes_turn = 1 ORDER BY last.seq LIMIT 1
"""
_NEWEST_CALLS = (
    "SELECT body FROM model_calls WHERE address = ? AND at <= ? ORDER BY at DESC, n DESC LIMIT ?"
)


def latest_id(db: Database, prefix: str, least: str) -> str | None:
    """The greatest write id that has digits after `prefix`, of `least` or more."""
    # PostgreSQL's order may skip punctuation, so the range can hold ids with another prefix.
    sql = (
        "SELECT id FROM entries WHERE id >= ? AND id < ? AND substr(id, 1, ?) = ? "
        "ORDER BY id DESC LIMIT 1"
    )
    rows = db.query(sql, (prefix + least, prefix + "9" * len(least), len(prefix), prefix))
    return rows[0][0] if rows else None


def usage_of_turn(db: Database, address: str, write_id: str) -> Usage:
    """The sum of the model calls from a write's landing to the end of its turn."""
    turns = db.query(_TURN, (write_id, address))
    if not turns:  # The address has been erased.
        return Usage()
    first, last, ended_at = turns[0]
    limit = _CALLS_AT_FIRST
    while True:  # Most turns have one call, and are their address's latest.
        rows = db.query(_NEWEST_CALLS, (address, ended_at + SKEW_SECONDS, limit))
        calls = [json.loads(body) for (body,) in rows]
        if len(calls) < limit or (calls[-1].get("head") or 0) < first:
            break
        limit *= 8
    own = [call for call in calls if first <= (call.get("head") or 0) < last]
    return Usage(sum(call["input"] for call in own), sum(call["output"] for call in own))
