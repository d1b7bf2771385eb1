"""Whether a model has answered an urgent write, as far as the store can tell.

The answer is read from the history when it is needed, so a turn's commits do nothing for pages.
"""

from collections.abc import Sequence
from functools import cache, partial

import attrs

from tarry.messages.codec import from_json
from tarry.messages.history import Message
from tarry.messages.pages import Page
from tarry.store.address import find_address
from tarry.store.database import Database
from tarry.store.schema import Place


@attrs.frozen
class Settled:
    """No page is owed: a model has answered, the sender has retracted, or a page has arrived."""


@attrs.frozen
class NotStored:
    """The write is in the recovery file or in memory, or else it was refused."""


@attrs.frozen
class Unanswered:
    """The write waits for a model."""


@attrs.frozen
class InHand:
    """A model has answered with tool calls, and its turn goes on."""

    last_step_at: float
    has_running_calls: bool


@attrs.frozen
class Failed:
    """A page is owed whatever happens next."""

    why: str


Standing = Settled | NotStored | Unanswered | InHand | Failed


def standings(db: Database, pages: Sequence[Page]) -> list[Standing]:
    sql = "SELECT name, carrier_id, why, paged_at FROM pages WHERE name IN ?"
    rows = {name: rest for name, *rest in db.query_in(sql, [page.name for page in pages])}
    of_write = cache(partial(_standing_of_write, db))  # Many pages may have one carrier.

    def standing(page: Page) -> Standing:
        carrier_id, why, paged_at = rows.get(page.name, (None, None, None))
        if paged_at is not None:
            return Settled()
        if reason := why or page.problem:
            return Failed(reason)
        found = of_write(page.address, carrier_id or page.id)
        if page.name in rows:  # The write was stored with its row, so it can only have been erased.
            return Settled() if isinstance(found, NotStored) else found
        # A stored write that has no row has been answered, or is a repeat of another.
        return found if isinstance(found, NotStored) else Settled()

    return [standing(page) for page in pages]


def _standing_of_write(db: Database, address: str, write_id: str) -> Standing:
    """An approved call is stored as an answer too, but no model has given it."""
    sql = "SELECT place, seq FROM entries WHERE id = ? AND address = ?"
    if not (rows := db.query(sql, (write_id, address))):
        return NotStored()
    [(place, seq)] = rows
    if place == Place.RETRACTED:
        return Settled()
    if seq is None:
        return Unanswered()
    later = "FROM entries WHERE address = ? AND seq > ?"
    sql = f"SELECT seq, body {later} AND closes_turn = 1 ORDER BY seq LIMIT 1"
    end = db.query(sql, (address, seq))
    answers = f"{later} AND id IS NULL AND body LIKE ? AND body NOT LIKE ?"
    sql = f"SELECT seq {answers} ORDER BY seq LIMIT 1"
    answer = db.query(sql, (address, seq, '{"role":"assistant"%', '%"source":"host"}'))
    if end:
        last = from_json(end[0][1], Message)
        if answer and answer[0][0] <= end[0][0] and last.ending not in ("stopped", "refused"):
            return Settled()
        return Failed(f"its turn ended with no reply. {last.text}".strip())
    if not answer:
        return Unanswered()
    sql = f"SELECT at {later} AND id IS NULL ORDER BY seq DESC LIMIT 1"
    [(last_step_at,)] = db.query(sql, (address, seq))
    found = find_address(db, address)
    turn = found.pending.turn if found else None
    return InHand(last_step_at, has_running_calls=bool(turn and turn.running))
