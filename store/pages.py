"""The pages that may come due, and the record of those that have arrived.

An urgent write gets a row in the commit that accepts it. The row is deleted if a model answers.

name        The `page_name` of the write.
carrier     The `page_name` of the write whose answer would do. That is the write itself, until
            coalescing replaces it. `carrier_id` is that write's id.
body        The `Page`, as JSON, until it has arrived.
why, owner  The page is due, for this reason, and this run of a host is posting it.
paged_at    When the page arrived.

The lock of the page's address guards the row.
"""

from collections.abc import Sequence

import attrs

from tarry.messages.codec import from_json, iso_time, to_json
from tarry.messages.pages import Page, Paged, page_name
from tarry.store import leases
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction

PAGES_SIGNAL = "pages"  # A commit has added a row.


def page_of(db: Database, address: str, write_id: str) -> Paged | None:
    """When and why people were paged for a write, or None if no page has arrived."""
    sql = "SELECT paged_at, why FROM pages WHERE name = ? AND paged_at IS NOT NULL"
    rows = db.query(sql, (page_name(address, write_id),))
    return Paged(iso_time(rows[0][0]), rows[0][1]) if rows else None


def open_names(db: Database) -> list[str]:
    return [name for (name,) in db.query("SELECT name FROM pages WHERE paged_at IS NULL")]


def open_pages(db: Database, names: Sequence[str]) -> list[Page]:
    rows = db.query_in("SELECT body FROM pages WHERE name IN ?", names)
    return [from_json(body, Page) for (body,) in rows if body]


def watch(tx: Transaction, page: Page) -> None:
    """Add a row. There is one already if people were paged before the write reached the store."""
    tx.db.query(
        "INSERT INTO pages (name, carrier, carrier_id, body) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (name) DO NOTHING",
        (page.name, page.name, page.id, to_json(page).decode()),
    )
    tx.signals.add(PAGES_SIGNAL)


def start_over(tx: Transaction, page: Page) -> None:
    """Give the model its full time from now, for a write that has been kept from it so far."""
    body = to_json(attrs.evolve(page, since=tx.now)).decode()
    tx.db.query("UPDATE pages SET body = ? WHERE name = ? AND why IS NULL", (body, page.name))


def hand_over(tx: Transaction, address: str, old_id: str, new_id: str) -> None:
    """Let the pages that waited for an answer to one write wait for one to its replacement."""
    tx.db.query(
        "UPDATE pages SET carrier = ?, carrier_id = ? WHERE carrier = ? AND paged_at IS NULL",
        (page_name(address, new_id), new_id, page_name(address, old_id)),
    )


@attrs.frozen
class DuePage:
    """A page that has to be posted, and the reason."""

    page: Page
    why: str


@attrs.frozen
class ForgetPages(Operation[None]):
    """Delete the rows of writes that need no page."""

    pages: Sequence[Page]

    def locks(self, db: Database) -> set[str]:
        return {page.address for page in self.pages}

    def apply(self, tx: Transaction) -> None:
        names = [(page.name,) for page in self.pages]
        tx.db.execute_many("DELETE FROM pages WHERE name = ? AND why IS NULL", names)


@attrs.frozen
class ClaimPages(Operation[set[str]]):
    """Mark pages as due, and as this host's to post. Gives the names that it has to leave alone.

    Those have arrived already, or another host that is alive is posting them.
    """

    due: Sequence[DuePage]

    def locks(self, db: Database) -> set[str]:
        return {each.page.address for each in self.due}

    def apply(self, tx: Transaction) -> set[str]:
        sql = "SELECT name, owner, paged_at FROM pages WHERE name IN ?"
        rows = tx.db.query_in(sql, [each.page.name for each in self.due])
        others = {owner for _, owner, _ in rows if tx.shared and owner not in (None, tx.host)}
        alive = {owner for owner in others if leases.is_alive(tx.db, owner)}
        taken = {name for name, owner, paged_at in rows if paged_at is not None or owner in alive}
        tx.db.execute_many(
            "INSERT INTO pages (name, body, why, owner) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (name) DO UPDATE SET why = excluded.why, owner = excluded.owner",
            [
                (each.page.name, to_json(each.page).decode(), each.why, tx.host)
                for each in self.due
                if each.page.name not in taken
            ],
        )
        return taken


@attrs.frozen
class RecordPages(Operation[None]):
    """Record that pages have arrived, so that no host posts them again."""

    due: Sequence[DuePage]
    at: float

    def locks(self, db: Database) -> set[str]:
        return {each.page.address for each in self.due}

    def apply(self, tx: Transaction) -> None:
        tx.db.execute_many(
            "INSERT INTO pages (name, why, paged_at) VALUES (?, ?, ?) ON CONFLICT (name) "
            "DO UPDATE SET why = excluded.why, paged_at = excluded.paged_at, body = NULL, "
            "carrier = NULL, carrier_id = NULL, owner = NULL",
            [(each.page.name, each.why, self.at) for each in self.due],
        )
