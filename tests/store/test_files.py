"""The store's files under a live host: read by its own process, deleted, or replaced."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

import tarry
from tarry.store.operation import Operation
from tarry.store.recovery import encode
from tests.processes import host_with_own_tool
from tests.rig import FILE
from tests.store.test_store import write

GREP = '''
from pathlib import Path

def grep() -> int:
    """Read every file of the project."""
    return sum(len(p.read_bytes()) for p in Path(__file__).parent.rglob("*") if p.is_file())
'''
SHELL = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
db.execute(sys.argv[2]).fetchall()
db.close()
"""


def from_another_process(path, statement):
    """What the sqlite3 shell would do. Returns its complaint, if it has one."""
    command = [sys.executable, "-S", "-c", SHELL, path, statement]
    return subprocess.run(command, capture_output=True, text=True).stderr


def read_all(folder):
    return [path.read_bytes() for path in folder.rglob("*") if path.is_file()]


async def texts(host):
    return [entry.text for entry in await host.history("a")]


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.01)


def reasons(host):
    return " ".join(alert.reason for alert in host.status().alerts)


@pytest.fixture
def config(tmp_path):
    return tarry.Config(folder=tmp_path, agents={"a": tarry.AgentConfig(model="offline")})


def test_a_tool_that_reads_the_store_loses_no_write(tmp_path):
    (tmp_path / "reading.py").write_text(GREP)
    with host_with_own_tool(tmp_path, "reading", "grep") as host:
        host.send("a", "/tool grep {}", id="first", wait=True)
        commands = [["audit"], ["receipt", "a", "first"], ["backup", "copy"]]
        for command in commands:
            assert host.tarry(*command).returncode == 0
            assert host.send("a", "hello", id=command[0], wake=False).status == 202
        assert not host.get("/status").body["alerts"]
        host.kill()
        ids = [entry.get("writeId") for entry in host.start().history("a")]
        assert ids[-3:] == ["audit", "receipt", "backup"]


async def test_hosts_that_follow_each_other_in_a_process_each_keep_their_wal(config):
    store, wal = config.data_dir / "store.db", config.data_dir / "store.db-wal"
    for text in ("first", "second"):
        async with tarry.open_host(config) as host:
            await host.history("a")
            read_all(config.data_dir)
            assert not from_another_process(store, "SELECT * FROM format")
            assert wal.exists()
            await host.send("a", text, wake=False)
            assert not from_another_process(store, "PRAGMA wal_checkpoint(TRUNCATE)")
            await host.send("a", "after a checkpoint", wake=False)
            assert not reasons(host)
        assert not wal.exists()  # A clean stop has moved everything into the one file.
    with closing(sqlite3.connect(store)) as db:
        assert db.execute("SELECT count(*) FROM entries").fetchall() == [(4,)]


async def test_no_other_writer_gets_into_a_commit_during_which_the_files_were_read(config):
    store = config.data_dir / "store.db"

    class ReadThenIntrude(Operation):
        def apply(self, tx):
            read_all(config.data_dir)
            return from_another_process(store, "BEGIN IMMEDIATE")

    async with tarry.open_host(config) as host:
        assert "locked" in await host.wiring.writer.commit(ReadThenIntrude())
        assert not from_another_process(store, "BEGIN IMMEDIATE")


@pytest.mark.parametrize("name", ["store.db-wal", "store.db-shm"])
async def test_a_deleted_side_file_is_noticed_and_made_anew(config, tmp_path, name):
    async with tarry.open_host(config) as host:
        await host.send("a", "before", wake=False)
        await host.history("a")
        (config.data_dir / name).unlink()
        await host.send("a", "after", wake=False)
        assert name in reasons(host)
        await until(lambda: host.status().store_available)
        await host.send("a", "later", wake=False)
        shutil.copytree(config.data_dir, tmp_path / "crash" / ".tarry")
    async with tarry.open_host(
        tarry.Config(folder=tmp_path / "crash", agents=config.agents)
    ) as host:
        assert await texts(host) == ["before", "after", "later"]


@pytest.mark.parametrize("quiet_seconds", [0, 0.2])  # In a quiet folder, only its time is checked.
@pytest.mark.parametrize("replaced", [False, True])
async def test_a_store_that_is_gone_is_rescued_and_never_begun_again(
    config, replaced, quiet_seconds
):
    store = config.data_dir / "store.db"
    async with tarry.open_host(config) as host:
        await trio.sleep(quiet_seconds)
        await host.send("a", "before", wake=False)
        store.unlink()
        if replaced:
            store.write_bytes(b"")
        await host.send("a", "after", wake=False)
        await until(lambda: "deleted or replaced" in reasons(host))
        await host.wiring.writer.persist_held()
        assert not host.status().store_available
        assert b"after" in (config.data_dir / "recovery" / FILE).read_bytes()
    assert store.read_bytes() == b"" if replaced else not store.exists()
    with pytest.raises(tarry.BootError, match="rescued"):
        async with tarry.open_host(config):
            pass
    [rescued] = config.data_dir.glob("store.db.rescued-*")
    rescued.replace(store)
    async with tarry.open_host(config) as host:
        assert await texts(host) == ["before", "after"]


async def test_a_store_that_is_overwritten_in_place_takes_no_more(config):
    store = config.data_dir / "store.db"
    async with tarry.open_host(config):
        pass
    old = store.read_bytes()
    async with tarry.open_host(config) as host:
        await host.send("a", "x" * 50_000, wake=False)
    async with tarry.open_host(config) as host:
        for text in ("one", "two"):
            await host.send("a", text, wake=False)
        store.write_bytes(old)
        await host.send("a", "after", wake=False)
        assert "overwritten" in reasons(host)
        assert b"after" in (config.data_dir / "recovery" / FILE).read_bytes()


@pytest.mark.parametrize("replaced", [False, True])
async def test_nothing_is_acknowledged_into_a_folder_that_the_host_does_not_hold(config, replaced):
    theirs = config.data_dir / "recovery" / FILE
    async with tarry.open_host(config) as host:
        shutil.rmtree(config.data_dir)
        if replaced:
            theirs.parent.mkdir(parents=True)
            theirs.write_bytes(line := encode(write("theirs")))
        with pytest.raises(tarry.NotDurableError, match="data folder was deleted or replaced"):
            await host.send("a", "after", wake=False)
        assert "deleted or replaced" in reasons(host)
    assert theirs.read_bytes() == line if replaced else not config.data_dir.exists()


@pytest.mark.parametrize("put_there", [[], ["other"], ["one", "other", "another"]])
@pytest.mark.parametrize("sent_after", [[], ["after"]])
async def test_a_changed_recovery_file_raises_an_alert(rig, autojump_clock, put_there, sent_after):
    async with rig.open() as host:
        rig.break_store()
        await host.send("a", "before", wake=False)
        disk, path = rig.machine.disk, rig.machine.folder.recovery_file
        del disk.files[path]
        if put_there:
            disk.files[path] = bytearray(b"".join(encode(write(text)) for text in put_there))
        for text in sent_after:
            await host.send("a", text, wake=False)
            assert rig.alerts("recovery-file-changed")
        rig.mend()
        await trio.sleep(5)
        [alert] = rig.alerts("recovery-file-changed")
        assert alert.data == {"before": 1, "now": len(put_there)}
        assert await rig.texts() == put_there + sent_after


async def test_a_recovery_file_put_under_a_live_host_is_not_overwritten(rig, autojump_clock):
    async with rig.open() as host:
        rig.machine.disk.files[rig.machine.folder.recovery_file] = bytearray(
            encode(write("theirs"))
        )
        rig.break_store()
        await host.send("a", "ours", wake=False)
        rig.mend()
        await trio.sleep(5)
        assert await rig.texts() == ["theirs", "ours"]
