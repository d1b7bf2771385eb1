"""Agents' notes."""

from tarry.store.migrations.step import Step

_TABLES = """
-- `notebook` says whose note it is, and `address` which address's erasure takes it away.
-- `words` has the name and the text in the form that a search compares.
CREATE TABLE notes (
    notebook TEXT NOT NULL, name TEXT NOT NULL, address TEXT, at DOUBLE PRECISION NOT NULL,
    words TEXT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (notebook, name)
);
CREATE INDEX notes_by_address ON notes (address);
CREATE INDEX notes_by_date ON notes (notebook, at)
"""

STEPS: list[Step] = [_TABLES]
