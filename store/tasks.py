"""Tasks that one address has delegated to another."""

from tarry.store.database import Database

SIGNAL = "tasks"


def children(db: Database, address: str) -> list[str]:
    """The addresses that this one has given tasks to, whether or not those have ended."""
    sql = "SELECT child FROM tasks WHERE address = ? AND state != 'erased' ORDER BY child"
    return [child for (child,) in db.query(sql, (address,))]


def erase(db: Database, address: str) -> None:
    """Forget the tasks that the address has given, and the one that it was given.

    The commit must raise `SIGNAL`, so that a delegator that still waits is told of the failure.
    """
    db.query("DELETE FROM tasks WHERE address = ?", (address,))
    db.query("UPDATE tasks SET state = 'erased' WHERE child = ? AND state = 'open'", (address,))
    db.query("DELETE FROM tasks WHERE child = ? AND state != 'erased'", (address,))
