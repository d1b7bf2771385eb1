"""One real host erases an address that another has in its memory."""

import json
import threading
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tarry.store import schema
from tests.erasing.test_erasing import files_with
from tests.processes import PATIENCE_SECONDS, HostProcess, wait_until


class Model(BaseHTTPRequestHandler):
    """Repeats the last message. If that says "slowly", it first waits for `may_answer`."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append(body.decode())
        last = str(json.loads(body)["messages"][-1]["content"])
        if "slowly" in last:
            self.server.may_answer.wait(PATIENCE_SECONDS)
        choice = {"index": 0, "delta": {"content": f"You said: {last}"}, "finish_reason": "stop"}
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            event = json.dumps({"choices": [choice]})
            self.wfile.write(f"data: {event}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.requests, server.may_answer = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture
def hosts(tmp_path, postgres_url, model):
    """The first is quiesced, so the second takes every turn."""
    config = (
        f'store = "{postgres_url}"\n[agents.a]\nmodel = "openai:fake"\n'
        f'base_url = "http://127.0.0.1:{model.server_port}/v1"\n'
    )
    env = {"OPENAI_API_KEY": "not-a-real-key", "no_proxy": "*"}
    with ExitStack() as stack:
        both = [stack.enter_context(HostProcess(tmp_path / it, config, env=env)) for it in "12"]
        assert both[0].post("/quiesce", {}).status == 200
        yield both


def tables_with(url, text):
    from tarry.store.postgres import PostgresBackend

    with closing(PostgresBackend(url).connect(write=False)) as db:
        db.begin(write=False)
        rows = {name: db.query(f"SELECT * FROM {name}") for name in schema.table_names()}
    return [name for name in rows if text in repr(rows[name])]


def check_starts_afresh(host, address, model):
    assert host.send(address, "secret again", id="1").body["duplicate"]
    assert host.send(address, "hello", wait=True).status == 200
    assert "hello" in model.requests[-1] and "secret" not in model.requests[-1]
    assert [entry["seq"] for entry in host.history(address)] == [1, 2]


def test_another_hosts_turn_and_cached_context_go_too(hosts, model, postgres_url):
    eraser, runner = hosts
    for address in ("a:idle", "a:busy"):
        assert "secret" in runner.send(address, "secret", id="1", wait=True).body["reply"]
    runner.send("a:busy", "secret, slowly", id="2")
    wait_until(lambda: len(model.requests) == 3)
    runner.send("a:busy", "secret, queued", id="3")
    assert tables_with(postgres_url, "secret") == ["entries"]

    for address in ("a:idle", "a:busy"):
        assert eraser.request("DELETE", f"/agents/{address}").body == {"erased": [address]}
    model.may_answer.set()

    for address in ("a:idle", "a:busy"):
        check_starts_afresh(runner, address, model)
    assert len(model.requests) == 5
    assert tables_with(postgres_url, "secret") == []
    assert [files_with(host.data_dir, "secret") for host in hosts] == [[], []]
    audit = runner.tarry("audit")
    assert audit.returncode == 0, audit.stdout


def test_a_host_that_misses_the_signal_drops_its_cached_context(
    hosts, model, postgres_url, postgres_server
):
    eraser, runner = hosts
    runner.send("a:idle", "secret", id="1", wait=True)
    database = postgres_url.rpartition("/")[2]
    for host in hosts:  # Each keeps a connection for reads, as it can open no new one below.
        host.history("a:idle")
    postgres_server.administer(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
    postgres_server.administer(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
        f"WHERE datname = '{database}' AND query LIKE 'LISTEN %'"
    )
    assert eraser.request("DELETE", "/agents/a:idle").status == 200
    check_starts_afresh(runner, "a:idle", model)
