"""Erasing an address, on real files and on both stores."""

import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import trio

import tarry
from tarry.api.opening import choose_backend
from tarry.messages.errors import ConflictError, NotFoundError
from tarry.store import erasure, schema
from tarry.store.audit import audit
from tarry.store.operation import Operation
from tarry.testing import ScriptedModel

ADDRESS = "a:jane@example.org"


@pytest.fixture(params=["sqlite", "postgres"])
def config(request, tmp_path):
    store = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    agents = {"a": tarry.AgentConfig(model=ScriptedModel())}
    return tarry.Config(host=tarry.HostConfig(store=store), agents=agents, folder=tmp_path)


def files_with(folder, *texts):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return [path.name for path in files if any(it.encode() in path.read_bytes() for it in texts)]


async def tables_with(host, text):
    def search(db):
        names = schema.table_names()
        return [name for name in names if text in repr(db.query(f"SELECT * FROM {name}"))]

    return await host.wiring.reader.read(search)


class Sql(Operation):
    def __init__(self, sql, *parameters):
        self.statement = sql, parameters

    def apply(self, tx):
        return tx.db.query(*self.statement)


def test_each_table_is_erased_or_holds_nothing_of_an_address():
    listed = [*erasure.ERASED_TABLES, *erasure.TABLES_OF_NO_ADDRESS]
    assert sorted(listed) == sorted(schema.table_names())


async def test_nothing_of_it_is_left_in_any_file_or_table(config):
    """Rows of mixed sizes move between pages as they land and go, and leave copies behind."""
    rng = random.Random(1)
    async with tarry.open_host(config) as host:
        await host.quiesce()
        for n in range(3_000):
            address, word = rng.choice([(ADDRESS, "secret "), ("a:other", "public ")])
            key = tarry.Coalesce(f"{word}{n % 7}") if n % 50 == 0 else None
            text = word * rng.choice([1, 5, 20, 60, 400])
            draft = tarry.Draft(text, id=f"{word.strip()}{n}", wake=False, coalesce=key)
            [receipt] = await host.submit(address, [draft])
        await receipt.wait()
        await host.resume()
        await host.ask(ADDRESS, "secret question", urgent=True)
        await host.ask("a:other", "public question")
        await host.reset(ADDRESS)
        host.wiring.alerts.alert("turn-stopped", "secret reason", agent=ADDRESS)
        host.wiring.alerts.alert("turn-stopped", "public reason", agent=f"{ADDRESS}.uk"[2:])
        others = await host.history("a:other")

        assert (await host.command("agent.erase", address=ADDRESS)).erased == (ADDRESS,)

        await host.cancel(ADDRESS)
        assert files_with(config.data_dir, "secret", ADDRESS) == []
        assert await tables_with(host, "secret") == await tables_with(host, ADDRESS) == []
        assert await host.history("a:other") == others
        assert "public reason" in (config.data_dir / "failures.log").read_text()
        assert "secret" not in repr(host.status())
        action = (await host.actions())[1]
        assert (action.command, action.by, action.outcome) == ("agent.erase", "owner", "done")
    assert audit(choose_backend(config)).problems == []


async def test_a_retry_brings_nothing_back_and_a_new_write_starts_afresh(config):
    async with tarry.open_host(config) as host:
        await host.ask(ADDRESS, "secret", id="1")
        await host.command("agent.erase", address=ADDRESS)
        assert (await host.send(ADDRESS, "secret", id="1")).duplicate
        assert await tables_with(host, ADDRESS) == []
        await host.ask(ADDRESS, "hello", id="2")
        assert (await host.send(ADDRESS, "secret", id="1")).duplicate
        history = await host.history(ADDRESS)
        assert [(it.seq, it.text) for it in history] == [(1, "hello"), (2, "Done.")]
        assert "secret" not in repr(config.agents["a"].model.requests[-1])
        with pytest.raises(NotFoundError, match="has been erased"):
            await host.wait_for_reply(ADDRESS, "1")
    assert audit(choose_backend(config)).problems == []


async def test_forks_are_named_or_erased_too(config):
    async with tarry.open_host(config) as host:
        await host.ask(ADDRESS, "secret")
        await host.command("agent.fork", address=ADDRESS, to="a:fork")
        await host.ask("a:fork", "secret")
        with pytest.raises(ConflictError, match="a:fork"):
            await host.command("agent.erase", address=ADDRESS)
        assert len(await host.history(ADDRESS)) == 2
        result = await host.command("agent.erase", address=ADDRESS, forks=True)
        assert result.erased == (ADDRESS, "a:fork")
        assert await tables_with(host, "secret") == await tables_with(host, "a:fork") == []
        with pytest.raises(NotFoundError, match="Nothing is stored"):
            await host.command("agent.erase", address="a:typo")
    assert audit(choose_backend(config)).problems == []


async def test_an_erasure_that_is_cut_short_finishes_and_keeps_a_new_write(config):
    async with tarry.open_host(config) as host:
        for _ in range(2):
            await host.send_many(ADDRESS, [tarry.Draft("secret", wake=False)] * 1_000)
        assert await host.wiring.erasing.eraser.begin(erasure.Family((ADDRESS,), ()))
        assert (await host.send(ADDRESS, "hello", id="new")).durable
    assert audit(choose_backend(config)).problems == []
    async with tarry.open_host(config) as host:
        with trio.fail_after(30):
            await host.wait_for_reply(ADDRESS, "new")
            await host.wiring.erasing.eraser.wait_finished([ADDRESS])
        assert [it.text for it in await host.history(ADDRESS)] == ["hello", "Done."]
        assert files_with(config.data_dir, "secret") == []


async def test_a_released_store_and_its_snapshot_lose_even_text_deleted_long_ago(tmp_path):
    config = tarry.Config(agents={"a": tarry.AgentConfig(model="offline")}, folder=tmp_path)
    shutil.copytree(Path(__file__).parents[1] / "released" / "format-1", config.data_dir)
    with closing(sqlite3.connect(config.data_dir / "store.db", isolation_level=None)) as db:
        db.execute("PRAGMA secure_delete = OFF")
        db.execute("INSERT INTO facts VALUES ('old', ?)", ("secret " * 50_000,))
        db.execute("DELETE FROM facts WHERE name = 'old'")
    async with tarry.open_host(config) as host:
        await host.quiesce()
        for (address,) in await host.wiring.writer.commit(Sql("SELECT name FROM addresses")):
            await host.command("agent.erase", address=address)
        assert files_with(config.data_dir, "secret", '"role":') == []
    with closing(sqlite3.connect(config.data_dir / "store.db.format-1")) as snapshot:
        assert snapshot.execute("SELECT version FROM format").fetchall() == [(1,)]


@pytest.mark.parametrize("config", ["sqlite"], indirect=True)
async def test_old_copies_of_rows_that_sqlite_has_moved_go_too(config):
    """Each erasure thins out the pages, so SQLite moves the rows of those that are still there."""
    rng, addresses = random.Random(2), [f"a:customer-{letter}" for letter in "uvwxyz"]
    async with tarry.open_host(config) as host:
        for _ in range(6_000):
            address = rng.choice(addresses)
            text = f"{address} " * rng.choice([1, 2, 5, 20])
            [receipt] = await host.submit(address, [tarry.Draft(text, wake=False)])
        await receipt.wait()
        for address in addresses[1:]:
            await host.command("agent.erase", address=address)
            assert files_with(config.data_dir, address) == []
    assert audit(choose_backend(config)).problems == []
