"""Forks, and what each reset has put away."""

from tarry.store.migrations.step import Step

_TABLES = """
-- The fork `address` shares entries that are stored under `parent`, or under its ancestors.
CREATE TABLE forks (address TEXT PRIMARY KEY, parent TEXT NOT NULL);
CREATE INDEX forks_by_parent ON forks (parent);
-- An address's view and origins as they were before a reset, for a fork from an earlier point.
CREATE TABLE resets (
    address TEXT NOT NULL, through BIGINT NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (address, through)
)
"""

STEPS: list[Step] = [_TABLES]
