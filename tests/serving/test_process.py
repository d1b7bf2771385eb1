"""Starting and stopping: the lock, the ports, signals, systemd and the log."""

import json
import logging
import signal
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from configparser import ConfigParser
from contextlib import closing
from pathlib import Path

import pytest

import tarry as api
from tarry.process import logs
from tests.processes import OFFLINE, TARRY, wait_until
from tests.serving.conftest import CONFIG, make_host
from tests.serving.helpers import socket_address, start_long_turn, write_ids

# What systemd does: the socket becomes descriptor 3, and LISTEN_PID the service's pid.
ACTIVATE = """
import os, sys
os.dup2(int(sys.argv[1]), 3)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS="1")
os.execv(sys.argv[2], sys.argv[2:])
"""


def test_only_its_owner_can_read_the_data_folder(host):
    paths = [host.data_dir, *host.data_dir.rglob("*")]
    assert {"token", "host.json", "store.db"} <= {path.name for path in paths}
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("same_port", [False, True])
def test_a_second_host_exits_and_names_the_first(host, tmp_path, same_port):
    listen = host.url.removeprefix("http://") if same_port else "127.0.0.1:0"
    second = tmp_path / "second.toml"
    second.write_text(f'[host]\ndata_dir = "{host.data_dir}"\nlisten = "{listen}"\n{OFFLINE}')
    published = (host.data_dir / "host.json").read_text()
    ran = host.tarry("run", "-c", second)
    assert ran.returncode == 1 and f"pid {host.process.pid}" in ran.stderr
    assert (host.data_dir / "host.json").read_text() == published
    assert host.get("/health").status == 200


def test_a_port_in_use_is_named_before_anything_is_made(host, tmp_path):
    listen = host.url.removeprefix("http://")
    (tmp_path / "tarry.toml").write_text(f'[host]\nlisten = "{listen}"\n{OFFLINE}')
    ran = host.tarry("run", "-c", tmp_path / "tarry.toml")
    assert ran.returncode == 1 and f"{listen}: Address already in use" in ran.stderr
    assert not (tmp_path / ".tarry").exists()


def test_sigterm_lets_a_tool_finish_and_answers_those_who_wait(own_host, tarry):
    host = own_host
    gate = start_long_turn(host, "oncall")
    with ThreadPoolExecutor() as pool, closing(host.connect()) as watcher:
        watcher.request("GET", "/events", headers={"x-admin-token": host.token})
        events = watcher.getresponse()
        waiting = pool.submit(host.send, "oncall", "next", id="next", wait=True)
        wait_until(lambda: host.mode()["deferredWrites"])
        host.process.send_signal(signal.SIGTERM)
        assert (waiting.result().status, waiting.result().body["durable"]) == (202, True)
        assert events.read().startswith(b":")
    wait_until(lambda: "No host is running" in tarry(host.folder, "status").err)
    gate.touch()
    assert host.process.wait(30) == 0
    host.start()
    assert host.get("/agents/oncall/messages/next?wait=true").status == 200
    assert [e["text"] for e in host.history("oncall") if e["role"] == "tool"] == ["released"]


def test_sigkill_during_a_long_stop_leaves_no_stale_lock_and_loses_nothing(own_host, tarry):
    host, ids = own_host, [str(n) for n in range(10)]
    start_long_turn(host, "oncall")
    for command in ("audit", f"backup {host.folder / 'copy'}", "receipt oncall none", "status"):
        tarry(host.folder, *command.split())  # Each opens and closes the store, or reads its size.
    host.get("/metrics")
    for id in ids:
        host.send("oncall", "x", id=id)
    token = host.token
    host.process.send_signal(signal.SIGTERM)
    wait_until(lambda: "Stopping" in host.log)
    host.kill()
    assert "No host is running" in tarry(host.folder, "status").err
    host.start()
    wait_until(lambda: write_ids(host, "oncall")[1:] == ids)
    assert host.token == token


def test_commands_that_read_leave_the_write_ahead_log_free_to_shrink(host, address, tarry):
    host.send(address, "x", id="first", wake=False)
    for _ in range(3):
        for command in (
            ["audit"],
            ["receipt", address, "first"],
            ["history", address, "--limit=1"],
        ):
            assert tarry(host.folder, *command).status == 0
        for _ in range(4):
            host.send(address, "x" * 2_000_000, wake=False)
    assert (host.data_dir / "store.db-wal").stat().st_size < 16_000_000


def test_webhooks_can_have_a_port_that_serves_nothing_else(tmp_path):
    hook = '[webhooks.ci]\nagent = "oncall"\nscheme = "bearer"\nsecret = "0123456789abcdef"'
    with make_host(tmp_path, f'hooks_listen = "127.0.0.1:0"\n{CONFIG}{hook}') as host:
        sender = {"Authorization": "Bearer 0123456789abcdef"}
        assert host.post("/hooks/ci", {"a": 1}, headers=sender).status == 404
        host.url = json.loads((host.data_dir / "host.json").read_text())["hooksUrl"]
        assert host.post("/hooks/ci", {"a": 1}, headers=sender).status == 202
        assert (host.post("/quiesce").status, host.get("/status").status) == (404, 404)
        assert host.post("/commands/host.quiesce").status == host.get("/openapi.json").status == 404


def test_under_systemd_it_takes_the_socket_and_says_when_it_is_ready(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
        tempfile.TemporaryDirectory() as short_path,
    ):
        systemd.bind(f"{short_path}/notify")
        systemd.settimeout(30)
        env = {"NOTIFY_SOCKET": systemd.getsockname(), "TARRY_TOKEN": "from-the-environment"}
        command = [sys.executable, "-c", ACTIVATE, str(listener.fileno()), *TARRY]
        early = socket.create_connection(listener.getsockname(), 30)
        early.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        host = make_host(tmp_path, env=env)
        with early, host.start("--json", command=command, pass_fds=[listener.fileno()]):
            assert systemd.recv(200).startswith(b"READY=1")
            assert socket_address(host) == listener.getsockname()
            assert early.recv(12) == b"HTTP/1.1 200"
            assert host.tarry("restart").returncode == 0
            assert systemd.recv(200).startswith(b"READY=1")
            assert host.stop() == 0
            assert systemd.recv(200) == b"STOPPING=1"
    assert not (host.data_dir / "token").exists()
    assert {json.loads(line)["level"] for line in host.log.splitlines()} == {"info"}


def test_the_example_unit_outwaits_the_hosts_own_stop():
    unit = ConfigParser(interpolation=None, strict=False)
    unit.read(Path(__file__).parents[2] / "examples" / "systemd" / "tarry.service")
    assert unit.getint("Service", "TimeoutStopSec") >= api.HostConfig().stop_seconds + 20


@pytest.mark.parametrize("style", ["plain", "json", "rich"])
def test_a_log_record_is_one_line_without_secrets_or_control_codes(style):
    url = "https://chat.example/hooks/T0/s3cret"
    agent = api.AgentConfig(model="offline", api_key="key-0123456789")
    lines = logs.LogFormatter(style)
    lines.hide(
        *logs.secrets_in(api.Config(host=api.HostConfig(alert_webhook=url), agents={"a": agent}))
    )
    message = f"offline {url} key-0123456789\nERROR forged\r\x1b[2J\x9b\u2028\ud800"
    line = lines.format(
        logging.makeLogRecord({"msg": message, "name": "tarry", "levelname": "INFO"})
    )
    assert line.isprintable() and "offline [hidden] [hidden]\\nERROR" in line
