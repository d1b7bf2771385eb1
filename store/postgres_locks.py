"""What a host does when a lock on PostgreSQL is slow to come.

PostgreSQL ends a transaction that is idle for too long, but not one whose client froze in the
middle of a statement. So a host that has waited in vain ends such sessions itself, which any role
may do to its own.
"""

from collections.abc import Collection

import psycopg

from tarry.store.database import Row

# A healthy commit is quicker than this. Other addresses wait no longer than this for a stuck one.
WAIT_MILLISECONDS = 100
STALL_SECONDS = 3
MIGRATION_STALL_SECONDS = 600

# Tarry's sessions are known by their name or, since a URL may set that, by the lock on `format`
# that each of their write transactions takes. A migration has that table to itself.
_END_STALLED = f"""
WITH locks AS (
    SELECT pid, bool_or(locktype = 'advisory') AS has_names,
        bool_or(relation = to_regclass('format')) AS has_format,
        bool_or(relation = to_regclass('format') AND mode = 'AccessExclusiveLock') AS migrates
    FROM pg_locks WHERE granted GROUP BY pid
)
SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN locks USING (pid)
WHERE datname = current_database() AND usename = session_user AND pid <> pg_backend_pid()
AND xact_start IS NOT NULL AND wait_event_type = 'Client'
AND state_change < clock_timestamp() - interval '1 second'
    * CASE WHEN migrates THEN {MIGRATION_STALL_SECONDS} ELSE {STALL_SECONDS} END
AND CASE WHEN has_names OR backend_xid IS NOT NULL THEN has_format OR application_name = 'tarry'
    ELSE %s AND application_name = 'tarry' END
"""
_TAKEN = f"""
SELECT name, xact_start > clock_timestamp() - interval '{WAIT_MILLISECONDS} ms'
FROM unnest(%s::text[]) name
JOIN pg_locks ON (classid::bigint << 32 | objid::bigint) = hashtextextended(name, 0)
LEFT JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND datname = current_database()
"""


def end_stalled_sessions(connection: psycopg.Connection[Row], *, readers_too: bool) -> None:
    """End the transactions of hosts that have stalled. Only a migration needs `readers_too`."""
    connection.execute(_END_STALLED, (readers_too,))


def taken_names(connection: psycopg.Connection[Row], names: Collection[str]) -> list[str]:
    """Which of these names another session has locked. If some locks are old, only those count."""
    rows = connection.execute(_TAKEN, (list(names),)).fetchall()
    return [name for name, is_recent in rows if not is_recent] or [name for name, _ in rows]
