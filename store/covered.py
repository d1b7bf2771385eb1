"""Finding the rows whose `address` a grant covers, without reading those of other addresses.

The table needs an index that starts with `address`. On PostgreSQL that column must have the
collation "C", in which the names that share a prefix are next to each other.
"""

from collections.abc import Iterator
from itertools import islice

from tarry.messages.access import Grant
from tarry.store.database import Database, Row

LAST_CHARACTER = "\U0010ffff"  # No address has it, as it is not printable.
_AS_LIKE = str.maketrans({"*": "%", "?": "_", "%": "!%", "_": "!_", "!": "!!"})


def name_ranges(grant: Grant) -> list[tuple[str, str]]:
    """For each glob, the first and the last name that it can match."""
    return [
        (prefix, prefix if prefix == glob else prefix + LAST_CHARACTER)
        for glob, prefix in zip(grant.globs, grant.prefixes, strict=True)
    ]


def covered_rows(
    db: Database, grant: Grant, select: str, order: str, limit: int | None
) -> set[Row]:
    """The first `limit` rows of each glob, for the caller to sort.

    `select` ends in WHERE or AND, and its last column is `address`.
    """

    def rows_of(glob: str, prefix: str) -> Iterator[Row]:
        where, values = "address >= ? AND address < ?", [prefix, prefix + LAST_CHARACTER]
        if glob == prefix:
            where, values = "address = ?", [glob]
        is_exact = glob.rstrip("*") == prefix
        if not is_exact and "[" not in glob:  # LIKE only narrows, since SQLite's ignores case.
            where += " AND address LIKE ? ESCAPE '!'"
            values.append(glob.translate(_AS_LIKE))
        most = f"LIMIT {limit:d}" if is_exact and limit else ""
        rows = db.query(f"{select} {where} ORDER BY {order} {most}", values)
        return islice((row for row in rows if row[-1] and grant.covers(row[-1])), limit)

    return {row for each in zip(grant.globs, grant.prefixes, strict=True) for row in rows_of(*each)}
