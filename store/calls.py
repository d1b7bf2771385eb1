"""The commit that starts a round of tool calls. It has the last word on which of them may run."""

from typing import Any

import attrs

from tarry.messages import results
from tarry.messages.frozen import statically_frozen
from tarry.messages.history import Message
from tarry.messages.turns import CallKind, StepResult, Turn
from tarry.store import approvals, queue, subjects
from tarry.store.address import Address
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.steps import Step, append, result_of
from tarry.store.transaction import Transaction

# A turn's calls are held back at most this often, so that a busy channel cannot stop them for ever.
MOST_HOLDS = 2


@statically_frozen
class CallStart:
    """One call that is about to start."""

    id: str
    kind: CallKind
    may_be_held: bool  # The call must not start while a waking write is unread.
    approval_id: str | None = None


@statically_frozen
class StartCalls(Operation[StepResult]):
    """Store `messages`, and mark the calls as running.

    A call that may not run gets an error as its result, in the same commit.
    """

    address: str
    calls: tuple[CallStart, ...]
    messages: tuple[Message, ...] = ()
    also: tuple[Operation[Any], ...] = ()
    turn_after: int | None = None  # This fences it, as it does a `Step`.

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.address, *[name for other in self.also for name in other.addresses])

    def locks(self, db: Database) -> list[str]:
        return [name for other in self.also for name in other.locks(db)]

    def apply(self, tx: Transaction) -> StepResult:
        address = tx.address(self.address)
        is_cancelled = address.pending.turn is not None and address.pending.turn.cancelled
        messages = () if is_cancelled else self.messages
        step = Step(self.address, messages=messages, also=self.also, turn_after=self.turn_after)
        step_result = step.apply(tx)
        turn = step_result.turn
        if turn is None:
            return step_result
        if is_cancelled:
            return attrs.evolve(step_result, status="cancelled")
        is_held = self._hold(tx, address, turn)
        turn.calls_started = True
        for call in self.calls:
            if is_held and call.may_be_held:
                refusal = results.HELD
            elif call.approval_id and not approvals.start(tx, call.approval_id):
                refusal = results.WITHDRAWN
            else:
                turn.running[call.id] = call.kind
                continue
            result = results.error_result(call.id, refusal)
            step_result.entries.append(append(tx, address, turn, result))
        return result_of("done", address, turn, step_result.entries)

    def _hold(self, tx: Transaction, address: Address, turn: Turn) -> bool:
        """Whether to hold the calls back, because a new write for this turn is still unread."""
        if not address.pending.alarms or turn.times_held == MOST_HOLDS:
            return False
        if not any(call.may_be_held for call in self.calls):
            return False
        is_queued = queue.has_waking_write(tx, address, turn.channel_key)
        if is_queued or subjects.has_waking_notice(tx, address, turn.channel_key):
            turn.times_held += 1
            turn.must_read = True
            return True
        return False
