"""A page of the addresses, in the order of their names' code points.

A page reads a range of an index, so its cost does not depend on how many addresses there are.
"""

from collections.abc import Iterator
from itertools import islice

from tarry.messages.access import Grant
from tarry.messages.codec import iso_time
from tarry.messages.transfer import ListedAddress
from tarry.store import reads
from tarry.store.address import COLUMNS, Address, find_address
from tarry.store.covered import LAST_CHARACTER, name_ranges
from tarry.store.database import Database, Row
from tarry.store.sqlite import SqliteDatabase

_HAS_SOMETHING = "(head > 0 OR queued > 0 OR agenda IS NOT NULL)"
_NAMES_AT_ONCE = 1_000
_DETAILS = f"""
SELECT {COLUMNS},
(SELECT at FROM entries WHERE address = name AND seq > 0 ORDER BY seq DESC LIMIT 1),
(SELECT at FROM entries WHERE address = name AND place = 0 ORDER BY n DESC LIMIT 1),
(SELECT parent FROM forks WHERE address = name)
FROM addresses WHERE name IN ?
"""


def addresses(
    db: Database, grant: Grant, prefix: str, after: str, limit: int
) -> list[ListedAddress]:
    """The first `limit` addresses past `after` that start with `prefix` and that are covered."""
    found: set[str] = set()
    for start, last in _ranges(grant, prefix):
        found.update(islice(filter(grant.covers, _names(db, start, last, after, limit)), limit))
    listed = map(_listed, db.query_in(_DETAILS, sorted(found)[:limit]))
    return sorted(listed, key=lambda each: each.address)


def hidden_seqs(db: Database, name: str, after: int) -> list[int]:
    """Which of the next page of entries past `after` are hidden from the model."""
    address = find_address(db, name)
    if address is None or not address.pending.view.hidden:
        return []
    return [each.seq for each in reads.history(db, name, after) if address.pending.view.hides(each)]


def _ranges(grant: Grant, prefix: str) -> Iterator[tuple[str, str]]:
    """For each glob, the first and the last name that can match both it and the prefix."""
    if grant.covers_all:
        yield prefix, prefix + LAST_CHARACTER
        return
    for own_first, own_last in name_ranges(grant):
        start, last = max(prefix, own_first), min(prefix + LAST_CHARACTER, own_last)
        if start <= last:
            yield start, last


def _names(db: Database, start: str, last: str, after: str, at_first: int) -> Iterator[str]:
    name = "name" if isinstance(db, SqliteDatabase) else 'name COLLATE "C"'
    count = at_first
    while True:
        # With two lower bounds, SQLite might start its scan at the wrong one.
        comparison, bound = (">", after) if after >= start else (">=", start)
        rows = db.query(
            f"SELECT name FROM addresses WHERE {name} {comparison} ? AND {name} <= ? "
            f"AND {_HAS_SOMETHING} ORDER BY {name} LIMIT {count:d}",
            (bound, last),
        )
        yield from (each for (each,) in rows)
        if len(rows) < count:
            return
        after, count = rows[-1][0], _NAMES_AT_ONCE


def _listed(row: Row) -> ListedAddress:
    address = Address.from_row(row[:-3])
    dates = [at for at in row[-3:-1] if at is not None]
    # A fork's `gaps` include the entries that it shares, since those have no rows of its own.
    shared = max((through for _, through in address.pending.shared), default=0)
    return ListedAddress(
        address=address.name,
        entries=address.head - address.gaps + shared,
        queued=address.queued,
        last_activity_at=iso_time(max(dates)) if dates else None,
        paused=address.pending.is_paused,
        fork_of=row[-1],
    )
