"""Approvals. A decision and the write that tells the agent of it are one commit.

An approved call can be stopped until the commit that starts it. Until then its row has the state
`unstarted`, though users see `approved`. The lock on the address that asked guards the row.
"""

import heapq
from collections.abc import Collection

import attrs

from tarry.messages import json
from tarry.messages.access import Grant
from tarry.messages.codec import from_json, iso_time, to_json
from tarry.messages.history import OUTSIDE_SOURCES, Message, Text, ToolCall
from tarry.messages.work import (
    REQUEST_PREFIX,
    Approval,
    ApprovalRecord,
    ApprovalState,
    Outgoing,
    Verdict,
    decision_id,
)
from tarry.messages.writes import AT_ONCE, WakeTiming, Write
from tarry.store import outbox, queue
from tarry.store.address import Address
from tarry.store.admission import Accept
from tarry.store.clock import SKEW_SECONDS
from tarry.store.database import Database
from tarry.store.operation import AddressOperation, Operation
from tarry.store.pacing import paced
from tarry.store.schema import Place
from tarry.store.transaction import Transaction

SIGNAL = "approvals"
LISTED = 10_000
_SHOWN_REASON_CHARS = 200
_MOST_COUNTED = 1_000  # Only so many entries are looked at to count the writes after a request.

_VERDICTS: dict[ApprovalState, str] = {
    "approved": "was approved. The host now runs it once; do not call it again",
    "denied": "was denied. It has not run and will not",
    "expired": "expired unanswered, which counts as denied. It has not run and will not",
}


def _select(db: Database, where: str, *values: object) -> list[ApprovalRecord]:
    rows = db.query(f"SELECT body FROM approvals WHERE {where}", values)
    return [from_json(body, ApprovalRecord) for (body,) in rows]


def find(db: Database, id: str) -> ApprovalRecord | None:
    return next(iter(_select(db, "id = ?", id)), None)


def stored(db: Database, ids: list[str]) -> list[str]:
    """Those of the ids that belong to a stored approval."""
    return [id for (id,) in db.query_in("SELECT id FROM approvals WHERE id IN ?", ids)]


def listed(db: Database, now: float, grant: Grant, *, decided_too: bool) -> list[Approval]:
    """Those that wait for a decision, then approved ones that have not started, then the rest."""
    covered = " OR ".join(["substr(address, 1, ?) = ?"] * len(grant.prefixes)) or "1 = 0"
    prefixes = [value for prefix in grant.prefixes for value in (len(prefix), prefix)]

    def select(state: str, order: str, expires_after: float = 0.0) -> list[ApprovalRecord]:
        where = f"state = ? AND expires > ? AND ({covered}) ORDER BY expires {order} LIMIT ?"
        records = _select(db, where, state, expires_after, *prefixes, LISTED)
        return [record for record in records if grant.covers(record.approval.agent)]

    records = select("pending", "ASC", expires_after=now) + select("unstarted", "ASC")
    if decided_too:
        decided = [record for state in _VERDICTS for record in select(state, "DESC")]
        records += heapq.nlargest(LISTED, decided, key=lambda it: it.approval.requested_at)
    return [as_of_now(db, record) for record in paced(records)]


def as_of_now(db: Database, record: ApprovalRecord) -> Approval:
    """The approval. If it is pending, it has the count of the writes that have come since."""
    approval = record.approval
    if approval.state != "pending" or record.after is None:
        return approval
    count = 0
    for where, values in (("seq > ?", [record.after]), ("place = 0", [])):
        newer = f"SELECT id FROM entries WHERE address = ? AND {where} LIMIT {_MOST_COUNTED}"
        sql = f"SELECT count(*) FROM ({newer}) AS newer WHERE substr(id, 1, 9) != 'approval:'"
        count += db.query(sql, (approval.agent, *values))[0][0]
    return attrs.evolve(approval, newer_writes=count)


def pending_for(db: Database, address: str, now: float) -> list[ApprovalRecord]:
    return _select(db, "state = 'pending' AND address = ? AND expires > ?", address, now)


def overdue(db: Database, now: float, limit: int) -> tuple[list[ApprovalRecord], float | None]:
    """The pending approvals whose time is up, and the earliest expiry of all that are pending."""
    records = _select(db, "state = 'pending' AND expires <= ? ORDER BY expires LIMIT ?", now, limit)
    return records, db.query("SELECT min(expires) FROM approvals WHERE state = 'pending'")[0][0]


def asked_in_the_future(db: Database, now: float) -> list[ApprovalRecord]:
    """The pending approvals that were asked for before the clock was put back."""
    return _select(db, "state = 'pending' AND set_at > ?", now + SKEW_SECONDS)


def start(tx: Transaction, id: str) -> bool:
    """Record that an approved call starts. Returns False if its approval has been withdrawn."""
    tx.db.query(
        "UPDATE approvals SET state = 'approved' WHERE id = ? AND state = 'unstarted'", (id,)
    )
    return bool(_select(tx.db, "id = ? AND state = 'approved'", id))


def withdraw(tx: Transaction, address: str, only: Collection[str] | None = None) -> list[Approval]:
    """Deny the address's approved calls that have not started. This wakes nobody."""
    return [
        _close(tx, record, Verdict("denied"), wake=None)
        for record in _select(tx.db, "state = 'unstarted' AND address = ?", address)
        if only is None or record.approval.id in only
    ]


def waiting_at(db: Database, address: str) -> list[ApprovalRecord]:
    """The address's approvals that are not decided, or whose call has not started."""
    return _select(db, "address = ? AND state IN ('pending', 'unstarted')", address)


def unread_approving(tx: Transaction, address: Address) -> list[queue.Stored]:
    """The writes that carry an approved call, and that no turn has read yet."""
    ids = [decision_id(each.approval.id, "approved") for each in waiting_at(tx.db, address.name)]
    found = filter(None, [queue.find(tx, address.name, id) for id in ids])
    return [stored for stored in found if stored.is_unread(address.read_mark)]


def void(tx: Transaction, record: ApprovalRecord) -> None:
    """Deny a call whose turn has been undone. The model, which no longer sees it, is not told."""
    _store_decision(tx, record, Verdict("denied", reason="Its turn was undone."))


def _verdict_text(approval: Approval) -> str:
    """Names and reasons are quoted, so that neither can pass for the host's own words."""
    text = f"Your call of {approval.tool} (approval {approval.id}) {_VERDICTS[approval.state]}."
    if approval.decided_by:
        text += f" It was decided by {json.to_text(approval.decided_by)}."
    return f"{text} The reason: {json.to_text(approval.reason)}" if approval.reason else text


def _outcome_text(approval: Approval) -> str:
    """What the request in a chat shows once it has been decided."""
    by = f" by {approval.decided_by}" if approval.decided_by else ""
    why = f": {approval.reason[:_SHOWN_REASON_CHARS]}" if approval.reason else "."
    return " ".join(f"{approval.state.title()}{by}{why}".split())


def _store_decision(tx: Transaction, record: ApprovalRecord, verdict: Verdict) -> Approval:
    """Store a decision, take back an approving write that is unread, and tell the chat."""
    state, by = verdict.state, verdict.by
    approving = queue.find(tx, record.approval.agent, decision_id(record.approval.id, "approved"))
    approval = attrs.evolve(
        as_of_now(tx.db, record),
        state=state,
        decided_by=by.name if by else None,
        decided_at=iso_time(tx.now),
        reason=verdict.reason,
    )
    id, address = approval.id, tx.address(approval.agent)
    body = to_json(attrs.evolve(record, approval=approval)).decode()
    sql = "UPDATE approvals SET state = ?, body = ? WHERE id = ?"
    tx.db.query(sql, ("unstarted" if state == "approved" else state, body, id))
    if approving and approving.is_unread(address.read_mark):
        queue.remove(tx, address, approving, Place.RETRACTED)
    if (channel := record.channel) and channel.server.startswith("chat:"):
        text, request = _outcome_text(approval), REQUEST_PREFIX + id
        item = Outgoing(
            f"{state}_{id}", address.name, text, tx.now, channel=channel, amends=request
        )
        outbox.Post(item).apply(tx)
    return approval


def _close(
    tx: Transaction, record: ApprovalRecord, verdict: Verdict, wake: WakeTiming | None
) -> Approval:
    """Store a decision, and a write that tells the agent of it.

    If the decision is to approve, the write carries the call, and the turn that reads it runs the
    call.
    """
    approval = _store_decision(tx, record, verdict)
    id, state, by = approval.id, verdict.state, verdict.by
    is_approved = state == "approved"
    # The call's arguments and the reason are the only text here that may come from outside.
    origins = record.origins if is_approved else ()
    if by and verdict.reason and by.source.startswith(OUTSIDE_SOURCES):
        origins += (by.source,)
    message = Message(
        "user",
        (Text(_verdict_text(approval)),),
        source="approval",
        tags=(state,),
        channel=record.channel,
        hops=record.hops,
        origins=origins,
        traceparent=record.traceparent,
    )
    if is_approved:
        call = ToolCall(f"call_{id}", record.call_name, approval.arguments)
        message = attrs.evolve(message, approved=call, approval_id=id)
    Accept(Write.of(approval.agent, decision_id(id, state), tx.now, message, wake)).apply(tx)
    return approval


@attrs.frozen
class Ask(Operation[None]):
    """Store a request for approval, which was made at `at`."""

    record: ApprovalRecord
    at: float

    def apply(self, tx: Transaction) -> None:
        approval = self.record.approval
        record = attrs.evolve(self.record, after=tx.read_mark(approval.agent))
        tx.db.query(
            "INSERT INTO approvals (id, address, state, expires, set_at, body) "
            "VALUES (?, ?, 'pending', ?, ?, ?)",
            (approval.id, approval.agent, record.expires, self.at, to_json(record).decode()),
        )
        tx.signals.add(SIGNAL)


@attrs.frozen
class Decide(AddressOperation[tuple[Approval, bool] | None]):
    """Decide an approval. Gives it as it then stands, and whether this call has changed it.

    Gives None if the approval has been erased, with its address, since it was read.
    """

    id: str
    verdict: Verdict

    def apply(self, tx: Transaction) -> tuple[Approval, bool] | None:
        rows = tx.db.query("SELECT state, body FROM approvals WHERE id = ?", (self.id,))
        if not rows:
            return None
        [(row_state, body)] = rows
        record, state = from_json(body, ApprovalRecord), self.verdict.state
        if row_state != "pending" and (row_state, state) != ("unstarted", "denied"):
            return record.approval, False
        if row_state == "pending" and tx.now >= record.expires and state != "expired":
            return attrs.evolve(record.approval, state="expired"), False
        return _close(tx, record, self.verdict, wake=AT_ONCE), True


@attrs.frozen
class WithdrawApprovals(AddressOperation[None]):
    """Close approvals that a turn has read, and will not start since it is ending."""

    ids: tuple[str, ...]

    def apply(self, tx: Transaction) -> None:
        withdraw(tx, self.address, self.ids)


@attrs.frozen
class Redate(AddressOperation[None]):
    """Restart an approval's timeout from now, because the clock has been put back."""

    id: str

    def apply(self, tx: Transaction) -> None:
        sql = "SELECT set_at, body FROM approvals WHERE id = ? AND state = 'pending' AND set_at > ?"
        for set_at, body in tx.db.query(sql, (self.id, tx.now)):
            record = from_json(body, ApprovalRecord)
            expires = tx.now + record.expires - set_at
            approval = attrs.evolve(
                record.approval, requested_at=iso_time(tx.now), expires_at=iso_time(expires)
            )
            body = to_json(attrs.evolve(record, approval=approval, expires=expires)).decode()
            sql = "UPDATE approvals SET expires = ?, set_at = ?, body = ? WHERE id = ?"
            tx.db.query(sql, (expires, tx.now, body, self.id))
