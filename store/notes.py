"""Agents' notes."""

from tarry.store.database import Database


def erase(db: Database, address: str) -> None:
    """Delete the address's own notes, and the shared ones that it was the last to write."""
    db.query("DELETE FROM notes WHERE address = ?", (address,))
