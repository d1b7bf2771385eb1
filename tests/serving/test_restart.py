import json
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import trio
from trio_websocket import ConnectionClosed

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
