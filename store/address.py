"""One row of the table `addresses`: what a commit needs to know of an address.

The row does not grow with the history or the queue, and holds only a few alarms. It grows with the
address's running calls and masked entries.
"""

from collections.abc import Iterable
from typing import NamedTuple

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.history import View
from tarry.messages.turns import QueueState, Settings, Turn
from tarry.store.alarms import Alarms, has_urgent_cause, next_due
from tarry.store.database import Database, Row

# The column `agenda` holds the `PendingWork`, as JSON.
COLUMNS = "name, head, read_mark, queued, queued_bytes, since, busy, agenda, gaps"
WHOLE_HISTORY = View()
LAST_SEQ = 1 << 62  # No history reaches this seq.


class Stretch(NamedTuple):
    """The entries in `(after, through]` of a history, which are stored under `owner`."""

    owner: str
    after: int
    through: int


def clipped(stretches: Iterable[Stretch], after: int, through: int) -> list[Stretch]:
    """The parts of the stretches that lie in `(after, through]`."""
    parts = (Stretch(it.owner, max(it.after, after), min(it.through, through)) for it in stretches)
    return [part for part in parts if part.after < part.through]


@attrs.define
class PendingWork:
    """The parts of an address that have no column of their own. Most idle addresses store none."""

    alarms: Alarms = attrs.Factory(dict)
    turn: Turn | None = None
    unrendered: int = 0  # How many batches of deferred notices wait to be rendered.
    view: View = WHOLE_HISTORY
    # If waking writes have landed and are unread, this is the channel that they came from.
    channel_key: str | None = None
    # The first queued write wakes for another channel, so it cannot land before a turn has run.
    blocked: bool = False
    # For each outside source that the history has text from, this is the newest such entry's seq.
    origins: dict[str, int] = attrs.Factory(dict)
    settings: Settings | None = None
    is_paused: bool = False  # No turn begins until it is unpaused.
    is_muted: bool = False  # It is a fork that posts nothing.
    # A fork shares the start of its history. Each pair is the address that has a stretch of those
    # entries, and the last seq of that stretch.
    shared: tuple[tuple[str, int], ...] = ()

    @property
    def is_blank(self) -> bool:
        """Whether it holds nothing that has to be stored."""
        has_work = self.alarms or self.turn or self.unrendered
        has_marks = self.origins or self.settings or self.is_paused or self.is_muted or self.shared
        return not (has_work or has_marks) and self.view is WHOLE_HISTORY


@attrs.define
class Address:
    """An address as one transaction sees it. The transaction stores the changes when it ends."""

    name: str
    head: int = 0
    read_mark: int = 0
    queued: int = 0
    queued_bytes: int = 0
    since: float = 0.0  # When the oldest queued write was accepted.
    was_busy: bool = False  # What `busy` was when the row was loaded.
    pending: PendingWork = attrs.Factory(PendingWork)
    gaps: int = 0  # How many writes their senders have taken out of the history again.

    @classmethod
    def from_row(cls, row: Row) -> "Address":
        name, head, read_mark, queued, queued_bytes, since, was_busy, stored, gaps = row
        pending = from_json(stored, PendingWork) if stored else PendingWork()
        return cls(name, head, read_mark, queued, queued_bytes, since, was_busy, pending, gaps)

    def to_row(self) -> Row:
        pending = self.pending
        return (
            self.name,
            self.head,
            self.read_mark,
            self.queued,
            self.queued_bytes,
            self.since,
            int(self.busy),
            None if pending.is_blank else to_json(pending).decode(),
            self.gaps,
        )

    @property
    def busy(self) -> bool:
        """Whether the address has a queued write, an open turn or an alarm that will come due."""
        pending = self.pending
        return bool(
            self.queued or pending.turn or (pending.alarms and next_due(pending.alarms) is not None)
        )

    def queue_state(self, host: str, *, elsewhere: bool) -> QueueState:
        alarms, turn = self.pending.alarms, self.pending.turn
        return QueueState(
            self.queued,
            self.queued_bytes,
            self.since,
            due=next_due(alarms) if alarms and not self.pending.is_paused else None,
            is_paused=self.pending.is_paused,
            in_turn=turn is not None,
            elsewhere=elsewhere,
            cancelled=turn is not None and turn.cancelled,
            blocked=self.pending.blocked,
            set_at=max([alarm.set_at for alarm in alarms.values()]) if alarms else 0.0,
            is_urgent=has_urgent_cause(alarms) or (turn is not None and turn.is_urgent),
            # Another run may have a higher cap, so it looks at the turn afresh.
            set_aside=turn.set_aside if turn and turn.owner == host else None,
        )

    @property
    def is_in_use(self) -> bool:
        """Whether it has a history, or a write that is on its way to one."""
        return bool(self.head or self.busy or self.pending.unrendered)

    def stretches(self) -> list["Stretch"]:
        """Where the entries of its history are stored, oldest first."""
        ends = [*self.pending.shared, (self.name, LAST_SEQ)]
        starts = [0, *[through for _, through in self.pending.shared]]
        return [
            Stretch(owner, after, last) for (owner, last), after in zip(ends, starts, strict=True)
        ]

    def note_origins(self, origins: Iterable[str]) -> None:
        """Record that the newest entry holds text from these sources."""
        for origin in origins:
            self.pending.origins[origin] = self.head

    def enqueue(self, size: int, at: float) -> None:
        if not self.queued:
            self.since = at
        self.queued += 1
        self.queued_bytes += size

    def dequeue(self, size: int) -> None:
        self.queued -= 1
        self.queued_bytes -= size


def find_address(db: Database, name: str) -> Address | None:
    """Read an address's row outside a commit."""
    rows = db.query(f"SELECT {COLUMNS} FROM addresses WHERE name = ?", (name,))
    return Address.from_row(rows[0]) if rows else None
