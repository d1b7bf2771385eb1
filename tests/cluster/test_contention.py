"""A lock that another host holds delays only the requests that need it."""

from contextlib import closing

import attrs
import pytest
import trio

import tarry
from tarry.store.database import LockBusyError
from tarry.store.facts import SetFact, fact
from tests.store.test_files import until
from tests.store.test_migrations import config_for
from tests.store.test_rejections import Note
from tests.store.test_store import Sql


@attrs.frozen
class NoteAt(Note):
    addresses: tuple[str, ...] = ()


@pytest.fixture
async def taken(rig):
    """The names that another host has locked."""
    names = set()

    def lock(wanted):
        if busy := names.intersection(wanted):
            raise LockBusyError(busy)

    rig.machine.db.lock = lock
    return names


async def test_a_locked_address_keeps_its_order_and_delays_no_other(rig, taken, autojump_clock):
    async with rig.open() as host:
        taken.add("a:locked")
        for text in "123":
            host.send_nowait("a:locked", text, wake=False)
            started = trio.current_time()
            await host.ask("a:free", text)
            assert trio.current_time() == started
            await trio.sleep(1.03)
        taken.clear()
        await host.send("a:locked", "4", wake=False)
        assert await rig.texts("a:locked") == list("1234")
        assert not host.status().alerts


async def test_operations_that_share_a_name_stay_in_order(rig, taken, autojump_clock):
    async with rig.open() as host:
        writer = host.wiring.writer
        taken.add("x")
        for letter, names in [("1", ("y",)), ("2", ("x", "y")), ("3", ("y",))]:
            writer.commit_nowait(NoteAt(letter, names))
        assert await writer.commit(NoteAt("-", ("z",))) == "-"
        taken.clear()
        writer.commit_nowait(NoteAt("!", ("x",)), urgent=True)
        assert await writer.commit(NoteAt("4", ("y",))) == "-!1234"


async def test_writes_that_wait_for_a_lock_go_to_the_file_first(rig, taken, autojump_clock):
    async with rig.open() as host:
        taken.add("a")
        host.send_nowait("a", "1", wake=False)
        await trio.sleep(0.01)
        rig.break_store()
        await host.send("a:other", "meets the outage")
        await host.send("a", "2", wake=False)
        taken.clear()
        rig.mend()
        await trio.sleep(5)
        assert await rig.texts() == ["1", "2"]


async def test_a_stop_waits_for_a_write_that_waits_for_a_lock(rig, taken, autojump_clock, nursery):
    async def unlock():
        await trio.sleep(3)
        taken.clear()

    async with rig.open() as host:
        taken.add("a")
        host.send_nowait("a", "kept", wake=False)
        nursery.start_soon(unlock)
    async with rig.open():
        await trio.sleep(1)
        assert await rig.texts() == ["kept"]


async def test_a_lock_that_never_comes_is_reported(rig, taken, autojump_clock):
    async with rig.open() as host:
        taken.add("a")
        step = host.wiring.writer.commit_nowait(NoteAt("1", ("a",)))
        assert "holds the lock" in str(await rig.hold("1", "2"))
        assert len(rig.alerts("store-locked")) == len(rig.alerts()) == 1
        await host.ask("a:free", "hello")
        taken.clear()
        await trio.sleep(2)
        assert (await step.wait(), await rig.texts()) == ("1", ["1", "2"])


async def test_the_session_of_a_host_that_froze_inside_a_statement_is_ended(postgres_url, tmp_path):
    from tarry.store.postgres import PostgresBackend

    async with tarry.open_host(config_for(postgres_url, tmp_path)) as host:
        with closing(
            PostgresBackend(f"{postgres_url}?application_name=b").connect(write=True)
        ) as b:
            b.begin(write=True)
            b.lock(["a:theirs"])
            # The server now waits to send rows that nobody reads, and so is never idle.
            b.connection.pgconn.send_query(
                b"SELECT repeat('x', 1000) FROM generate_series(1, 99999)"
            )
            [theirs] = await host.submit("a:theirs", [tarry.Draft("hello", id="1")])
            await host.ask("a:unrelated", "hello")
            assert not theirs.answered
            assert (await theirs.wait()).durable
            assert (await host.wait_for_reply("a:theirs", "1")).text
            assert not host.status().alerts


async def test_a_locked_row_delays_only_its_operation_and_a_stranger_is_left_alone(
    postgres_url, tmp_path
):
    import psycopg

    async with tarry.open_host(config_for(postgres_url, tmp_path)) as host:
        writer = host.wiring.writer
        await writer.commit(SetFact("f", "0"))
        with psycopg.connect(postgres_url) as operator:
            operator.execute("UPDATE facts SET body = '1'")
            slots = [writer.commit_nowait(SetFact("f", body)) for body in "23"]
            await host.ask("a", "hello")
            stalled = "SELECT 1 FROM pg_stat_activity WHERE xact_start < now() - interval '3.5 s'"
            while not await writer.commit(Sql(stalled)):
                await trio.sleep(0.2)
            assert not slots[0].answered
        await until(lambda: slots[1].answered)
        assert await host.wiring.reader.read(fact, "f") == "3"
        assert not host.status().alerts


async def test_healthy_hosts_take_turns_on_the_same_addresses(postgres_url, tmp_path):
    async def send(host, name, address):
        for number in range(40):
            await host.send(address, f"{name} {number}", wake=False)

    async with (
        tarry.open_host(config_for(postgres_url, tmp_path / "1")) as first,
        tarry.open_host(config_for(postgres_url, tmp_path / "2")) as second,
    ):
        async with trio.open_nursery() as nursery:
            for address in ("a:x", "a:y"):
                nursery.start_soon(send, first, "first", address)
                nursery.start_soon(send, second, "second", address)
        texts = [entry.text for entry in await first.history("a:x")]
        for name in ("first", "second"):
            assert [t for t in texts if name in t] == [f"{name} {n}" for n in range(40)]
        assert not first.status().alerts and not second.status().alerts
