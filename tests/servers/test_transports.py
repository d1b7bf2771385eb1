"""Real processes and sockets."""

import fcntl
import json
import ssl
import sys
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import attrs
import pytest
import trio
import trio_websocket

import tarry
from benchmarks.certificate import write_certificate
from tarry.messages.config import HostConfig, ServerConfig
from tarry.messages.config.server import CoalescingConfig
from tests.processes import OFFLINE, HostProcess, wait_until
from tests.servers.fake import FakeServer, chat, event, text

SCRIPT = str(Path(__file__).with_name("stdio_server.py"))


def config(folder, **server):
    agent = tarry.AgentConfig(model="offline", servers=["s"], context_tokens=10_000_000)
    return tarry.Config(folder=folder, agents={"a": agent}, servers={"s": ServerConfig(**server)})


async def until(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.01)


async def wait_ready(host):
    await until(lambda: host.status().servers[0]["state"] == "ready")


def is_free(path):
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


async def relay(fake, socket, *also):
    """Carry frames between a WebSocket and a fake server, and run `also`, until either hangs up."""

    async def to_server():
        while True:
            await fake.send([await socket.get_message()])

    try:
        async with fake.connect(), trio.open_nursery() as tasks:
            for task in (to_server, *also):
                tasks.start_soon(task)
            while True:
                for frame in await fake.receive():
                    await socket.send_message(frame)
    except* (trio_websocket.ConnectionClosed, tarry.TarryError):
        pass


async def test_noise_and_long_lines_pass_and_the_hosts_secrets_do_not(tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", "secret")
    server = {"command": sys.executable, "args": [SCRIPT], "env": {"GIVEN": "1"}}
    async with tarry.open_host(config(tmp_path, **server)) as host:
        await wait_ready(host)
        names = (await host.ask("a", "/tool env")).text.split()
        assert "GIVEN" in names and "API_KEY" not in names
        assert "x" * 10_000 in (await host.ask("a", "/tool long")).text


async def test_a_server_that_dies_is_started_again_without_its_children(tmp_path, caplog):
    lock = tmp_path / "lock"
    lock.touch()
    server = {"command": sys.executable, "args": [SCRIPT, "stubborn"]}
    async with tarry.open_host(config(tmp_path, **server)) as host:
        await wait_ready(host)
        await until(lambda: lock.read_text() == "taken\n")
        assert "Outcome unknown" in (await host.ask("a", "/tool exit")).text
        await until(lambda: lock.read_text() == "taken\n" * 2)
        assert "exited with status 1, after: out of cheese" in caplog.text
    await until(lambda: is_free(lock))


def test_a_killed_host_leaves_no_server_behind_and_keeps_what_was_pushed(tmp_path):
    server = (
        f'command = "{sys.executable}"\nargs = ["{SCRIPT}", "stubborn"]\ngrant = ["pushEvents"]'
    )
    lock = tmp_path / "lock"
    lock.touch()
    host = HostProcess(tmp_path, f'{OFFLINE}servers = ["s"]\n[servers.s]\n{server}')
    for copies in (1, 2):
        with host.start():
            wait_until(lambda: lock.read_text() == "taken\n" * copies)  # noqa: B023
            wait_until(lambda: host.get("/status").body["servers"][0]["state"] == "ready")
            wait_until(lambda: host.history("oncall"))
            assert [e["text"] for e in host.history("oncall") if e["role"] == "user"] == ["up"]
    wait_until(lambda: is_free(lock))


async def test_what_a_server_wrote_before_it_died_is_stored(tmp_path):
    server = {"command": sys.executable, "args": [SCRIPT], "grant": ["pushEvents"], "wake": "never"}
    async with tarry.open_host(config(tmp_path, **server)) as host:
        await wait_ready(host)
        assert "Outcome unknown" in (await host.ask("a", "/tool burst")).text
        await until(lambda: host.status().servers[0]["restarts"])
        assert host.status().counters.writes >= 2_002


async def test_a_stop_stores_what_a_websocket_server_still_had_on_its_way(tmp_path, nursery):
    fake, sent = FakeServer(None), []

    async def handle(request):
        socket = await request.accept()

        async def flood():
            await until(lambda: fake.got("tools/list"))
            while len(sent) < 3_000:
                push = {"method": "push/event", "params": event(str(len(sent)), str(len(sent)))}
                await socket.send_message(json.dumps(push))
                sent.append(str(len(sent)))

        await relay(fake, socket, flood)

    listener = await nursery.start(
        partial(trio_websocket.serve_websocket, handle, "127.0.0.1", 0, None)
    )
    server = {"url": f"ws://127.0.0.1:{listener.port}", "grant": ["pushEvents"], "wake": "never"}
    async with tarry.open_host(config(tmp_path, **server)) as host:
        await until(lambda: len(sent) > 100)
    assert host.status().counters.writes >= len(sent)


async def test_a_missing_command_is_named(tmp_path):
    async with tarry.open_host(config(tmp_path, command="./absent")) as host:
        await host.ask("a", "hello")
        await until(lambda: "./absent cannot be run" in host.status().servers[0].get("error", ""))


def tls_context(folder):
    """A server's context, and the file of a client that trusts it."""
    certificate, key = write_certificate(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate


async def first_error(folder, url):
    async with tarry.open_host(config(folder, url=url, start_seconds=600)) as host:
        await until(lambda: host.status().servers[0].get("error"))
        return host.status().servers[0]["error"]


async def hang_up(stream):
    with suppress(trio.BrokenResourceError):
        await stream.receive_some()


@pytest.mark.parametrize("scheme", ["wss", "https"])
async def test_a_certificate_that_is_not_trusted_is_named(tmp_path, nursery, scheme):
    context, _ = tls_context(tmp_path)
    serve = partial(trio.serve_ssl_over_tcp, hang_up, 0, context, host="127.0.0.1")
    (listener,) = await nursery.start(partial(serve, https_compatible=True))
    port = listener.transport_listener.socket.getsockname()[1]
    error = await first_error(tmp_path, f"{scheme}://127.0.0.1:{port}")
    assert "its TLS certificate was not accepted" in error


async def test_a_hang_up_before_the_websocket_opens_fails_at_once(tmp_path, nursery):
    (listener,) = await nursery.start(partial(trio.serve_tcp, hang_up, 0, host="127.0.0.1"))
    error = await first_error(tmp_path, f"ws://127.0.0.1:{listener.socket.getsockname()[1]}")
    assert error == "it closed the WebSocket"


@pytest.mark.parametrize("scheme", ["ws", "http"])
async def test_a_refused_connection_is_named(tmp_path, scheme):
    with trio.socket.socket() as bound:
        await bound.bind(("127.0.0.1", 0))
        error = await first_error(tmp_path, f"{scheme}://127.0.0.1:{bound.getsockname()[1]}")
    assert error == "it cannot be reached (connection refused)"


@pytest.mark.parametrize("scheme", ["wss", "mcpl"])
async def test_a_websocket_runs_over_tls(tmp_path, nursery, monkeypatch, scheme):
    context, certificate = tls_context(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    paths = []

    async def handle(request):
        paths.append(request.path)
        await relay(FakeServer(None), await request.accept())

    server = await nursery.start(
        partial(trio_websocket.serve_websocket, handle, "127.0.0.1", 0, context)
    )
    url = f"{scheme}://127.0.0.1:{server.port}/mcpl?team=1"
    async with tarry.open_host(config(tmp_path, url=url)) as host:
        await wait_ready(host)
    assert paths == ["/mcpl?team=1"]


async def test_mcpl_runs_over_a_websocket_and_reconnects(tmp_path, nursery):
    fake, tokens = FakeServer(None), []

    async def handle(request):
        tokens.append(dict(request.headers)[b"authorization"])
        await relay(fake, await request.accept())

    listener = await nursery.start(
        partial(trio_websocket.serve_websocket, handle, "127.0.0.1", 0, None)
    )
    server = {"url": f"ws://127.0.0.1:{listener.port}", "headers": {"Authorization": "t"}}
    async with tarry.open_host(config(tmp_path, grant=["channels.*"], **server)):
        await fake.register("chat")
        fake.hang_up()
        await until(lambda: len(fake.got("featureSets/update")) == 2)
        await fake.say(chat("1", "hello"))
        await until(lambda: fake.got("channels/publish"))
    assert tokens == [b"t", b"t"]
    assert fake.got("channels/publish")[0]["content"] == text("[offline model] hello")


async def test_renders_channels_and_the_subject_cap_work_on_postgresql(
    tmp_path, server, postgres_url
):
    async def outcome(key, **more):
        coalesce = {"key": key, "channelId": "chat", "initial": True} | more
        return (await server.push(key, key, coalesce=coalesce))["result"]["coalesce"]["outcome"]

    server.handlers["push/render"] = {"content": text("rendered")}
    capped = server.config("offline", wake="never", coalescing=CoalescingConfig(max_subjects=1))
    shared = attrs.evolve(capped, folder=tmp_path, host=HostConfig(store=postgres_url))
    async with tarry.open_host(shared) as host:
        await server.register("chat")
        assert [await outcome("a\0", deferred=True), await outcome("b")] == ["first", "appended"]
        assert "rendered" in (await host.ask("a", "look")).text
    async with tarry.open_host(shared):
        assert await outcome("c") == "first"


class Streamable(BaseHTTPRequestHandler):
    def do_POST(self):
        state, status, result = self.server, 200, {"tools": [{"name": "look"}]}
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != "t":
            status = 401
        elif message["method"] == "initialize":
            result = {"protocolVersion": "2025-06-18"}
        elif self.headers["Mcp-Session-Id"] != state.session:
            status, result = state.expired_status, "No valid session ID provided"
        elif message["method"] == "tools/call":
            state.calls += 1
            result = {"content": text(f"call {state.calls}")}
        self.send_response(status if "id" in message else 202)
        self.send_header("Mcp-Session-Id", state.session)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}).encode()
        )

    def log_message(self, *arguments):
        pass


@pytest.fixture
def http_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Streamable) as server:
        server.session, server.calls = "first", 0
        server.url = f"http://127.0.0.1:{server.server_port}/?key=SECRET"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [404, 400])
async def test_a_call_on_an_expired_http_session_runs_once_on_a_new_one(
    tmp_path, http_server, status
):
    server = {"url": http_server.url, "headers": {"Authorization": "t"}}
    async with tarry.open_host(config(tmp_path, **server)) as host:
        await wait_ready(host)
        http_server.session, http_server.expired_status = "second", status
        assert (await host.ask("a", "/tool look")).text.endswith("call 1")


async def test_a_refused_login_is_named_without_the_url(tmp_path, http_server, caplog):
    async with tarry.open_host(config(tmp_path, url=http_server.url)) as host:
        await until(lambda: "HTTP 401" in host.status().servers[0].get("error", ""))
    assert "SECRET" not in caplog.text and "Traceback" not in caplog.text


async def test_the_url_stays_out_of_the_log_of_a_program_that_embeds_the_host(
    tmp_path, http_server, caplog
):
    caplog.set_level("DEBUG")
    server = {"url": http_server.url, "headers": {"Authorization": "t"}}
    async with tarry.open_host(config(tmp_path, **server)) as host:
        await wait_ready(host)
        assert (await host.ask("a", "/tool look")).text.endswith("call 1")
    assert "SECRET" not in caplog.text
