"""The form of one step of a migration."""

from collections.abc import Callable

import attrs

from tarry.store.database import Database


@attrs.frozen
class OnPostgres:
    """A SQL script that SQLite has no need of."""

    script: str


# A SQL script, or a function for what SQL cannot do in the same way on both databases. In a script,
# `{serial}` and `{clustered}` stand for the dialect's words, and all other text is left as it is.
Step = str | OnPostgres | Callable[[Database], None]
