"""A PostgreSQL server that is fit for seeded runs: its clock is the mock clock, and it is quiet.

A survey's answer depends on the transactions that are open anywhere on the server, and the order
of rows on what a vacuum has done. So the server is the simulator's alone, holds one run at a time,
and does nothing in the background.
"""

from contextlib import contextmanager

from tests.postgres import running_server

_SETTINGS = {
    "autovacuum": "off",
    "bgwriter_lru_maxpages": 0,
    "checkpoint_timeout": "1d",
    # The server's own process is never killed, so it needs nothing that makes it safe from that.
    "fsync": "off",
    "full_page_writes": "off",
    "wal_level": "minimal",
    "max_wal_senders": 0,
    "shared_buffers": "32MB",  # Dropping a database goes through all of them.
    # With `pg_catalog` named last, the functions below hide the built-in ones.
    "search_path": "public,mock,pg_catalog",
}
_MOCK_CLOCK = """
CREATE SCHEMA mock AUTHORIZATION tarry;
CREATE FUNCTION mock.clock_timestamp() RETURNS timestamptz STABLE
    RETURN to_timestamp(current_setting('mock.now')::float8);
CREATE FUNCTION mock.pg_postmaster_start_time() RETURNS timestamptz STABLE
    RETURN to_timestamp(current_setting('mock.started')::float8)
"""


@contextmanager
def postgres_stores():
    """Start a server, and give a function that opens the store of one run after another.

    Where PostgreSQL is not installed, this skips the test.
    """
    with running_server(**_SETTINGS) as server:
        from tarry.store.postgres import PostgresBackend  # Only now is psycopg known to be there.
        from tests.simulator.stores.postgres import PostgresStore

        server.administer("CREATE DATABASE blank OWNER tarry")
        server.administer(_MOCK_CLOCK, "blank")
        PostgresBackend(server.url("blank")).connect(write=True).close()  # This migrates it.

        @contextmanager
        def open_store():
            server.administer("CREATE DATABASE run TEMPLATE blank OWNER tarry")
            try:
                with PostgresStore(server.url("run")) as store:
                    yield store
            finally:
                server.administer("DROP DATABASE run WITH (FORCE)")

        yield open_store
