"""One write's trace: from its acceptance, through the turn that read it, to the reply."""

import attrs

from tarry.messages.history import Entry
from tarry.messages.writes import Receipt
from tarry.store import reads
from tarry.store.database import Database

MOST_STEPS = 500


@attrs.frozen
class Trace:
    """All that the store knows of what became of one write."""

    receipt: Receipt
    write: Entry  # The entry's `seq` is None unless the write is in the history.
    steps: list[Entry]  # What the model and its tools did next, up to the end of that turn.
    steps_left_out: int
    delivery: str | None  # The reply's state in the outbox, until it has been delivered.


def trace_write(db: Database, address: str, write_id: str) -> Trace | None:
    receipt, reply = reads.find_write(db, address, write_id)
    if receipt is None:
        return None
    sql = f"SELECT {reads.ENTRY} FROM entries WHERE id = ? AND address = ?"
    write = reads.entry_from_row(db.query(sql, (write_id, address))[0])
    if receipt.state != "read":
        return Trace(receipt, write, steps=[], steps_left_out=0, delivery=None)
    last = reads.closing_entry(db, address, write.seq)
    where = "FROM entries WHERE address = ? AND seq > ? AND seq <= ? AND id IS NULL"
    span = (address, write.seq, last.seq if last else reads.LAST_SEQ)
    rows = db.query(f"SELECT {reads.ENTRY} {where} ORDER BY seq LIMIT {MOST_STEPS}", span)
    left_out = db.query(f"SELECT count(*) {where}", span)[0][0] - len(rows)
    posts = db.query("SELECT state FROM outbox WHERE id = ?", (reply.id,)) if reply else []
    steps = [reads.entry_from_row(row) for row in rows]
    return Trace(receipt, write, steps, left_out, posts[0][0] if posts else None)
