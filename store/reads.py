"""Queries on histories and writes. Each is bounded, and runs in a short snapshot of its own."""

from itertools import accumulate

import attrs

from tarry.messages.codec import from_json
from tarry.messages.history import Entry, Message, Reply
from tarry.messages.output import read_output
from tarry.messages.writes import Coalesced, Receipt, Write
from tarry.store.address import LAST_SEQ as LAST_SEQ
from tarry.store.address import Stretch, clipped, find_address
from tarry.store.database import Database, Row
from tarry.store.pacing import paced
from tarry.store.queue import state_of

ENTRY = "seq, at, body, id, wake, outcome, late"
PAGE_BYTES = 32 << 20
CUT_OFF = "[The answer was cut off at the model's limit on output.]"


def entry_from_row(row: Row) -> Entry:
    seq, at, body, write_id, wake, outcome, late = row
    message = from_json(body, Message)
    return Entry(seq, at, message, write_id, wake is not None, outcome is not None, late)


def history(
    db: Database,
    address: str,
    after: int = 0,
    through: int = LAST_SEQ,
    limit: int = 1_000,
    newest: bool = False,
) -> list[Entry]:
    """The oldest or the newest page of the entries in `(after, through]`, oldest first.

    A page of large entries ends early, so only an empty page means that there are no more.
    """
    found = find_address(db, address)
    return page_of(db, clipped(found.stretches(), after, through), limit, newest) if found else []


def page_of(db: Database, stretches: list[Stretch], limit: int, newest: bool) -> list[Entry]:
    where = "FROM entries WHERE address = ? AND seq > ? AND seq <= ? ORDER BY seq"
    where += " DESC" if newest else ""
    rows: list[Row] = []
    for stretch in reversed(stretches) if newest else stretches:
        left = limit - len(rows)
        count = count_within(db, PAGE_BYTES // len(stretches), where, stretch, left)
        rows += db.query(f"SELECT {ENTRY} {where} LIMIT ?", (*stretch, count))
        if count < left or len(rows) == limit:
            break
    return [entry_from_row(row) for row in paced(reversed(rows) if newest else rows)]


def count_within(db: Database, most_bytes: int, source: str, parameters: Row, limit: int) -> int:
    """A limit on the rows of `source` that keeps them within `most_bytes`. It is at least 1."""
    sizes = f"SELECT size {source} LIMIT ?"
    [(total,)] = db.query(f"SELECT sum(size) FROM ({sizes}) AS page", (*parameters, limit))
    if (total or 0) <= most_bytes:
        return limit
    totals = accumulate(size for (size,) in db.query(sizes, (*parameters, limit)))
    return max(1, sum(each <= most_bytes for each in totals))


def find_write(db: Database, address: str, write_id: str) -> tuple[Receipt | None, Reply | None]:
    """A write's receipt, and the reply of the turn that read it if that turn has ended."""
    rows = db.query(
        "SELECT place, seq, outcome, read_mark FROM entries JOIN addresses ON name = address "
        "WHERE id = ? AND address = ?",
        (write_id, address),
    )
    if not rows:
        return None, None
    place, seq, outcome, read_mark = rows[0]
    state = state_of(place, seq, read_mark)
    answer = from_json(outcome, Coalesced) if outcome else None
    receipt = Receipt(write_id, address, state, durable=True, duplicate=False, coalesce=answer)
    last = closing_entry(db, address, seq) if state == "read" else None
    if last is None or last.message.ending is None:
        return receipt, None
    reply = reply_of(address, last.message, (write_id,))
    return attrs.evolve(receipt, reply=reply.text, ending=reply.ending, output=reply.output), reply


def ended_waits(db: Database, writes: list[tuple[str, str]]) -> dict[tuple[str, str], Reply | None]:
    """The reply of each write that has one, and None for each that is removed or missing."""
    ended = {}
    for write in writes:
        receipt, reply = find_write(db, *write)
        if reply or receipt is None or receipt.state in ("replaced", "retracted"):
            ended[write] = reply
    return ended


def queued_ids(db: Database, address: str, limit: int) -> set[str]:
    sql = "SELECT id FROM entries WHERE address = ? AND place = 0 ORDER BY n LIMIT ?"
    return {write_id for (write_id,) in db.query(sql, (address, limit))}


def content_differs(db: Database, write: Write) -> bool:
    """Whether the write's id is stored with other content."""
    sql = "SELECT body FROM entries WHERE id = ? AND address = ?"
    return any(write.differs_from(body) for (body,) in db.query(sql, (write.id, write.address)))


def closing_entry(db: Database, address: str, after: int) -> Entry | None:
    """The first entry past the seq `after` that ends a turn."""
    rows = db.query(
        f"SELECT {ENTRY} FROM entries WHERE address = ? AND seq > ? AND closes_turn = 1 "
        "ORDER BY seq LIMIT 1",
        (address, after),
    )
    return entry_from_row(rows[0]) if rows else None


def reply_of(address: str, last: Message, in_reply_to: tuple[str, ...]) -> Reply:
    assert last.ending and last.reply_id
    text = last.text if last.ending == "replied" else ""
    if last.ending == "cut_off":
        text = f"{last.text.rstrip()}\n\n{CUT_OFF}" if last.role == "assistant" else CUT_OFF
    output = read_output(text) if last.has_output else None
    return Reply(last.reply_id, address, text, in_reply_to, last.ending, output)
