"""One write's trace: from its acceptance, through the turn that read it, to the reply.

A call that needs approval runs in a later turn, which the write with the decision begins. So a
trace follows each approval to that write, and takes in its turn too.
"""

import re
from collections.abc import Iterable

import attrs

from tarry.messages import json
from tarry.messages.access import Grant
from tarry.messages.codec import iso_time
from tarry.messages.deliveries import as_key
from tarry.messages.history import Entry, Reply
from tarry.messages.work import Approval, decision_id
from tarry.messages.writes import Receipt
from tarry.store import approvals, reads
from tarry.store.clock import SKEW_SECONDS
from tarry.store.database import Database

MOST_STEPS = 500  # A trace has at most this many steps of each turn.
MOST_LATER_TURNS = 20
_PROGRESS_PAGE = 200
_APPROVAL_ID = re.compile(r"\b[0-9a-f]{16}\b")
_ASKED_FOR_APPROVAL = "The call has not run."


@attrs.frozen
class ModelCall:
    """One call of a model, whether or not it was answered."""

    at: str  # It ended then, in ISO 8601.
    after_seq: int | None  # The history ended here when it was made. Format 1 did not record that.
    model: str
    purpose: str
    outcome: str
    input_tokens: int
    output_tokens: int
    usd: float | None  # It is None if the model's price is unknown.
    estimated: bool


@attrs.frozen
class TurnTrace:
    """What became of one write, up to the end of the turn that read it."""

    receipt: Receipt
    write: Entry  # The entry's `seq` is None unless the write is in the history.
    steps: list[Entry] = attrs.Factory(list)  # The model and its tools did these next.
    steps_left_out: int = 0
    calls: list[ModelCall] = attrs.Factory(list)
    last_seq: int = 0  # The turn ended here. It is `LAST_SEQ` while the turn is open.
    delivery: str | None = None  # The reply's state in the outbox, until it has been delivered.
    delivery_error: str | None = None


@attrs.frozen
class Trace:
    """All that the store knows of what became of one write."""

    first: TurnTrace
    approvals: list[Approval]
    later: list[TurnTrace]  # Decisions on the approvals began these.


@attrs.frozen
class Progress:
    """A page of what has followed a write that a turn has read."""

    write_seq: int
    entries: list[tuple[Entry, list[Approval]]]  # Each comes with the approvals that it asks for.
    through: int  # The page covers the history up to this seq, which may be that of a gap.
    reply: Reply | None  # It is known once the turn has ended, which may be on a later page.


def progress(db: Database, address: str, write_id: str, after: int) -> Progress | None:
    """The entries of the write's turn past the seq `after`. None if no turn has read the write."""
    receipt, reply = reads.find_write(db, address, write_id)
    if receipt is None or receipt.state != "read":
        return None
    sql = "SELECT seq, read_mark FROM entries JOIN addresses ON name = address"
    [(seq, read_mark)] = db.query(f"{sql} WHERE id = ? AND address = ?", (write_id, address))
    last = reads.closing_entry(db, address, seq) if reply else None
    end = last.seq if last else read_mark
    entries = reads.history(db, address, max(seq, after), end, _PROGRESS_PAGE)
    with_approvals = [(entry, _approvals_asked(db, address, [entry])) for entry in entries]
    return Progress(seq, with_approvals, entries[-1].seq if entries else end, reply)


def find_writes(
    db: Database, id: str, webhooks: Iterable[str], address: str | None, grant: Grant
) -> list[tuple[str, str]]:
    """The address and the id of each write that has this id, or is a delivery that had it."""
    ids = [id, *(f"webhook:{name}:{as_key(id)}" for name in webhooks)]
    if address is None:
        rows = db.query_in("SELECT address, id FROM entries WHERE id IN ?", ids)
    else:
        sql = "SELECT address, id FROM entries WHERE id = ? AND address = ?"
        rows = [row for each in ids for row in db.query(sql, (each, address))]
        rows = [row for row in rows if row[1] == id] or rows
    return sorted((name, write_id) for name, write_id in rows if grant.covers(name))


def trace_write(db: Database, address: str, write_id: str) -> Trace | None:
    first = _trace_turn(db, address, write_id)
    if first is None:
        return None
    found: dict[str, Approval] = {}
    if (decided := first.write.message.approval_id) and (record := approvals.find(db, decided)):
        found[decided] = record.approval
    turns = [first]
    for turn in turns:  # The list grows as approvals lead to later turns.
        asked = [it for it in _approvals_asked(db, address, turn.steps) if it.id not in found]
        found |= {approval.id: approval for approval in asked}
        ids = dict.fromkeys(decision_id(approval.id, approval.state) for approval in asked)
        decisions = filter(None, (_trace_turn(db, address, id) for id in ids))
        for later in sorted(decisions, key=lambda each: each.write.seq or reads.LAST_SEQ):
            # One turn may read several decisions. It is shown once, from the first of them.
            is_shown = later.last_seq and any(it.last_seq == later.last_seq for it in turns)
            if not is_shown and len(turns) <= MOST_LATER_TURNS:
                turns.append(later)
    return Trace(first, list(found.values()), turns[1:])


def _trace_turn(db: Database, address: str, write_id: str) -> TurnTrace | None:
    receipt, reply = reads.find_write(db, address, write_id)
    if receipt is None:
        return None
    sql = f"SELECT {reads.ENTRY} FROM entries WHERE id = ? AND address = ?"
    write = reads.entry_from_row(db.query(sql, (write_id, address))[0])
    if receipt.state != "read":
        return TurnTrace(receipt, write)
    last = reads.closing_entry(db, address, write.seq)
    last_seq = last.seq if last else reads.LAST_SEQ
    where = "FROM entries WHERE address = ? AND seq > ? AND seq <= ? AND id IS NULL"
    span = (address, write.seq, last_seq)
    rows = db.query(f"SELECT {reads.ENTRY} {where} ORDER BY seq LIMIT {MOST_STEPS}", span)
    posts = db.query("SELECT state, body FROM outbox WHERE id = ?", (reply.id,)) if reply else []
    return TurnTrace(
        receipt,
        write,
        steps=[reads.entry_from_row(row) for row in rows],
        steps_left_out=db.query(f"SELECT count(*) {where}", span)[0][0] - len(rows),
        calls=_model_calls(db, address, write, last),
        last_seq=last_seq,
        delivery=posts[0][0] if posts else None,
        delivery_error=json.loads(posts[0][1]).get("error") if posts else None,
    )


def _model_calls(db: Database, address: str, write: Entry, last: Entry | None) -> list[ModelCall]:
    """The calls from the write's landing to the end of its turn.

    The index finds them by time, and then their place in the history decides.
    """
    landed_at = write.at + write.late_seconds
    ended_at = last.at if last else float(reads.LAST_SEQ)
    last_seq = last.seq if last else reads.LAST_SEQ
    earliest, latest = (
        min(write.at, ended_at) - SKEW_SECONDS,
        max(landed_at, ended_at) + SKEW_SECONDS,
    )
    sql = (
        "SELECT at, body FROM model_calls WHERE address = ? AND at >= ? AND at <= ? ORDER BY at, n"
    )
    calls = []
    for at, body in db.query(sql, (address, earliest, latest)):
        call = json.loads(body)
        head = call.get("head")
        if landed_at <= at <= ended_at if head is None else write.seq <= head < last_seq:
            calls.append(
                ModelCall(
                    at=iso_time(at),
                    after_seq=head,
                    model=call["model"],
                    purpose=call["purpose"],
                    outcome=call["outcome"],
                    input_tokens=call["input"],
                    output_tokens=call["output"],
                    usd=call["usd"],
                    estimated=call["estimated"],
                )
            )
    return calls


def _approvals_asked(db: Database, address: str, steps: list[Entry]) -> list[Approval]:
    """The result of a call that waits for approval names the approval's id."""
    found = []
    for step in steps:
        if not step.message.call_id or "approval" not in step.text:
            continue
        for id in _APPROVAL_ID.findall(step.text[:2_000]):
            record = approvals.find(db, id)
            # A call that was asked for twice, or in format 1, has no approval with its own id.
            if (
                record
                and record.approval.agent == address
                and (
                    record.approval.call_id == step.message.call_id
                    or step.text.startswith(_ASKED_FOR_APPROVAL)
                )
            ):
                found.append(record.approval)
    return found
