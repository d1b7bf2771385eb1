"""Approvals: asking, deciding and expiring.

No turn waits for one. The call returns at once, saying that it has not run, and the decision
comes back as a write. An approving write carries the stored call, and reading it runs that call.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import attrs

from tarry.approvals.texts import call_text, request_text, waiting_text
from tarry.messages import limits
from tarry.messages.access import OWNER, Grant
from tarry.messages.codec import iso_time
from tarry.messages.errors import ConflictError, InvalidInputError, NotFoundError
from tarry.messages.text import clean
from tarry.messages.work import (
    REQUEST_PREFIX,
    Approval,
    ApprovalRecord,
    ApprovalState,
    Outgoing,
    Verdict,
)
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

    async def pending(self, *, by: Grant = OWNER) -> list[Approval]:
        """The calls that wait for a decision, and then approved ones that have not started."""
        return await self._reader.read(approvals.listed, self._now(), by, decided_too=False)

    async def all(self, *, by: Grant = OWNER) -> list[Approval]:
        """As `pending`, and then the latest approvals that have been decided, newest first."""
        return await self._reader.read(approvals.listed, self._now(), by, decided_too=True)

    async def get(self, id: str, *, by: Grant = OWNER) -> Approval:
        """One approval, whatever its state."""
        return await self._reader.read(approvals.as_of_now, await self._find(id, by))

    async def decide(
        self, id: str, decision: Decision, reason: str | None = None, *, by: Grant = OWNER
    ) -> Approval:
        """Repeating a decision is harmless, and raises `ConflictError` if another one stands."""
        if decision not in _STATES:
            raise InvalidInputError(f'decision must be "approve" or "deny", not {decision!r}')
        if not isinstance(reason or "", str) or len(reason or "") > limits.REASON_CHARS:
            raise InvalidInputError(
                f"reason must be text of up to {limits.REASON_CHARS} characters"
            )
        verdict = Verdict(_STATES[decision], by, clean(reason or "").strip() or None)
        address = (await self._find(id, by)).approval.agent
        if verdict.state == "approved" and not self._shared:  # No other host could run it.
            self._intake.agent(address)
        decided = await self._writer.commit_soon(approvals.Decide(address, id, verdict))
        if decided is None:
            raise NotFoundError(f"There is no approval {id!r}. Its address has been erased.")
        approval, changed = decided
        if approval.state != verdict.state:
            whose = f" The decision was {approval.decided_by}'s." if approval.decided_by else ""
            raise ConflictError(f"Approval {id} {_FATES[approval.state]}.{whose}")
        if changed:
            self._announce(approval)
        return approval

    async def run(self) -> None:
        await self._signals.watch(approvals.SIGNAL, self._look)

    async def ask(self, tool: Tool, why: str | None, invocation: Invocation) -> ToolOutput:
        """Stands in for a guarded tool: it makes the request, and tells the model to wait."""
        address, now = invocation.address, self._now()
        expires = now + min(self._intake.agent(address).approval_timeout_seconds, _LONGEST_SECONDS)
        id = self._intake.new_short_id()
        name, arguments = tool.spec.name, invocation.call.arguments
        dates = iso_time(now), iso_time(expires)
        approval = Approval(
            id, address, name, arguments, "pending", *dates, tool.server, invocation.call.id, why
        )
        channel, call = invocation.channel, call_text(approval)
        others = await self._reader.read(approvals.pending_for, address, now)
        for other in others:
            if other.channel == channel and call_text(other.approval) == call:
                return ToolOutput.of(waiting_text(other.approval))
        if len(others) >= PER_ADDRESS:
            return ToolOutput.error(
                f"The call did not run: {PER_ADDRESS} wait for approval already."
            )
        self._unannounced[id] = approval
        record = ApprovalRecord(
            approval,
            expires,
            lasting_name(tool),
            channel,
            invocation.hops,
            invocation.origins,
            traceparent=invocation.traceparent,
        )
        request = Outgoing(REQUEST_PREFIX + id, address, request_text(approval), now, (), channel)
        effects = approvals.Ask(record, now), *self._outbox.post(request)
        return ToolOutput.of(waiting_text(approval), *effects)

    async def _find(self, id: str, by: Grant) -> ApprovalRecord:
        record = await self._reader.read(approvals.find, id) if id.isprintable() else None
        if record is None or not by.covers(record.approval.agent):
            raise NotFoundError(f"There is no approval {id!r}.")
        return record

    def _announce(self, approval: Approval) -> None:
        name = f"approval:{'requested' if approval.state == 'pending' else approval.state}"
        self._events.publish(name, approval, approval.agent)

    async def _look(self) -> float | None:
        if self._unannounced:
            for id in await self._reader.read(approvals.stored, list(self._unannounced)):
                self._announce(self._unannounced.pop(id))
        if ahead := await self._reader.read(approvals.asked_in_the_future, self._now()):
            redatings = [approvals.Redate(each.approval.agent, each.approval.id) for each in ahead]
            await self._writer.commit(Atomic(redatings))
        records, earliest = await self._reader.read(approvals.overdue, self._now(), _BATCH)
        if records:
            expiries = [
                approvals.Decide(r.approval.agent, r.approval.id, Verdict("expired"))
                for r in records
            ]
            for approval, changed in filter(None, await self._writer.commit(Atomic(expiries))):
                if changed:
                    self._announce(approval)
        return earliest
