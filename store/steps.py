"""A turn's commits. Writes land only in `BeginTurn` and a `Step` before a request."""

from typing import Any, Literal

import attrs

from tarry.messages.codec import to_json
from tarry.messages.history import Entry, Message, View
from tarry.messages.turns import StepResult, Turn
from tarry.store import admission, alarms, queue
from tarry.store.address import Address
from tarry.store.database import Database, Row
from tarry.store.operation import Operation
from tarry.store.reads import entry_from_row
from tarry.store.schema import Place
from tarry.store.transaction import Transaction


def _land(tx: Transaction, address: Address, budget_bytes: int) -> list[Row]:
    if tx.over_cap:
        admission.admit_for_landing(tx, address, budget_bytes)
    return queue.land(tx, address, budget_bytes)


def _mark_read(tx: Transaction, address: Address) -> None:
    address.read_mark = address.head
    alarms.read_causes(address.pending.alarms, tx.now, blocked=address.pending.blocked)


@attrs.frozen
class BeginTurn(Operation[StepResult]):
    """Take up an interrupted turn; or land a batch, and begin a turn if one is owed."""

    address: str
    budget_bytes: int
    rendered: bool = False  # The coalescer has just rendered the address's deferred notices.
    may_resume: bool = True  # If false, a turn that is open already is left alone.

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.address,)

    def apply(self, tx: Transaction) -> StepResult:
        address = tx.address(self.address)
        pending = address.pending
        turn = pending.turn
        if not tx.serving or (turn and (not self.may_resume or tx.is_elsewhere(turn.owner))):
            return StepResult("idle", address.head, pending.view)
        if turn:
            turn.recoveries += bool(turn.running and not turn.was_stopped)
            turn.owner, turn.was_stopped = tx.host, False
            return StepResult("resumed", address.head, pending.view, pending.turn)
        if pending.unrendered and not self.rendered and alarms.is_due(pending.alarms, tx.now):
            return StepResult("unrendered", address.head, pending.view)
        rows = _land(tx, address, self.budget_bytes)
        # Writes land in order, so a wake that is due makes the lane ahead of it take its turn now.
        is_in_the_way = pending.blocked and alarms.is_due(pending.alarms, tx.now)
        if not is_in_the_way and not alarms.owes_turn(pending.alarms, tx.now):
            return StepResult("idle", address.head, pending.view)
        pending.turn = Turn(tx.host, address.read_mark, channel_key=pending.channel_key)
        _mark_read(tx, address)
        entries = [entry_from_row(row) for row in rows]
        return StepResult("done", address.head, pending.view, pending.turn, entries)


@attrs.frozen
class Step(Operation[StepResult]):
    """Add to the history of an open turn. `then` says what the agent does once it is stored.

    wait: nothing new. think: send a request as soon as every call has its result, so at that point
    land what is queued and move the read mark. end: nothing, ever; the turn is over.
    """

    address: str
    then: Literal["wait", "think", "end"] = "wait"
    messages: tuple[Message, ...] = ()
    also: tuple[Operation[Any], ...] = ()  # Bookkeeping, which is stored even if the rest is not.
    effects: tuple[Operation[Any], ...] = ()  # What leaves the turn, such as a reply to post.
    view: View | None = None  # A `summary` of -1 means the last of `messages`.
    budget_bytes: int = 0
    rendered: bool = False

    @property
    def addresses(self) -> tuple[str, ...]:
        others = self.also + self.effects
        return (self.address, *[name for other in others for name in other.addresses])

    def locks(self, db: Database) -> list[str]:
        return [name for other in self.also + self.effects for name in other.locks(db)]

    def apply(self, tx: Transaction) -> StepResult:
        address = tx.address(self.address)
        pending, turn = address.pending, address.pending.turn
        if turn is None or turn.owner != tx.host:
            return StepResult("fenced", address.head, pending.view)
        for other in self.also:
            other.apply(tx)
        if turn.cancelled and self._goes_on():
            return StepResult("cancelled", address.head, pending.view, turn)
        entries = [append(tx, address, turn, message) for message in self.messages]
        if view := self.view:
            pending.view = attrs.evolve(view, summary=address.head) if view.summary < 0 else view
        for other in self.effects:
            other.apply(tx)
        status: Literal["done", "unrendered"] = "done"
        if self.then == "end":
            pending.turn, pending.blocked = None, False
            if tx.shared:
                tx.signals.add(f"reply {self.address}")
        elif self.then == "think" and tx.serving and not (turn.running or turn.cancelled):
            if pending.unrendered and not self.rendered:
                status = "unrendered"
            else:
                entries += map(entry_from_row, _land(tx, address, self.budget_bytes))
                _mark_read(tx, address)
                turn.must_read = False
        return StepResult(status, address.head, pending.view, turn, entries)

    def _goes_on(self) -> bool:
        """Whether it does more than record what has happened, which a cancelled turn may not."""
        is_reply = self.then == "end" and self.messages[-1].ending != "cancelled"
        return is_reply or bool(self.effects)


@attrs.frozen
class NoteStop(Operation[None]):
    """Record that an orderly stop cuts off a turn's calls, so that they are not blamed for it."""

    address: str

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.address,)

    def apply(self, tx: Transaction) -> None:
        turn = tx.address(self.address).pending.turn
        if turn and turn.owner == tx.host:
            turn.was_stopped = True


def append(tx: Transaction, address: Address, turn: Turn, message: Message) -> Entry:
    """Add one of the turn's own messages to the history."""
    if message.role == "assistant":
        turn.steps += 1
        turn.calls_started = False
    elif message.call_id:
        turn.running.pop(message.call_id, None)
        if not turn.running and not message.is_error:
            turn.recoveries = 0
    address.head += 1
    address.read_mark = address.head  # Nothing lands unread in a turn, so this skips no write.
    body = to_json(message)
    closes = int(message.ending is not None)
    place, seq, size = int(Place.HISTORY), address.head, len(body)
    tx.add_entry(
        (address.name, None, place, seq, tx.now, 0.0, size, closes, None, None, None, body.decode())
    )
    return Entry(address.head, tx.now, message)
