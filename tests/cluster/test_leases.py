"""What hosts learn from their heartbeats, and a lease that outlasts a busy loop."""

import time
from contextlib import closing

import pytest
import trio

import tarry
from tarry.messages.writes import AT_ONCE
from tarry.store import lease_guard, leases
from tarry.store.erasure import BeginErasure, DeleteSome
from tarry.store.family import Family
from tarry.store.leases import Heartbeat, Leave
from tarry.store.steps import BeginTurn
from tarry.store.store import Store
from tests.processes import wait_until
from tests.store.test_store import commit, end_turn, write

BEAT = Heartbeat(standing_by=False, about={})


@pytest.fixture
def backend(postgres_url):
    from tarry.store.postgres import PostgresBackend

    return PostgresBackend(postgres_url)


def test_a_heartbeat_reports_what_has_changed_and_everything_when_a_host_goes(backend):
    with closing(Store(backend, "one")) as one, closing(Store(backend, "two")) as two:
        commit(two, *(write("x", f"a:{n}", AT_ONCE) for n in range(50)), BeginTurn("a:0", 1_000))
        assert len(commit(one, BEAT).queues) == 50
        wait_until(lambda: commit(one, BEAT).queues == {})

        commit(two, write("x", "a:new", AT_ONCE), BeginTurn("a:1", 1_000))
        end_turn(two, "a:0")
        changed = commit(one, BEAT).queues
        assert changed.keys() == {"a:0", "a:1", "a:new"}
        assert changed["a:0"] is None
        assert changed["a:1"].elsewhere

        commit(two, Leave())
        left = commit(one, BEAT).queues
        assert len(left) == 50
        assert not left["a:1"].elsewhere


async def test_a_busy_host_keeps_its_lease_and_a_stuck_one_loses_it(
    backend, postgres_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(lease_guard, "LATE_SECONDS", 0.05)
    monkeypatch.setattr(lease_guard, "CHECK_SECONDS", 0.02)
    config = tarry.Config(
        folder=tmp_path,
        host=tarry.HostConfig(store=postgres_url),
        agents={"a": tarry.AgentConfig(model="offline")},
    )

    def is_alive_after_lapsing():
        db.query("UPDATE hosts SET expires = -1")
        time.sleep(0.1)
        return db.query("SELECT expires > 0 FROM hosts") == [(True,)]

    async with tarry.open_host(config) as host:
        while not host.status().hosts:
            await trio.sleep(0.01)
        with closing(backend.open()) as db:  # The loop stands still from here on.
            time.sleep(0.1)
            wait_until(is_alive_after_lapsing)
            assert leases.is_alive(db, host.wiring.platform.run_id)
            monkeypatch.setattr(lease_guard, "PATIENCE_SECONDS", 0.1)
            wait_until(lambda: not is_alive_after_lapsing())


def test_a_heartbeat_after_an_erasure_drops_the_queue_whose_row_has_gone(backend):
    with closing(Store(backend, "one")) as one, closing(Store(backend, "two")) as two:
        commit(two, write("x", "a:jane", AT_ONCE), BeginTurn("a:jane", 1_000))
        assert commit(one, BEAT).queues.keys() == {"a:jane"}
        commit(two, BeginErasure(Family(("a:jane",), ())))
        commit(two, DeleteSome(["a:jane"]))
        after = commit(one, Heartbeat(standing_by=False, about={}, follows_erasure=True))
        assert (after.surveyed, after.queues) == (True, {})
