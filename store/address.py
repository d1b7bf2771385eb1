"""One row of `addresses`: all that a commit needs to know of an address, at a fixed size."""

from typing import Literal

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.history import View
from tarry.store.alarms import Alarms, next_due
from tarry.store.database import Row

COLUMNS = "name, head, read_mark, queued, queued_bytes, since, busy, agenda, gaps"
WHOLE_HISTORY = View()

# What a crash in mid-call leaves. atomic: nothing, as all that the call does is committed with its
# result. idempotent: perhaps its effect, which a second run does not double. once: perhaps its
# effect, so it must not run again.
CallKind = Literal["atomic", "idempotent", "once"]


@attrs.define
class Turn:
    """A turn that has begun and not ended."""

    owner: str  # The fencing token: only this run of this host may store its steps.
    after: int  # It answers the entries past this seq.
    steps: int = 0
    calls_started: bool = False
    cancelled: bool = False
    lane: str | None = None  # Where its reply goes. None stands for no channel.
    running: dict[str, CallKind] = attrs.Factory(dict)  # The started calls that have no result.
    recoveries: int = 0  # Its crashes in mid-call, since a round last ended well.
    was_stopped: bool = False  # An orderly stop, and not a crash, has cut off its calls.
    times_held: int = 0  # How often its calls were held back for a write that had just come.
    must_read: bool = False  # It has not yet had the chance to read that write.


@attrs.define
class Agenda:
    alarms: Alarms = attrs.Factory(dict)
    turn: Turn | None = None
    unrendered: int = 0
    view: View = WHOLE_HISTORY
    lane: str | None = None  # That of the waking writes that have landed unread, if there are any.
    blocked: bool = False  # The first queued write wakes in another lane, so it waits for a turn.


@attrs.frozen
class Backlog:
    """The work that an address has waiting."""

    queued: int
    queued_bytes: int
    since: float  # When the oldest queued write was accepted.
    due: float | None  # When it is owed a turn.
    in_turn: bool
    elsewhere: bool  # Another host is running that turn.
    cancelled: bool  # That turn is to end.
    blocked: bool  # Nothing can land before a turn has run.
    set_at: float  # What the clock said when `due` was last worked out.

    def wait_seconds(self, now: float) -> float | None:
        """How long until this host has something to do for it, or None if it has nothing."""
        if self.elsewhere:
            return None
        if (self.queued and not self.blocked) or self.in_turn or now < self.set_at:
            return 0.0  # After the clock has been put back, a flush corrects the alarms.
        return None if self.due is None else max(0.0, self.due - now)


@attrs.define
class Address:
    name: str
    head: int = 0
    read_mark: int = 0
    queued: int = 0
    queued_bytes: int = 0
    since: float = 0.0
    was_busy: bool = False
    agenda: Agenda = attrs.Factory(Agenda)
    gaps: int = 0  # How many writes their senders have taken out of the history again.

    @classmethod
    def from_row(cls, row: Row) -> "Address":
        *counts, agenda, gaps = row
        return cls(*counts, from_json(agenda, Agenda) if agenda else Agenda(), gaps)  # type: ignore[call-arg]

    def to_row(self) -> Row:
        agenda = self.agenda
        plain = not (agenda.alarms or agenda.turn or agenda.unrendered)
        return (
            self.name,
            self.head,
            self.read_mark,
            self.queued,
            self.queued_bytes,
            self.since,
            int(self.busy),
            None if plain and agenda.view is WHOLE_HISTORY else to_json(agenda).decode(),
            self.gaps,
        )

    @property
    def busy(self) -> bool:
        agenda = self.agenda
        return bool(
            self.queued or agenda.turn or (agenda.alarms and next_due(agenda.alarms) is not None)
        )

    def backlog(self, *, elsewhere: bool) -> Backlog:
        alarms, turn = self.agenda.alarms, self.agenda.turn
        return Backlog(
            self.queued,
            self.queued_bytes,
            self.since,
            due=next_due(alarms),
            in_turn=turn is not None,
            elsewhere=elsewhere,
            cancelled=turn is not None and turn.cancelled,
            blocked=self.agenda.blocked,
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
