import json
import shutil
import site
import socket
import subprocess
import sys
import threading
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest
import trio
from trio_websocket import ConnectionClosed

from tarry.client import Client
from tarry.process import upgrade
from tests.processes import OFFLINE, HostProcess, wait_until
from tests.servers.test_transports import SCRIPT
from tests.serving.conftest import CONFIG, make_host
from tests.serving.helpers import OVER_CAP, socket_address, start_long_turn, websocket, write_ids
from tests.work.helpers import Chat


def begin_upload(host, address):
    """A request that stays in flight until the function that this returns is called."""
    client, body = (
        socket.create_connection(socket_address(host), 30),
        b'{"text": "x", "id": "slow"}',
    )
    head = f"POST /agents/{address}/messages HTTP/1.1\r\nHost: x\r\nx-admin-token: {host.token}"
    client.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode())

    def finish():
        with client:
            client.sendall(body)
            return int(client.recv(12).split()[1])

    return finish


def test_senders_that_never_retry_lose_nothing_in_five_restarts(own_host, tarry):
    host, stop = own_host, threading.Event()

    def send(address, connection):
        ids = []
        while not stop.wait(0.005):
            ids.append(str(len(ids)))
            answer = host.send(
                address, "x", id=ids[-1], wake=len(ids) % 9 == 0, connection=connection
            )
            assert (answer.status, answer.body["duplicate"]) == (202, False)
        return ids

    with (
        ThreadPoolExecutor() as pool,
        closing(host.connect()) as kept,
        closing(host.connect()) as idle,
    ):
        for connection in (kept, idle):
            connection.connect()
            connection.auto_open = False  # It fails if the host ever closes it.
        connections = {"oncall:kept": kept, "oncall:fresh": None}
        senders = {name: pool.submit(send, name, each) for name, each in connections.items()}
        try:
            statuses = [tarry(host.folder, "restart").status for _ in range(5)]
        finally:
            stop.set()
        assert statuses == [0] * 5 and host.log.count("Listening on") == 6
        assert host.get("/hostmode", connection=idle).body["quiesced"] is False
        sent = {name: sender.result() for name, sender in senders.items()}
    wait_until(lambda: not host.mode()["deferredWrites"])
    assert {name: write_ids(host, name) for name in sent} == sent
    assert tarry(host.folder, "audit").status == 0


async def test_a_restart_runs_the_new_code_keeps_the_mode_and_answers_everyone(own_host):
    host = own_host
    host.post("/quiesce", {"reason": "mine"})
    tools = 'def hold(until: str) -> str:\n    "Return at once."\n    return "new code"\n'
    (host.folder / "serving_tools.py").write_text(tools)
    text = f"/tool hold {json.dumps({'until': 'never'})}"
    with ThreadPoolExecutor() as pool:
        command = pool.submit(host.tarry, "send", "oncall", text, "--wait")
        wait_until(lambda: host.mode()["deferredWrites"])
        finish_upload = begin_upload(host, "oncall:slow")
        async with websocket(host) as ws:
            await ws.request(1, "message.send", agent="oncall:socket", text="x", wait=True)
            restart = pool.submit(host.tarry, "restart", "--json")
            assert (await ws.next())["data"]["state"] == "queued"
            with pytest.raises(ConnectionClosed) as closed:
                await ws.next()
        assert closed.value.reason.code == 1012
        await trio.sleep(0.1)
        assert host.send("oncall:meanwhile", "x").status == 202
        assert finish_upload() == 202
        assert json.loads(restart.result().stdout)["reason"] == "mine"
        host.post("/resume")
        assert "new code" in command.result().stdout


def test_a_restart_that_cannot_work_leaves_the_old_host_serving(own_host, tarry):
    host, config = own_host, own_host.folder / "tarry.toml"

    def refusal(*options):
        ran = tarry(host.folder, "restart", *options)
        assert ran.status == 1 and host.mode()["quiesced"] is False
        assert host.log.count("Listening on") == 1
        return ran.err

    host.configure(CONFIG.replace("hold", "gone"))
    assert "gone" in refusal()
    config.write_text(f'[host]\nlisten = "127.0.0.1:1"\n{CONFIG}')
    assert "listen has changed" in refusal()
    host.configure(f'store = "postgresql:///none?host={host.folder}"\n{CONFIG}')
    assert "store has changed" in (said := refusal()) or "tarry[postgres]" in said
    host.configure(CONFIG)
    start_long_turn(host, "oncall")
    assert "tarry restart --abandon" in refusal("--timeout", "0")
    assert tarry(host.folder, "restart", "--timeout", "0", "--abandon").status == 0
    assert host.history("oncall")[-1]["ending"] == "cancelled"


@pytest.fixture
def host_with_chat(tmp_path):
    with Chat() as chat, make_host(tmp_path, f'{CONFIG}reply_url = "{chat.url}"') as host:
        yield host, chat


def test_a_write_that_is_held_at_the_last_moment_calls_the_restart_off(host_with_chat):
    host, chat = host_with_chat
    finish_upload = begin_upload(host, "oncall:slow")
    with ThreadPoolExecutor() as pool:
        restart = pool.submit(host.tarry, "restart")
        wait_until(lambda: "Restarting" in host.log)
        assert host.send("oncall", OVER_CAP, id="held").status == 503
        assert finish_upload() == 202
        assert restart.result().returncode == 1 and "memory only" in restart.result().stderr
    wait_until(lambda: write_ids(host, "oncall") == ["held"])
    wait_until(lambda: chat.delivered)
    assert host.log.count("Listening on") == 1


def with_server(mode, keys=""):
    server = f'command = "{sys.executable}"\nargs = ["{SCRIPT}", "{mode}"]'
    grant = 'grant = ["pushEvents", "channels.*"]'
    return f'{OFFLINE}servers = ["s"]\n[servers.s]\n{server}\n{grant}\n{keys}'


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def test_a_restart_waits_for_a_publish_in_flight_and_takes_writes_meanwhile(tmp_path):
    with HostProcess(tmp_path, with_server("chatty")) as host, ThreadPoolExecutor() as pool:
        wait_until(lambda: lines_of(tmp_path / "published"))
        restart = pool.submit(host.tarry, "restart")
        wait_until(lambda: "Restarting" in host.log)
        time.sleep(2.5)  # Longer than a server gets to exit, or a post gets at the least.
        assert host.send("oncall:meanwhile", "x").status == 202
        (tmp_path / "answer").touch()
        assert restart.result().returncode == 0
        wait_until(lambda: not host.get("/replies").body["replies"])
    assert len(lines_of(tmp_path / "published")) == 1


def test_a_server_that_never_retries_loses_no_event_to_a_restart_or_a_stop(tmp_path):
    pushed = tmp_path / "pushed"
    with HostProcess(tmp_path, with_server("ticking", 'wake = "never"')) as host:
        wait_until(lambda: lines_of(pushed))
        assert host.tarry("restart").returncode == 0
        wait_until(lambda: len({line.partition(".")[0] for line in lines_of(pushed)}) == 2)
        assert host.stop() == 0
        host.configure(OFFLINE)
        host.start()
        wait_until(lambda: not host.mode()["deferredWrites"])
        assert [entry["text"] for entry in host.history("oncall")] == lines_of(pushed)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """A second environment, with a copy of Tarry of its own. It borrows the other packages."""
    folder = tmp_path_factory.mktemp("another installation")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    for name in ("tarry", "tarry.actors", "tarry.messages", "tarry.store", "tarry.supervisor"):
        source = Path(import_module(name).__file__).parent
        shutil.copytree(source, packages.joinpath(*name.split(".")), dirs_exist_ok=True)
    return upgrade.Installation(str(folder / "bin" / "python"), str(packages / "tarry"))


def restart_from(installation, host):
    command = [installation.python, "-P", "-m", "tarry", "restart"]
    return subprocess.run(command, cwd=host.folder, capture_output=True, text=True, timeout=60)


def test_a_restart_moves_the_host_to_the_installation_of_its_caller(own_host, other, tarry):
    host, first = own_host, own_host.get("/status").body["location"]
    done = restart_from(other, host)
    assert done.returncode == 0 and other.location in done.stdout
    assert other.location in tarry(host.folder, "status").out
    assert restart_from(other, host).returncode == 0
    assert host.get("/status").body["location"] == other.location
    assert tarry(host.folder, "restart").status == 0
    assert host.get("/status").body["location"] == first
    assert host.process.poll() is None and not list(host.data_dir.glob("upgrade-*"))


def test_the_token_alone_names_no_program_and_a_bad_offer_changes_nothing(own_host, other):
    host = own_host

    def offer(installation, mode=0o644):
        with upgrade.offer(host.data_dir, installation) as key:
            (path,) = host.data_dir.glob("upgrade-*")
            path.chmod(mode)
            return host.post("/restart", {"upgrade": key}).body["error"]

    for body in ({"python": other.python}, {"upgrade": other.python}, {"upgrade": "0" * 32}):
        assert host.post("/restart", body).status == 400
    assert "own user" in offer(other, 0o666)
    assert "cannot run" in offer(upgrade.Installation(f"{other.python}-gone", other.location))
    assert "does not import Tarry from" in offer(
        upgrade.Installation(sys.executable, other.location)
    )
    assert host.log.count("Listening on") == 1 and host.mode()["quiesced"] is False


def test_a_host_that_tells_no_version_is_never_said_to_be_upgraded(
    tmp_path, other, tarry, monkeypatch
):
    def call_the_first_release(*arguments, **options):
        answer = call(*arguments, **options)
        return {key: answer[key] for key in answer.keys() - {"version", "location"}}

    call = Client.call
    monkeypatch.setattr(Client, "call", call_the_first_release)
    with HostProcess(tmp_path).start(command=[other.python, "-P", "-m", "tarry"]) as host:
        ran = tarry(tmp_path, "restart")
        assert (ran.status, ran.out) == (1, "") and "too old to move" in ran.err
        assert host.log.count("Listening on") == 1
    with HostProcess(tmp_path):
        ran = tarry(tmp_path, "restart")
        assert (ran.status, ran.out) == (1, "") and "not on this Tarry" in ran.err


async def test_a_restart_whose_websocket_leaves_during_the_drain_is_called_off(own_host):
    host = own_host
    gate = start_long_turn(host, "oncall:long")
    async with websocket(host) as ws:
        await ws.request("1", "host.restart")
        await trio.to_thread.run_sync(wait_until, lambda: host.mode()["quiesced"])
    assert wait_until(lambda: not host.mode()["quiesced"])
    gate.touch()
