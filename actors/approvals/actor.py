"""Approvals: asking, deciding and expiring.

No turn waits for one. The call returns at once, saying that it has not run, and the decision
comes back as a write. An approving write carries the stored call, and reading it runs that call.
"""

import hashlib
from collections.abc import Callable, Mapping

import attrs
import orjson
import trio

from tarry.actors.agent.kit import Kit
from tarry.actors.approvals.guard import Guard
from tarry.actors.core import Core
from tarry.actors.outbox.actor import Outbox
from tarry.actors.tools.base import Invocation, Tool, ToolOutput
from tarry.actors.tools.toolbox import lasting_name
from tarry.actors.watching import watch
from tarry.messages.codec import iso_time
from tarry.messages.errors import ConflictError, InvalidInputError, NotFoundError
from tarry.messages.text import printable
from tarry.messages.work import Approval, ApprovalRecord, ApprovalState, Outgoing
from tarry.store import approvals
from tarry.store.together import Together

LISTED = 10_000
PER_ADDRESS = 100
_BATCH = 256
_LONGEST_SECONDS = 100 * 366 * 86_400  # Keeps the expiry a date that can be written.
_STATES: dict[str, ApprovalState] = {"approve": "approved", "deny": "denied"}
_FATES: dict[ApprovalState, str] = {
    "approved": "was approved already, and its call has started",
    "denied": "was denied already",
    "expired": "has expired",
}


def _call_text(approval: Approval) -> str:
    """What a person is shown. No control code can make it look like another call."""
    arguments = orjson.dumps(approval.arguments, option=orjson.OPT_SORT_KEYS).decode()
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


class Approvals:
    def __init__(
        self, core: Core, kits: Mapping[str, Kit], outbox: Outbox, has_listed: Callable[[str], bool]
    ) -> None:
        guarded = [kit for kit in kits.values() if kit.config.approve]
        self.guards = {kit.name: Guard(kit, self._ask, has_listed, core.alerts) for kit in guarded}
        self._core = core
        self._outbox = outbox
        self._unannounced: dict[str, Approval] = {}  # Asked here, and not yet seen in the store.

    async def pending(self) -> list[Approval]:
        """Those that wait for a decision, and then the approved calls that have not started."""
        records = await self._core.reader.read(approvals.undone, self._core.now(), LISTED)
        return [record.approval for record in records]

    async def get(self, id: str) -> Approval:
        return (await self._find(id)).approval

    async def decide(self, id: str, decision: str) -> Approval:
        """Repeating a decision is harmless. Raises `ConflictError` if another one stands.

        An approved call can still be denied until it starts.
        """
        if decision not in _STATES:
            raise InvalidInputError(f'decision must be "approve" or "deny", not {decision!r}')
        core, wanted = self._core, _STATES[decision]
        record = await self._find(id)
        address = record.approval.agent
        if wanted == "approved" and not core.store.backend.shared:  # No other host could run it.
            core.intake.agent(address)
        state, changed = await core.journal.commit_soon(approvals.Decide(id, address, wanted))
        if state != wanted:
            raise ConflictError(f"Approval {id} {_FATES[state]}.")
        if changed:
            self._announce(state, record.approval)
        return attrs.evolve(record.approval, state=state)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            for guard in self.guards.values():
                nursery.start_soon(guard.check_once_started)
            await watch(self._core, approvals.SIGNAL, self._look)

    async def _ask(self, tool: Tool, invocation: Invocation) -> ToolOutput:
        core, address, now = self._core, invocation.address, self._core.now()
        expires = now + min(core.intake.agent(address).approval_timeout_seconds, _LONGEST_SECONDS)
        id = hashlib.sha256(core.intake.new_id().encode()).hexdigest()[:16]  # People type it.
        name, arguments = tool.spec.name, invocation.call.arguments
        dates = iso_time(now), iso_time(expires)
        approval = Approval(id, address, name, arguments, "pending", *dates, tool.server)
        channel, call = invocation.channel, _call_text(approval)
        others = await core.reader.read(approvals.pending_for, address, now)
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
        record = await self._core.reader.read(approvals.find, id) if id.isprintable() else None
        if record is None:
            raise NotFoundError(f"There is no approval {id!r}.")
        return record

    def _announce(self, state: ApprovalState, approval: Approval) -> None:
        name = f"approval:{'requested' if state == 'pending' else state}"
        self._core.events.publish(name, attrs.evolve(approval, state=state), approval.agent)

    async def _look(self) -> float | None:
        core = self._core
        if self._unannounced:
            for id in await core.reader.read(approvals.stored, list(self._unannounced)):
                self._announce("pending", self._unannounced.pop(id))
        if ahead := await core.reader.read(approvals.asked_in_the_future, core.now()):
            redatings = [approvals.Redate(each.approval.id, each.approval.agent) for each in ahead]
            await core.journal.commit(Together(redatings))
        records, earliest = await core.reader.read(approvals.overdue, core.now(), _BATCH)
        if records:
            expiries = [
                approvals.Decide(r.approval.id, r.approval.agent, "expired") for r in records
            ]
            results = await core.journal.commit(Together(expiries))
            for record, (state, changed) in zip(records, results, strict=True):
                if changed:
                    self._announce(state, record.approval)
        return earliest
