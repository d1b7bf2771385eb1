"""Approvals. A decision and the write that tells the agent of it are one commit.

An approved call can be stopped until the commit that starts it. Until then its row has the state
`unstarted`, though users see `approved`. The lock on the address that asked guards the row.
"""

from collections.abc import Collection

import attrs

from tarry.messages.codec import from_json, iso_time, to_json
from tarry.messages.history import Message, Text, ToolCall
from tarry.messages.work import Approval, ApprovalRecord, ApprovalState
from tarry.messages.writes import AT_ONCE, WakeTiming, Write
from tarry.store import queue
from tarry.store.admission import Accept
from tarry.store.clock import SKEW_SECONDS
from tarry.store.database import Database
from tarry.store.operation import AddressOperation, Operation
from tarry.store.schema import Place
from tarry.store.transaction import Transaction

SIGNAL = "approvals"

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


def undone(db: Database, now: float, limit: int) -> list[ApprovalRecord]:
    """The approvals that wait for a decision, and then the approved ones that have not started."""
    pending = _select(db, "state = 'pending' AND expires > ? ORDER BY expires LIMIT ?", now, limit)
    return pending + _select(db, "state = 'unstarted' ORDER BY expires LIMIT ?", limit)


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
        _close(tx, record, "denied", wake=None)
        for record in _select(tx.db, "state = 'unstarted' AND address = ?", address)
        if only is None or record.approval.id in only
    ]


def _close(
    tx: Transaction, record: ApprovalRecord, state: ApprovalState, wake: WakeTiming | None
) -> Approval:
    """Store a decision, and a write that tells the agent of it.

    If the decision is to approve, the write carries the call, and the turn that reads it runs the
    call.
    """
    approval = attrs.evolve(record.approval, state=state)
    id, address, is_approved = approval.id, tx.address(approval.agent), state == "approved"
    body = to_json(attrs.evolve(record, approval=approval)).decode()
    sql = "UPDATE approvals SET state = ?, body = ? WHERE id = ?"
    tx.db.query(sql, ("unstarted" if is_approved else state, body, id))
    approving = queue.find(tx, address.name, f"approval:{id}:approved")
    if approving and approving.is_unread(address.read_mark):
        queue.remove(tx, address, approving, Place.RETRACTED)
    message = Message(
        "user",
        (Text(f"Your call of {approval.tool} (approval {id}) {_VERDICTS[state]}."),),
        source="approval",
        tags=(state,),
        channel=record.channel,
        hops=record.hops,
    )
    if is_approved:
        call = ToolCall(f"call_{id}", record.call_name, approval.arguments)
        message = attrs.evolve(message, approved=call, approval_id=id)
    Accept(Write.of(address.name, f"approval:{id}:{state}", tx.now, message, wake)).apply(tx)
    return approval


@attrs.frozen
class Ask(Operation[None]):
    """Store a request for approval, which was made at `at`."""

    record: ApprovalRecord
    at: float

    def apply(self, tx: Transaction) -> None:
        record, approval = self.record, self.record.approval
        tx.db.query(
            "INSERT INTO approvals (id, address, state, expires, set_at, body) "
            "VALUES (?, ?, 'pending', ?, ?, ?)",
            (approval.id, approval.agent, record.expires, self.at, to_json(record).decode()),
        )
        tx.signals.add(SIGNAL)


@attrs.frozen
class Decide(AddressOperation[tuple[ApprovalState, bool]]):
    """Decide an approval. Gives the state that it is in, and whether this call set it."""

    id: str
    state: ApprovalState

    def apply(self, tx: Transaction) -> tuple[ApprovalState, bool]:
        [(row_state, body)] = tx.db.query(
            "SELECT state, body FROM approvals WHERE id = ?", (self.id,)
        )
        record = from_json(body, ApprovalRecord)
        if row_state != "pending" and (row_state, self.state) != ("unstarted", "denied"):
            return record.approval.state, False
        if row_state == "pending" and tx.now >= record.expires and self.state != "expired":
            return "expired", False
        _close(tx, record, self.state, wake=AT_ONCE)
        return self.state, True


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
