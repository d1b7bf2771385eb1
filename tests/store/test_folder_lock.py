"""Only the host holds the data folder, and its ports."""

import fcntl
import os
import signal
import socket

import pytest

import tarry
from tarry.store.folder import Folder
from tests.processes import host_with_own_tool

FORKING = '''
import os, time

def fork() -> str:
    """Leave a child behind, as a process pool does."""
    if not (pid := os.fork()):
        time.sleep(100)
        os._exit(0)
    with open("children", "a") as file:
        print(pid, file=file)
    return "forked"
'''


def test_a_forked_child_blocks_neither_a_restart_nor_a_start_after_a_crash(tmp_path):
    (tmp_path / "forking.py").write_text(FORKING)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    host = host_with_own_tool(tmp_path, "forking", "fork")
    config = tmp_path / "tarry.toml"
    config.write_text(config.read_text().replace("127.0.0.1:0", f"127.0.0.1:{port}"))
    try:
        with host:
            assert "forked" in host.send("a", "/tool fork {}", wait=True).body["reply"]
            assert host.tarry("restart").returncode == 0
            assert "forked" in host.send("a", "/tool fork {}", wait=True).body["reply"]
            host.kill()
            assert host.start().send("a", "hello", wait=True).status == 200
            assert host.stop() == 0
            assert not (host.data_dir / "store.db-wal").exists()  # No child has the store open.
    finally:
        for pid in (tmp_path / "children").read_text().split():
            os.kill(int(pid), signal.SIGKILL)


@pytest.mark.parametrize("touch", [lambda lock: lock.read_bytes(), lambda lock: lock.unlink()])
async def test_a_second_host_is_refused_whatever_was_done_to_the_lock_file(tmp_path, touch):
    config = tarry.Config(folder=tmp_path, agents={"a": tarry.AgentConfig(model="offline")})
    async with tarry.open_host(config):
        touch(config.data_dir / "lock")
        for _ in range(2):  # A refusal drops nothing either.
            with pytest.raises(tarry.BootError, match="Another host"):
                async with tarry.open_host(config):
                    pass


def test_this_version_and_the_first_exclude_each_other(tmp_path):
    """The first version takes `flock` on the file `lock`, and nothing else."""
    with (tmp_path / "lock").open("w") as older:
        with Folder(tmp_path).locked(), pytest.raises(BlockingIOError):
            fcntl.flock(older, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(older, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(tarry.BootError, match="Another host"), Folder(tmp_path).locked():
            pass
