"""Real processes on a real disk. `TARRY_KILLS=200` runs the long version of the first test."""

import os
import random
import resource
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from tests.hostmode.all_features import AllFeatures, ReplySink
from tests.load import AGENT, Load, install_tool, mark_command, marked
from tests.processes import HostProcess, wait_until


@pytest.fixture
def marks(tmp_path):
    install_tool(tmp_path, tmp_path / "marks")
    return tmp_path / "marks"


@contextmanager
def locked(host):
    with closing(sqlite3.connect(host.data_dir / "store.db", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def wait_healthy(host):
    wait_until(lambda: host.get("/health").status == 200)
    assert not (host.data_dir / "recovery/deferred-writes.jsonl").exists()


@pytest.mark.timeout(3_600)
def test_kills_at_random_moments_break_no_promise_with_all_features_on(tmp_path, marks):
    rng = random.Random(1)
    with ReplySink() as chat:
        features = AllFeatures(tmp_path, chat)
        with HostProcess(tmp_path, features.config) as host:
            with Load([host] * 3, pause=0.01) as load, features.running(host):
                for _ in range(int(os.environ.get("TARRY_KILLS", "4"))):
                    load.wait_for(1)
                    if rng.random() < 0.8:  # Otherwise the kill may come while the server starts.
                        features.wait_for_a_channel_message()
                    time.sleep(rng.uniform(0, 0.3))
                    if rng.random() < 0.2:
                        host.post("/quiesce?timeoutMs=0")
                    host.kill()
                    host.start()
                    host.post("/resume")
                load.wait_for(20)
                features.wait_until_each_is_used()
            features.finish(host)
            load.check(host, marks)
            print(features.check(host), f"{marked(marks).total()} other tool runs")


def test_ten_writes_during_a_tool_survive_a_kill_and_the_turn_finishes(tmp_path, marks):
    with HostProcess(tmp_path, AGENT) as host:
        host.send("a", mark_command("slow", 600), id="start")
        wait_until(lambda: marked(marks))
        ids = [str(number) for number in range(10)]
        assert {host.send("a", each, id=each).status for each in ids} == {202}
        host.kill()
        host.start()
        assert "Outcome unknown" in wait_until(lambda: host.receipt("a", "start").get("reply"))
        assert [entry.get("writeId") for entry in host.history("a")[3:-1]] == ids
        assert marked(marks) == {"slow": 1}


def test_a_locked_store_refuses_nothing_even_across_a_kill(tmp_path, marks):
    with HostProcess(tmp_path, AGENT) as host:
        with Load([host] * 3, pause=0.005) as load:
            load.wait_for(20)
            with locked(host):
                wait_until(lambda: host.get("/health").status == 503)
                load.wait_for(50)
                assert set(load.statuses) == {202}
                host.kill()
                host.start()
                load.wait_for(50)
                assert host.mode()["deferredWrites"] >= 100
            wait_until(lambda: host.get("/health").status == 200)
        wait_healthy(host)
        load.check(host, marks)


def test_a_directory_in_place_of_the_recovery_file_holds_writes(tmp_path, marks):
    with HostProcess(tmp_path, AGENT) as host:
        with Load([host] * 3, pause=0.005) as load:
            load.wait_for(20)
            (obstacle := host.data_dir / "recovery/deferred-writes.jsonl").mkdir()
            with locked(host):
                wait_until(lambda: host.mode()["heldWrites"] == 3)
                assert (host.get("/health").status, host.post("/quiesce").status) == (503, 409)
                assert '"code":"EISDIR"' in (host.data_dir / "failures.log").read_text()
                obstacle.rmdir()
                load.wait_for(20)
        wait_healthy(host)
        load.check(host, marks)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("recovery_file", ["true", "false"])
def test_a_full_disk_holds_writes_until_there_is_room(tmp_path, marks, recovery_file):
    with HostProcess(tmp_path, f"recovery_file = {recovery_file}\n{AGENT}") as host:
        with Load([host] * 3) as load:
            load.wait_for(20)
            unlimited = resource.RLIM_INFINITY
            resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (20_000, unlimited))
            load.wait_for(10, status=503)
            assert (host.get("/health").status, host.mode()["safeToRestart"]) == (503, False)
            resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
            load.wait_for(20)
        wait_healthy(host)
        load.check(host, marks)
