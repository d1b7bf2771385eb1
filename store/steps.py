"""A turn's commits: `BeginTurn` opens it, and each `Step` adds to it.

Queued writes land in `BeginTurn`, and in a `Step` that comes just before a request to the model.
"""

import math
from typing import Any, Literal

import attrs

from tarry.messages.codec import to_json
from tarry.messages.frozen import statically_frozen
from tarry.messages.history import Entry, Message, View
from tarry.messages.turns import SetAside, StepResult, StepStatus, Turn
from tarry.messages.writes import AT_ONCE
from tarry.store import admission, alarms, erased, queue, spare_alarms
from tarry.store.address import Address
from tarry.store.database import Database, Row
from tarry.store.operation import AddressOperation, Operation
from tarry.store.outbox import Post
from tarry.store.reads import entry_from_row
from tarry.store.schema import Place
from tarry.store.transaction import NewEntry, Transaction

# A turn keeps the result of its `BeginTurn` to its end. It reads a larger batch from the store
# instead, a few turns at a time, and keeps only what fits its context.
_OPENING_BYTES = 256 << 10


def _land(
    tx: Transaction, address: Address, budget_bytes: int, most_returned_bytes: float = math.inf
) -> list[Row]:
    if tx.over_cap:
        admission.admit_for_landing(tx, address, budget_bytes)
    return queue.land(tx, address, budget_bytes, most_returned_bytes)


def mark_read(tx: Transaction, address: Address) -> None:
    address.read_mark, turn = address.head, address.pending.turn
    if not address.pending.alarms:
        return
    if turn and alarms.has_urgent_cause(address.pending.alarms):
        turn.is_urgent = True
    spare_alarms.bring_for_reading(tx.db, address.name, address.pending.alarms, tx.now)
    alarms.read_causes(address.pending.alarms, tx.now, blocked=address.pending.blocked)


def owe_turn(tx: Transaction, address: Address, channel_key: str | None) -> None:
    """Make a turn due at once, as if a waking write had landed."""
    alarms.add_cause(address.pending.alarms, AT_ONCE, tx.now)
    alarms.land_cause(address.pending.alarms, AT_ONCE.group)
    address.pending.channel_key = channel_key


def result_of(status: StepStatus, address: Address, turn: Turn, entries: list[Entry]) -> StepResult:
    pending = address.pending
    origins = tuple(pending.origins)
    return StepResult(status, address.head, pending.view, turn, entries, origins, pending.settings)


@attrs.frozen
class BeginTurn(AddressOperation[StepResult]):
    """Take over an interrupted turn, or else land a batch and begin a turn if one is owed."""

    budget_bytes: int
    rendered: bool = False  # The coalescer has just rendered the address's deferred notices.
    may_resume: bool = True  # If false, a turn that is open already is left alone.

    def apply(self, tx: Transaction) -> StepResult:
        address = tx.address(self.address)
        pending = address.pending
        turn = pending.turn
        if not tx.serving or (turn and (not self.may_resume or tx.is_elsewhere(turn.owner))):
            return StepResult("idle", address.head, pending.view)
        if turn:
            crashed = not turn.was_stopped
            turn.recoveries += bool(turn.running and crashed)
            turn.owner, turn.was_stopped, turn.set_aside = tx.host, False, None
            return attrs.evolve(result_of("resumed", address, turn, []), follows_crash=crashed)
        if pending.is_paused:  # Writes still land, so that whoever has taken over can read them.
            _land(tx, address, self.budget_bytes, most_returned_bytes=0)
            return StepResult("idle", address.head, pending.view)
        if pending.unrendered and not self.rendered and alarms.is_due(pending.alarms, tx.now):
            return StepResult("unrendered", address.head, pending.view)
        rows = _land(tx, address, self.budget_bytes, _OPENING_BYTES)
        # Writes land in order. If a write that is due waits behind those of another channel, that
        # channel takes its turn now, even if its own alarm is not due.
        blocks_due_write = pending.blocked and alarms.is_due(pending.alarms, tx.now)
        if not blocks_due_write and not alarms.owes_turn(pending.alarms, tx.now):
            return StepResult("idle", address.head, pending.view)
        pending.turn = Turn(owner=tx.host, after=address.read_mark, channel_key=pending.channel_key)
        if self.address in tx.erasures:
            pending.turn.erased_at = erased.date_of(tx.db, self.address)
        mark_read(tx, address)
        entries = [entry_from_row(row) for row in rows]
        return result_of("done", address, pending.turn, entries)


@statically_frozen
class Step(Operation[StepResult]):
    """Add to the history of an open turn. `then` says what the agent does once the step is stored.

    wait   The agent goes on with what it was doing.
    think  The agent sends a request as soon as every call has its result. At that point, the
           step lands what is queued and moves the read mark.
    end    The turn is over.
    """

    address: str
    then: Literal["wait", "think", "end"] = "wait"
    messages: tuple[Message, ...] = ()
    # This bookkeeping is stored even if the turn has been cancelled.
    also: tuple[Operation[Any], ...] = ()
    # These act outside the turn, as by posting a reply. A cancel refuses them.
    effects: tuple[Operation[Any], ...] = ()
    view: View | None = None  # A `summary` of -1 means the last of `messages`.
    budget_bytes: int = 0
    rendered: bool = False
    # The open turn must have this `after`, since a host that has lost a turn may own the next.
    turn_after: int | None = None

    @property
    def addresses(self) -> tuple[str, ...]:
        others = self.also + self.effects
        return (self.address, *[name for other in others for name in other.addresses])

    def locks(self, db: Database) -> list[str]:
        return [name for other in self.also + self.effects for name in other.locks(db)]

    def apply(self, tx: Transaction) -> StepResult:
        address = tx.address(self.address)
        pending, turn = address.pending, address.pending.turn
        if turn is None or turn.owner != tx.host or self.turn_after not in (None, turn.after):
            return StepResult("fenced", address.head, pending.view)
        for other in self.also:
            other.apply(tx)
        if turn.cancelled and self._has_effects():
            return result_of("cancelled", address, turn, [])
        entries = [append(tx, address, turn, message) for message in self.messages]
        if view := self.view:
            pending.view = attrs.evolve(view, summary=address.head) if view.summary < 0 else view
        for other in self.effects:
            if not (pending.is_muted and isinstance(other, Post)):
                other.apply(tx)
        status: Literal["done", "unrendered"] = "done"
        if self.then == "end":
            pending.turn, pending.blocked = None, False
            if turn.is_followed and not turn.cancelled:
                owe_turn(tx, address, turn.channel_key)
            tx.signals.add(f"{queue.REPLY_SIGNAL} {self.address}")
        elif self.then == "think" and tx.serving and not (turn.running or turn.cancelled):
            if pending.unrendered and not self.rendered:
                status = "unrendered"
            else:
                entries += map(entry_from_row, _land(tx, address, self.budget_bytes))
                mark_read(tx, address)
                turn.must_read = False
        return result_of(status, address, turn, entries)

    def _has_effects(self) -> bool:
        """Whether the step does more than record what has happened. A cancelled turn may not."""
        is_reply = self.then == "end" and self.messages[-1].ending != "cancelled"
        return is_reply or bool(self.effects)


@attrs.frozen
class NoteStop(AddressOperation[None]):
    """Record that a turn has been stopped or must wait, so that a crash cuts off no work of it."""

    is_stopped: bool = True  # False takes the note back, as the turn calls its model again.

    def apply(self, tx: Transaction) -> None:
        turn = tx.address(self.address).pending.turn
        if turn and turn.owner == tx.host:
            turn.was_stopped = self.is_stopped


@attrs.frozen
class SetTurnAside(AddressOperation[None]):
    """Leave a turn open, and let its address sleep. `BeginTurn` takes it up again."""

    aside: SetAside

    def apply(self, tx: Transaction) -> None:
        turn = tx.address(self.address).pending.turn
        if turn and turn.owner == tx.host:
            turn.was_stopped, turn.set_aside = True, self.aside


def append(tx: Transaction, address: Address, turn: Turn, message: Message) -> Entry:
    """Add one of the turn's own messages to the history."""
    if message.role == "assistant":
        turn.steps += 1
        turn.calls_started = turn.was_stopped = False
    elif message.call_id:
        turn.running.pop(message.call_id, None)
        if not turn.running and not message.is_error:
            turn.recoveries = 0
    address.head += 1
    address.read_mark = address.head  # Nothing lands unread in a turn, so this skips no write.
    if message.origins:
        address.note_origins(message.origins)
    body = to_json(message)
    tx.new_entries.append(
        NewEntry(
            address.name,
            int(Place.HISTORY),
            address.head,
            tx.now,
            len(body),
            body.decode(),
            closes_turn=int(message.ending is not None),
        )
    )
    return Entry(address.head, tx.now, message)
