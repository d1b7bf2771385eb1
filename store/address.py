"""One row of `addresses`: all that a commit needs to know of an address, at a fixed size."""

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.history import View
from tarry.messages.turns import QueueState, Turn
from tarry.store.alarms import Alarms, next_due
from tarry.store.database import Row

COLUMNS = "name, head, read_mark, queued, queued_bytes, since, busy, agenda, gaps"
WHOLE_HISTORY = View()


@attrs.define
class PendingWork:
    alarms: Alarms = attrs.Factory(dict)
    turn: Turn | None = None
    unrendered: int = 0
    view: View = WHOLE_HISTORY
    channel_key: str | None = (
        None  # That of the waking writes that have landed unread, if there are any.
    )
    blocked: bool = False  # The first queued write wakes in another lane, so it waits for a turn.


@attrs.define
class Address:
    name: str
    head: int = 0
    read_mark: int = 0
    queued: int = 0
    queued_bytes: int = 0
    since: float = 0.0
    was_busy: bool = False
    pending: PendingWork = attrs.Factory(PendingWork)
    gaps: int = 0  # How many writes their senders have taken out of the history again.

    @classmethod
    def from_row(cls, row: Row) -> "Address":
        *counts, pending, gaps = row
        return cls(*counts, from_json(pending, PendingWork) if pending else PendingWork(), gaps)  # type: ignore[call-arg]

    def to_row(self) -> Row:
        pending = self.pending
        plain = not (pending.alarms or pending.turn or pending.unrendered)
        return (
            self.name,
            self.head,
            self.read_mark,
            self.queued,
            self.queued_bytes,
            self.since,
            int(self.busy),
            None if plain and pending.view is WHOLE_HISTORY else to_json(pending).decode(),
            self.gaps,
        )

    @property
    def busy(self) -> bool:
        pending = self.pending
        return bool(
            self.queued or pending.turn or (pending.alarms and next_due(pending.alarms) is not None)
        )

    def queue_state(self, *, elsewhere: bool) -> QueueState:
        alarms, turn = self.pending.alarms, self.pending.turn
        return QueueState(
            self.queued,
            self.queued_bytes,
            self.since,
            due=next_due(alarms),
            in_turn=turn is not None,
            elsewhere=elsewhere,
            cancelled=turn is not None and turn.cancelled,
            blocked=self.pending.blocked,
            set_at=max([alarm.set_at for alarm in alarms.values()], default=0.0),
        )

    def enqueue(self, size: int, at: float) -> None:
        if not self.queued:
            self.since = at
        self.queued += 1
        self.queued_bytes += size

    def dequeue(self, size: int) -> None:
        self.queued -= 1
        self.queued_bytes -= size
