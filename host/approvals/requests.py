"""Approvals: asking, deciding and expiring.

No turn waits for one. The call returns at once, saying that it has not run, and the decision
comes back as a write. An approving write carries the stored call, and reading it runs that call.
"""

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import attrs

from tarry.messages import json
from tarry.messages.codec import iso_time
from tarry.messages.errors import ConflictError, InvalidInputError, NotFoundError
from tarry.messages.text import printable
from tarry.messages.work import Approval, ApprovalRecord, ApprovalState, Outgoing
from tarry.plugin import (
    Events,
    Intake,
    Invocation,
    Outbox,
    Reader,
    Signals,
    Tool,
    ToolOutput,
    Writer,
    documented,
    lasting_name,
)
from tarry.store import approvals
from tarry.store.atomic import Atomic

LISTED = 10_000
PER_ADDRESS = 100
_BATCH = 256
_LONGEST_SECONDS = 100 * 366 * 86_400  # This keeps the expiry a date that can be written.
_STATES: dict[str, ApprovalState] = {"approve": "approved", "deny": "denied"}
if TYPE_CHECKING:
    Decision = Literal["approve", "deny"]
else:  # A request may bring any string, so that `decide` can answer with the choices.
    Decision = Annotated[str, documented("Whether the call may run.", enum=list(_STATES))]
_FATES: dict[ApprovalState, str] = {
    "approved": "was approved already, and its call has started",
    "denied": "was denied already",
    "expired": "has expired",
}


def _call_text(approval: Approval) -> str:
    """What a person is shown. No control code can make it look like another call."""
    arguments = json.to_sorted_text(approval.arguments)
    of_server = f" (of {approval.server})" if approval.server else ""
    return printable(f"{approval.tool}{of_server} {arguments}")


def _request_text(approval: Approval) -> str:
    return (
        f"Approval needed: {approval.agent} wants to run {_call_text(approval)}\n"
        f"Answer by {approval.expires_at} with `tarry approve {approval.id}` "
        f"or `tarry deny {approval.id}`."
    )


def _waiting_text(approval: Approval) -> str:
    return (
        f"The call has not run. It waits for a person's approval, with the id {approval.id}. "
        "You will be told the decision; do not call it again meanwhile."
    )


@attrs.frozen(kw_only=True)
class Approvals:
    """`host.features.approvals`. The store owns the requests. This makes and decides them."""

    _intake: Intake
    _writer: Writer
    _reader: Reader
    _signals: Signals
    _events: Events
    _outbox: Outbox
    _now: Callable[[], float]
    _shared: bool
    # These were asked for on this host, and have not been seen in the store yet.
    _unannounced: dict[str, Approval] = attrs.Factory(dict)

    async def pending(self) -> list[Approval]:
        """List the calls that wait for a decision, and then approved ones that have not started."""
        records = await self._reader.read(approvals.undone, self._now(), LISTED)
        return [record.approval for record in records]

    async def get(self, id: str) -> Approval:
        """Show one approval, whatever its state."""
        return (await self._find(id)).approval

    async def decide(self, id: str, decision: Decision) -> Approval:
        """Decide a waiting call. `decision` is "approve" or "deny".

        Repeating a decision is harmless, and it is a conflict if another one stands. An approved
        call can still be denied until it starts.
        """
        if decision not in _STATES:
            raise InvalidInputError(f'decision must be "approve" or "deny", not {decision!r}')
        wanted = _STATES[decision]
        record = await self._find(id)
        address = record.approval.agent
        if wanted == "approved" and not self._shared:  # No other host could run it.
            self._intake.agent(address)
        state, changed = await self._writer.commit_soon(approvals.Decide(address, id, wanted))
        if state != wanted:
            raise ConflictError(f"Approval {id} {_FATES[state]}.")
        if changed:
            self._announce(state, record.approval)
        return attrs.evolve(record.approval, state=state)

    async def run(self) -> None:
        await self._signals.watch(approvals.SIGNAL, self._look)

    async def ask(self, tool: Tool, invocation: Invocation) -> ToolOutput:
        """Stands in for a guarded tool: it makes the request, and tells the model to wait."""
        address, now = invocation.address, self._now()
        expires = now + min(self._intake.agent(address).approval_timeout_seconds, _LONGEST_SECONDS)
        id = hashlib.sha256(self._intake.new_id().encode()).hexdigest()[:16]  # People type it.
        name, arguments = tool.spec.name, invocation.call.arguments
        dates = iso_time(now), iso_time(expires)
        approval = Approval(id, address, name, arguments, "pending", *dates, tool.server)
        channel, call = invocation.channel, _call_text(approval)
        others = await self._reader.read(approvals.pending_for, address, now)
        for other in others:
            if other.channel == channel and _call_text(other.approval) == call:
                return ToolOutput.of(_waiting_text(other.approval))
        if len(others) >= PER_ADDRESS:
            return ToolOutput.error(
                f"The call did not run: {PER_ADDRESS} wait for approval already."
            )
        self._unannounced[id] = approval
        record = ApprovalRecord(approval, expires, lasting_name(tool), channel, invocation.hops)
        request = Outgoing(f"approval_{id}", address, _request_text(approval), now, (), channel)
        effects = approvals.Ask(record, now), *self._outbox.post(request)
        return ToolOutput.of(_waiting_text(approval), *effects)

    async def _find(self, id: str) -> ApprovalRecord:
        record = await self._reader.read(approvals.find, id) if id.isprintable() else None
        if record is None:
            raise NotFoundError(f"There is no approval {id!r}.")
        return record

    def _announce(self, state: ApprovalState, approval: Approval) -> None:
        name = f"approval:{'requested' if state == 'pending' else state}"
        self._events.publish(name, attrs.evolve(approval, state=state), approval.agent)

    async def _look(self) -> float | None:
        if self._unannounced:
            for id in await self._reader.read(approvals.stored, list(self._unannounced)):
                self._announce("pending", self._unannounced.pop(id))
        if ahead := await self._reader.read(approvals.asked_in_the_future, self._now()):
            redatings = [approvals.Redate(each.approval.agent, each.approval.id) for each in ahead]
            await self._writer.commit(Atomic(redatings))
        records, earliest = await self._reader.read(approvals.overdue, self._now(), _BATCH)
        if records:
            expiries = [
                approvals.Decide(r.approval.agent, r.approval.id, "expired") for r in records
            ]
            results = await self._writer.commit(Atomic(expiries))
            for record, (state, changed) in zip(records, results, strict=True):
                if changed:
                    self._announce(state, record.approval)
        return earliest
