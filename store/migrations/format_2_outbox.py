"""Format 2: the outbox has a line for each address, and counts how long a row has been failing."""

from tarry.messages.codec import from_json
from tarry.messages.work import Outgoing
from tarry.store.database import Database
from tarry.store.migrations.step import Step
from tarry.store.outbox import line_of

_PAGE = "SELECT n, body FROM outbox WHERE n > ? ORDER BY n LIMIT 200"


def _split_lines(db: Database) -> None:
    """Each row keeps its number, so later replies of its address still line up behind it."""
    last = 0
    while rows := db.query(_PAGE, (last,)):
        lines = [(line_of(from_json(body, Outgoing)), n) for n, body in rows]
        db.execute_many("UPDATE outbox SET line = ? WHERE n = ?", lines)
        last = rows[-1][0]


STEPS: list[Step] = [
    "ALTER TABLE outbox ADD COLUMN failing_seconds DOUBLE PRECISION NOT NULL DEFAULT 0",
    _split_lines,
]
