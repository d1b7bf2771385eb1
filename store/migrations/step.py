"""The form of one step of a migration."""

from collections.abc import Callable

from tarry.store.database import Database

# A SQL script, or a function for what SQL cannot do in the same way on both databases. In a script,
# `{serial}` and `{clustered}` stand for the dialect's words, and all other text is left as it is.
Step = str | Callable[[Database], None]
