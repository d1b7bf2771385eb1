"""Format 2 on PostgreSQL: running hosts of format 1 are fenced, and indexes take long names."""

from tarry.store.migrations.step import OnPostgres, Step

# A host of format 1 checks the format only when it connects, so the database has to refuse it.
# Every commit of such a host inserts into one of these tables before it changes anything else.
# Its session is known by a setting that it always makes, so that an operator's own is left alone.
# It takes this SQLSTATE for an outage, and so turns to its recovery file.
_REFUSAL = """
CREATE FUNCTION refuse_format_1_host() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING MESSAGE =
        'a newer Tarry has migrated it. Install that version here, and restart this host';
END
$$
"""
_TRIGGER = """
CREATE TRIGGER refuse_format_1_host BEFORE INSERT ON {table} FOR EACH STATEMENT
WHEN (
    current_setting('tarry.checks_format', true) IS DISTINCT FROM 'on'
    AND current_setting('deadlock_timeout') = '200ms'
)
EXECUTE FUNCTION refuse_format_1_host()
"""

# An index entry holds 2,704 bytes, and two names at their limits can take more than that. So one
# name of each pair is indexed by its hash. `store/postgres.py` rewrites lookups to match.
_INDEXES = """
DROP INDEX entries_by_id;
CREATE UNIQUE INDEX entries_by_id ON entries (id, hashtextextended(address, 0))
WHERE id IS NOT NULL;
ALTER TABLE subjects DROP CONSTRAINT subjects_pkey;
CREATE UNIQUE INDEX subjects_by_name ON subjects (hashtextextended(name, 0), address);
-- Logical replication would otherwise refuse updates of a table that has no primary key.
ALTER TABLE subjects REPLICA IDENTITY FULL
"""

STEPS: list[Step] = [
    OnPostgres(_REFUSAL),
    *(OnPostgres(_TRIGGER.format(table=table)) for table in ("hosts", "entries", "addresses")),
    OnPostgres(_INDEXES),
]
