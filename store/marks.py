"""Reset, hide, undo and redo. Each changes the model's view of a history, and never the history."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import TypeVar

import attrs

from tarry.messages.codec import to_json
from tarry.messages.conversations import NothingToChangeError, ViewChange
from tarry.messages.errors import ConflictError
from tarry.messages.history import Hidden, View
from tarry.messages.work import REQUEST_PREFIX
from tarry.store import approvals, outbox, queue, timers
from tarry.store.address import Address, PendingWork
from tarry.store.database import Database
from tarry.store.operation import AddressOperation
from tarry.store.outline import Outline, Walker, covers_hidden
from tarry.store.queue import LANDING_WRITES
from tarry.store.schema import Place
from tarry.store.transaction import Transaction

T = TypeVar("T")

MOST_MARKS = 500  # An address keeps so many hidden stretches and undone turns since its last reset.
_FIRST_WAKING = "SELECT min(seq) FROM entries WHERE address = ? AND seq > ? AND wake IS NOT NULL"
_REMINDER_SET = re.compile(r"Reminder (\w+) is set")
_NEWEST_UNSENT = "SELECT id FROM outbox WHERE address = ? ORDER BY n DESC LIMIT 200"


@attrs.frozen
class BetweenTurns(AddressOperation[T | ConflictError]):
    """A change that needs the address to be out of its turn. One that is refused gives why."""

    def apply(self, tx: Transaction) -> T | ConflictError:
        address = tx.address(self.address)
        if address.pending.turn:
            return ConflictError(f"{self.address} is in a turn. Wait for its end, or cancel it.")
        return self.change(tx, address)

    @abstractmethod
    def change(self, tx: Transaction, address: Address) -> T | ConflictError: ...


@attrs.frozen
class Reset(BetweenTurns[int]):
    """Put the history out of the model's reach, up to the first write that is owed a turn.

    Gives the seq of the last entry that is out of reach.
    """

    def change(self, tx: Transaction, address: Address) -> int:
        pending, view = address.pending, address.pending.view
        [(owed,)] = tx.entries(_FIRST_WAKING, (address.name, address.read_mark))
        through: int = owed - 1 if owed else address.head
        before = to_json(PendingWork(view=view, origins=pending.origins)).decode()
        sql = "INSERT INTO resets VALUES (?, ?, ?) ON CONFLICT (address, through) DO NOTHING"
        tx.db.query(sql, (address.name, through, before))
        hidden = tuple(each for each in view.hidden if each.last > through)
        pending.view = View(through, reset=through, hidden=hidden, room_tokens=view.room_tokens)
        pending.origins = {name: seq for name, seq in pending.origins.items() if seq > through}
        return through


def _add_marks(
    walker: Walker, address: Address, marks: list[Hidden], count: int
) -> ViewChange | ConflictError:
    view = address.pending.view
    if len(view.hidden) + len(marks) > MOST_MARKS:
        return ConflictError(f"{address.name} has {MOST_MARKS} hidden parts. Reset it first.")
    # A signed thinking block holds only after the very request that led to it.
    view = attrs.evolve(view, hidden=(*view.hidden, *marks), thinking_floor=address.head)
    first, last = min(each.first for each in marks), max(each.last for each in marks)
    if view.summary and covers_hidden(view.summary, view.floor, view.hidden):
        view = walker.with_earlier_summary(view, first)
    address.pending.view = view
    return ViewChange(count, first, last, walker.last_visible())


def _hide(walker: Walker, address: Address, first: int, last: int) -> ViewChange | ConflictError:
    """The stretch is widened, so that no call is parted from its results."""
    if walker.count(first, last) == 0:
        return ConflictError(f"{address.name} has no entry from {first} to {last}.")
    if next(walker.walk(first - 1, last, backwards=False)).role == "tool":
        first = next(it.seq for it in walker.walk(0, first, backwards=True) if it.role != "tool")
    later = walker.walk(last, address.head, backwards=False)
    last = max([last, *[it.seq for it in takewhile(lambda it: it.role == "tool", later)]])
    mark = Hidden(first, last, address.head)
    return _add_marks(walker, address, [mark], walker.count(first, last))


@attrs.frozen
class Hide(BetweenTurns[ViewChange]):
    """Hide the entries from `first` through `last`."""

    first: int
    last: int

    def change(self, tx: Transaction, address: Address) -> ViewChange | ConflictError:
        if self.last > address.head:
            return ConflictError(f"The history of {address.name} ends at {address.head}.")
        if self.last <= (reset := address.pending.view.reset):
            return ConflictError(f"The entries up to {reset} are out of reach already, by a reset.")
        for stored in approvals.unread_approving(tx, address):
            if self.first <= (stored.seq or 0) <= self.last:
                return ConflictError(f"Entry {stored.seq} has an approved call. Deny that first.")
        return _hide(Walker(tx, address), address, max(self.first, reset + 1), self.last)


@attrs.frozen
class _TakingBack(BetweenTurns[ViewChange]):
    """A change that also withdraws what the entries that it takes have left waiting."""

    count: int

    def locks(self, db: Database) -> list[str]:
        ids = [id for (id,) in db.query(_NEWEST_UNSENT, (self.address,))]
        return [name for id in ids for name in outbox.Discard(id).locks(db)]

    def apply(self, tx: Transaction) -> ViewChange | ConflictError:
        """A reply that was stored after the locks were chosen could not be withdrawn."""
        if not all(map(tx.has_lock, self.locks(tx.db))):
            return ConflictError(f"{self.address} has replied at this very moment. Try again.")
        return super().apply(tx)

    def withdraw(self, tx: Transaction, walker: Walker, taken: Iterable[Outline]) -> None:
        """Approvals and reminders are found by the results that name them, as in format 1 too."""
        own = [entry for entry in taken if not entry.is_write]
        results = "\n".join(entry.start for entry in own if entry.role == "tool")
        messages = [walker.entry(entry.seq).message for entry in own if entry.role != "tool"]
        call_ids = [call.id for message in messages for call in message.calls]
        unsent = {*call_ids, *[message.reply_id for message in messages]}
        for record in approvals.waiting_at(tx.db, self.address):
            asked = record.approval
            if asked.call_id in call_ids if asked.call_id else asked.id in results:
                approvals.void(tx, record)
                unsent.add(REQUEST_PREFIX + asked.id)
        reminder_ids = _REMINDER_SET.findall(results)
        for reminder in timers.reminders_of(tx.db, self.address):
            if reminder.id in reminder_ids:
                timers.EndReminder(reminder).apply(tx)
        for id in reminder_ids:  # One that has fired may still be unread.
            fired = queue.find(tx, self.address, f"reminder:{id}")
            if fired and fired.is_unread(tx.read_mark(self.address)):
                queue.remove(tx, tx.address(self.address), fired, Place.RETRACTED)
        for (id,) in tx.db.query(_NEWEST_UNSENT, (self.address,)):
            if id in unsent:
                outbox.Discard(id).apply(tx)


@attrs.frozen
class UndoEntries(_TakingBack):
    """Hide the last `count` entries that the model can see, of any role. One has to remain."""

    def change(self, tx: Transaction, address: Address) -> ViewChange | ConflictError:
        walker = Walker(tx, address)
        entries = list(islice(walker.visible(address.head), self.count + 1))
        if len(entries) <= self.count:
            return ConflictError(f"{address.name} shows {len(entries)} entries, and one must stay.")
        changed = _hide(walker, address, entries[self.count - 1].seq, entries[0].seq)
        if isinstance(changed, ViewChange):
            self.withdraw(
                tx, walker, walker.walk(changed.first - 1, changed.through, backwards=True)
            )
            hidden_before = walker.count(entries[self.count - 1].seq, entries[0].seq) - self.count
            return attrs.evolve(changed, count=changed.count - hidden_before)
        return changed


@attrs.frozen
class Undo(_TakingBack):
    """Take back the model's and its tools' entries of the last `count` turns."""

    def change(self, tx: Transaction, address: Address) -> ViewChange | ConflictError:
        walker = Walker(tx, address)
        turns = list(islice(_turns_in(walker.visible(address.read_mark)), self.count))
        if not turns:
            return NothingToChangeError(f"{address.name} has no turn to undo.")
        marks = [Hidden(turn[-1].seq, turn[0].seq, address.head, is_undo=True) for turn in turns]
        changed = _add_marks(walker, address, marks, len(marks))
        if isinstance(changed, ViewChange):
            self.withdraw(tx, walker, [entry for turn in turns for entry in turn])
        return changed


def _turns_in(backwards: Iterable[Outline]) -> Iterable[list[Outline]]:
    """The own entries of each turn. Both the turns and their entries come newest first."""
    turn: list[Outline] = []
    writes_in_a_row = 0
    for entry in backwards:
        writes_in_a_row = writes_in_a_row + 1 if entry.is_write else 0
        # No more writes than that land between two steps, so the turn had begun by then.
        if turn and (entry.closes_turn or writes_in_a_row > LANDING_WRITES):
            yield turn
            turn = []
        if not entry.is_write and not entry.is_said:
            turn.append(entry)
    if turn:
        yield turn


@attrs.frozen
class Redo(BetweenTurns[ViewChange]):
    """Put back the last `count` turns that were undone, if nothing has been done since."""

    count: int

    def change(self, tx: Transaction, address: Address) -> ViewChange | ConflictError:
        view = address.pending.view
        latest = takewhile(
            lambda it: it.is_undo and it.head >= address.read_mark, view.hidden[::-1]
        )
        marks = list(islice(latest, self.count))
        if not marks:
            why = "Only an undo can be redone, and only before the next turn, hide or reset."
            return NothingToChangeError(f"{address.name} has no turn to redo. {why}")
        address.pending.view = attrs.evolve(view, hidden=view.hidden[: -len(marks)])
        first, last = min(each.first for each in marks), max(each.last for each in marks)
        return ViewChange(len(marks), first, last, Walker(tx, address).last_visible())
