"""Lists of what was spent, by day, agent or address, as far as a grant may see it."""

import heapq
import re
from collections.abc import Iterator
from typing import Literal

import attrs

from tarry.messages.access import Grant
from tarry.store.covered import name_ranges
from tarry.store.database import Database, Row
from tarry.store.totals import Totals

Grouping = Literal["day", "agent", "address"]

_SUMS = "CAST(sum(tokens) AS BIGINT), sum(usd), CAST(sum(unpriced_tokens) AS BIGINT)"
_IN_RANGE = "FROM address_spend WHERE day = ? AND address >= ? AND address <= ?"
_NAME_OR_PREFIX = re.compile(r"[^*?\[]*\*?")


@attrs.frozen
class Spend:
    """What was spent in one UTC day: in all, by one agent, or by one address."""

    day: str
    tokens: int
    usd: float | None = attrs.field(metadata={"always": True})  # None if no price is known.
    unpriced_tokens: int  # This many of `tokens` have no known price, so `usd` leaves them out.
    agent: str | None = None
    address: str | None = None


def listed(
    db: Database, grant: Grant, by: Grouping, since: str, until: str, limit: int
) -> list[Spend]:
    """The newest day comes first, and within a day the largest spend. Both dates are included."""
    days = "SELECT DISTINCT day FROM spend WHERE day >= ? AND day <= ? ORDER BY day DESC"
    found: list[Spend] = []
    for (day,) in db.query(days, (since, until)):
        left = limit - len(found)
        if by == "address":
            rows = _largest_addresses(db, grant, day, left)
        else:
            rows = [(None, *row) for row in _agents(db, grant, day)]
        if by == "day" and rows:
            rows = [(None, None, *(sum(row[column] for row in rows) for column in (2, 3, 4)))]
        for address, agent, *amounts in heapq.nlargest(left, rows, key=_size):
            spent = Totals(*amounts)
            found.append(
                Spend(day, spent.tokens, spent.known_usd, spent.unpriced_tokens, agent, address)
            )
        if len(found) == limit:
            break
    return found


def _size(row: Row) -> tuple[float, int]:
    _, _, tokens, usd, _ = row
    return usd, tokens


def _ranges(grant: Grant) -> Iterator[tuple[str, str]]:
    """The first and last names of separate ranges that hold every address of the grant."""
    reached = None
    for first, last in sorted(name_ranges(grant), key=lambda each: (each[0], -len(each[1]))):
        if reached is None or first > reached:
            reached = last
            yield first, last


def _is_all_of_its_ranges(grant: Grant) -> bool:
    """Whether the database can do the sums, with no address to be matched against a glob."""
    return grant.covers_all or all(_NAME_OR_PREFIX.fullmatch(glob) for glob in grant.globs)


def _addresses(db: Database, grant: Grant, day: str, suffix: str = "") -> list[Row]:
    sql = f"SELECT address, agent, tokens, usd, unpriced_tokens {_IN_RANGE} {suffix}"
    rows = (row for ends in _ranges(grant) for row in db.query(sql, (day, *ends)))
    return [row for row in rows if grant.covers(row[0])]


def _largest_addresses(db: Database, grant: Grant, day: str, limit: int) -> list[Row]:
    largest = f"ORDER BY usd DESC, tokens DESC, address LIMIT {limit:d}"
    return _addresses(db, grant, day, largest if _is_all_of_its_ranges(grant) else "")


def _agents(db: Database, grant: Grant, day: str) -> list[Row]:
    """Each agent with its sums. For a limited grant, those count only the grant's addresses."""
    if grant.covers_all:
        return db.query(f"SELECT agent, {_SUMS} FROM spend WHERE day = ? GROUP BY agent", (day,))
    if _is_all_of_its_ranges(grant):
        sql = f"SELECT agent, {_SUMS} {_IN_RANGE} GROUP BY agent"
        rows = [row for ends in _ranges(grant) for row in db.query(sql, (day, *ends))]
    else:
        rows = [row[1:] for row in _addresses(db, grant, day)]
    sums: dict[str, Row] = {}
    for agent, tokens, usd, unpriced in rows:
        before = sums.get(agent, (0, 0.0, 0))
        sums[agent] = before[0] + tokens, before[1] + usd, before[2] + unpriced
    return [(agent, *amounts) for agent, amounts in sums.items()]
