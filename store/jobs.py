"""Jobs: the calls of background tools that have not ended."""

from tarry.store.database import Database

SIGNAL = "jobs"


def erase(db: Database, address: str) -> None:
    """Drop the address's jobs. The commit must raise `SIGNAL`, so that running ones are stopped."""
    db.query("DELETE FROM jobs WHERE address = ?", (address,))
