"""Long reads and large writes, which must not hold up or crowd out the rest."""

import threading

import trio

from tarry.actors.reader import LONG_READS_AT_ONCE, Reader
from tarry.actors.runtime.jobs import start_on_thread
from tarry.store import reads
from tarry.store.sqlite import SqliteBackend
from tarry.store.steps import BeginTurn
from tarry.store.store import Store
from tarry.supervisor.flushes import pending
from tests.store.test_store import commit, write


async def test_long_reads_are_bounded_even_if_abandoned_and_block_no_other_read(tmp_path):
    store = Store(SqliteBackend(tmp_path / "store.db"), "host")
    commit(store, write("x"))
    reader, release, started = Reader(store, start_on_thread), threading.Event(), []

    def slow(db, address):
        started.append(address)
        release.wait(30)

    for _ in range(2):
        async with trio.open_nursery() as nursery:
            for number in range(10):
                nursery.start_soon(reader.read_long, slow, f"a:{number}")
            while len(started) < LONG_READS_AT_ONCE or reader.statistics().waiting < 8:
                await trio.sleep(0.001)
            assert len(await reader.read(reads.history, "a")) == 1
            nursery.cancel_scope.cancel()
    assert len(started) == LONG_READS_AT_ONCE
    release.set()
    for _ in range(LONG_READS_AT_ONCE):
        assert len(await reader.read_long(reads.history, "a")) == 1
    store.close()


async def test_large_writes_land_a_few_to_a_commit_and_no_turn_keeps_them(
    rig, monkeypatch, autojump_clock
):
    monkeypatch.setattr(pending, "BATCH_BYTES", 500_000)
    landings, apply = [], BeginTurn.apply

    def watched(self, tx):
        result = apply(self, tx)
        landings.append((tx, result.entries))
        return result

    async with rig.open() as host:
        await host.quiesce()
        for number in range(6):
            await host.send(f"a:{number}", "word " * 60_000, id="large")
        monkeypatch.setattr(BeginTurn, "apply", watched)
        await host.resume()
        for number in range(6):
            assert (await host.wait_for_reply(f"a:{number}", "large")).ending == "replied"
    assert len({tx for tx, _ in landings}) >= 3
    assert not any(entries for _, entries in landings)
