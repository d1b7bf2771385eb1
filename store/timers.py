"""Schedules and reminders. Firing one and moving it on are one commit.

That commit locks the address that gets the write, so a timer fires once however many hosts run.
"""

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.config import ScheduleConfig
from tarry.messages.work import NextRun, Reminder
from tarry.messages.writes import Write
from tarry.store.admission import Accept
from tarry.store.clock import SKEW_SECONDS
from tarry.store.database import Database
from tarry.store.facts import fact, lock_of, set_fact
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction

SIGNAL = "reminders"


def next_run(db: Database, name: str) -> NextRun | None:
    body = fact(db, f"schedule:{name}")
    return from_json(body, NextRun) if body else None


@attrs.frozen
class Advance(Operation[float]):
    """Accept `write` for a schedule's run at `fired`, and move on. Gives the date of the next run.

    The store may have another date for the same timing, from before a restart or from a host that
    came first. Then nothing fires, and the stored date stands. A stored date that is too far ahead
    is worked out anew, so a clock that was once years ahead does not silence the schedule.
    """

    name: str
    config: ScheduleConfig
    fired: float | None = None
    write: Write | None = None

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.config.agent,)

    def locks(self, db: Database) -> tuple[str]:
        return (lock_of(f"schedule:{self.name}"),)

    def apply(self, tx: Transaction) -> float:
        config, stored = self.config, next_run(tx.db, self.name)
        if stored and stored.rhythm == config.rhythm and stored.due != self.fired:
            if not is_too_far_ahead(config, stored.due, tx.now):
                return stored.due
            due = config.next_after(tx.now)
        else:
            due = config.next_after(max(tx.now, self.fired or 0.0), self.fired)
            if self.write:
                Accept(self.write).apply(tx)
        set_fact(tx.db, f"schedule:{self.name}", to_json(NextRun(config.rhythm, due)).decode())
        return due


def is_too_far_ahead(config: ScheduleConfig, due: float, now: float) -> bool:
    """Whether a date was worked out under a clock that has since been put back."""
    return due > config.next_after(now + SKEW_SECONDS)


def _select(db: Database, where: str, *values: object) -> list[Reminder]:
    rows = db.query(f"SELECT body FROM reminders WHERE {where}", values)
    return [from_json(body, Reminder) for (body,) in rows]


def reminders_of(db: Database, address: str) -> list[Reminder]:
    return _select(db, "address = ? ORDER BY due", address)


def due_reminders(db: Database, now: float, limit: int) -> tuple[list[Reminder], float | None]:
    """The reminders that are due, and the earliest date of all reminders."""
    due = _select(db, "due <= ? ORDER BY due LIMIT ?", now, limit)
    return due, db.query("SELECT min(due) FROM reminders")[0][0]


def set_in_the_future(db: Database, now: float) -> list[Reminder]:
    """The reminders that were set before the clock was put back."""
    return _select(db, "set_at > ?", now + SKEW_SECONDS)


@attrs.frozen
class SetReminder(Operation[None]):
    """Store a reminder."""

    reminder: Reminder
    set_at: float  # When the reminder's wait began, or 0 if it is for a fixed date.

    def apply(self, tx: Transaction) -> None:
        reminder, body = self.reminder, to_json(self.reminder).decode()
        tx.db.query(
            "INSERT INTO reminders (id, address, due, set_at, body) VALUES (?, ?, ?, ?, ?)",
            (reminder.id, reminder.address, reminder.due, self.set_at, body),
        )
        tx.signals.add(SIGNAL)


@attrs.frozen
class RedateReminder(Operation[None]):
    """Restart a reminder's wait from now, because the clock has been put back since it was set."""

    reminder: Reminder

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.reminder.address,)

    def apply(self, tx: Transaction) -> None:
        sql = "SELECT due - set_at FROM reminders WHERE id = ? AND set_at > ?"
        for (seconds,) in tx.db.query(sql, (self.reminder.id, tx.now)):
            EndReminder(self.reminder).apply(tx)
            SetReminder(attrs.evolve(self.reminder, due=tx.now + seconds), tx.now).apply(tx)


@attrs.frozen
class EndReminder(Operation[None]):
    """Remove a reminder and, unless it was gone already, accept `write`."""

    reminder: Reminder
    write: Write | None = None

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.reminder.address,)

    def apply(self, tx: Transaction) -> None:
        if self.write and _select(tx.db, "id = ?", self.reminder.id):
            Accept(self.write).apply(tx)
        tx.db.query("DELETE FROM reminders WHERE id = ?", (self.reminder.id,))
