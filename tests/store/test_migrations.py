"""Migrations: any valid SQL works, and hosts of the format before are fenced."""

import time
from contextlib import closing

import pytest

import tarry
from tarry.store import schema
from tests.released.conftest import restore
from tests.store.test_files import reasons, until
from tests.store.test_store import commit, texts, write

AWKWARD = """
-- A comment; with a semicolon, a ? and 100%.
CREATE TABLE awkward (n {serial}, body TEXT NOT NULL DEFAULT '{}', /* ; */ note TEXT);
INSERT INTO awkward (note) VALUES ('a; b ? %s {other} ''quoted;'' .');
-- The end; there is no more.
"""


def add_migration(monkeypatch, *steps):
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, list(steps)])


def config_for(url, folder):
    agents = {"a": tarry.AgentConfig(model="offline")}
    return tarry.Config(folder=folder, host=tarry.HostConfig(store=url), agents=agents)


def test_any_valid_sql_works(backend, monkeypatch):
    add_migration(monkeypatch, AWKWARD)
    with closing(backend.connect(write=True)) as db:
        assert db.query("SELECT body, note FROM awkward") == [
            ("{}", "a; b ? %s {other} 'quoted;' .")
        ]


def test_a_migration_that_fails_changes_nothing(store, monkeypatch):
    commit(store, write("x"))
    store.close()
    with monkeypatch.context() as patch, pytest.raises(Exception, match="nowhere"):
        add_migration(patch, "DELETE FROM entries; SELECT * FROM nowhere")
        store.backend.connect(write=True)
    commit(store, write("y"))
    assert texts(store) == ["x", "y"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_running_host_is_fenced_by_a_newer_format(request, tmp_path, monkeypatch, kind):
    url = request.getfixturevalue("postgres_url") if kind == "postgres" else None
    config = config_for(url, tmp_path)
    async with tarry.open_host(config) as host:
        await host.send("a", "before", wake=False)
        newer = len(schema.MIGRATIONS) + 1
        with closing(tarry.api.opening.choose_backend(config).connect(write=True)) as db:
            db.query("UPDATE format SET version = ?", (newer,))
            assert (await host.send("a", "after", wake=False)).durable
            assert f"format {newer}" in reasons(host)
            await host.wiring.writer.persist_held()
            assert db.query("SELECT count(*) FROM entries") == [(1,)]
    add_migration(monkeypatch)
    async with tarry.open_host(config) as host:
        await host.ask("a", "later")
        assert [entry.text for entry in await host.history("a")][:3] == ["before", "after", "later"]


def test_a_migration_waits_for_the_commit_in_flight(postgres_url, monkeypatch):
    from tarry.store.postgres import PostgresBackend

    with closing(PostgresBackend(postgres_url).connect(write=True)) as older:
        older.begin(write=True)
        add_migration(monkeypatch)
        with pytest.raises(tarry.StoreUnavailableError):
            PostgresBackend(postgres_url).connect(write=True)
        older.commit()
        PostgresBackend(postgres_url).connect(write=True).close()
        assert older.query("SELECT version FROM format") == [(len(schema.MIGRATIONS),)]


@pytest.mark.parametrize("table", ["hosts", "entries", "addresses"])
def test_a_running_host_of_format_1_is_refused_as_if_by_an_outage(postgres_url, table):
    """That version needed a superuser, and checked the format only when it connected."""
    import psycopg

    from tarry.store.postgres import PostgresBackend

    restore(postgres_url)
    insert = f"INSERT INTO {table} OVERRIDING SYSTEM VALUE SELECT * FROM {table} WHERE false"
    with psycopg.connect(postgres_url.replace("tarry:", "admin:"), autocommit=True) as older:
        older.execute("SET deadlock_timeout = '200ms'")
        older.execute(insert)
        newer = PostgresBackend(postgres_url)
        newer.connect(write=True).close()
        with pytest.raises(psycopg.Error, match="a newer Tarry has migrated it") as refusal:
            older.execute(insert)
        assert newer.outage(refusal.value)
        older.execute("RESET deadlock_timeout")  # It is now like an operator's session.
        older.execute(insert)


async def test_a_migration_outlasts_every_deadline(postgres_server, tmp_path, monkeypatch):
    url = postgres_server.new_database()
    postgres_server.administer(
        f"ALTER DATABASE {url.rpartition('/')[2]} SET statement_timeout = 900"
    )
    add_migration(monkeypatch, lambda db: time.sleep(3.5), "SELECT pg_sleep(1)")
    async with tarry.open_host(config_for(url, tmp_path)) as host:
        await host.send("a", "meanwhile", id="1")
        await until(lambda: host.status().store_available)
        assert "meanwhile" in (await host.wait_for_reply("a", "1")).text
