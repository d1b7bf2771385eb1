import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tarry.messages import limits
from tests.processes import HostProcess, wait_until
from tests.serving.helpers import OVER_CAP, socket_address, start_long_turn, write_ids

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501


def test_a_write_gets_a_receipt_and_a_repeat_is_the_same_write(host, address):
    first, again = (host.send(address, "hello", id="1", wake=False) for _ in range(2))
    assert (first.status, again.status) == (202, 202)
    receipt = {"id": "1", "agent": address, "state": "landed", "durable": True}
    assert first.body == {**receipt, "duplicate": False}
    assert again.body == {**receipt, "duplicate": True}
    assert write_ids(host, address) == ["1"]


def test_waiting_gives_the_reply_and_so_does_the_receipt_later(host, address):
    answer = host.send(address, "hello", id="1", wait=True)
    assert (answer.status, answer.body["state"]) == (200, "read")
    assert "hello" in answer.body["reply"]
    assert host.receipt(address, "1")["reply"] == answer.body["reply"]


def test_a_list_lands_in_order_or_not_at_all(host, address):
    path = f"/agents/{address}/messages"
    good = [{"text": "x", "id": str(n), "wake": False} for n in range(5)]
    refused = host.post(path, [*good, {"text": " "}])
    assert (refused.status, refused.body["error"][:3]) == (400, "[5]")
    assert write_ids(host, address) == []
    assert [receipt["id"] for receipt in host.post(path, good).body] == list("01234")
    assert write_ids(host, address) == list("01234")


def test_history_names_the_source_of_each_write(host, address):
    host.send(address, "Hello", wait=True)
    assert [entry.get("source") for entry in host.history(address)] == ["api", None]


def test_history_comes_in_pages_from_either_end(host, address):
    host.post(f"/agents/{address}/messages", [{"text": str(n), "wake": False} for n in range(6)])

    def page(query):
        entries = host.get(f"/agents/{address}/history?{query}").body["entries"]
        return "".join(entry["text"] for entry in entries)

    assert [page("limit=2"), page("after=2&limit=3"), page("newest=true&limit=2")] == [
        "01",
        "234",
        "45",
    ]
    for query in ("limit=1001", "limit=0", "after=-1", "after=x", "after=" + "9" * 30, "limt=1"):
        assert host.get(f"/agents/{address}/history?{query}").status == 400


def test_content_blocks_are_stored_as_given(host, address):
    blocks = [
        {"type": "text", "text": "see"},
        {"type": "image", "mediaType": "image/png", "data": PIXEL},
    ]
    host.post(f"/agents/{address}/messages", {"content": blocks, "sender": "ann", "wake": False})
    (entry,) = host.history(address)
    assert (entry["role"], entry["sender"], entry["content"]) == ("user", "ann", blocks)


@pytest.mark.parametrize(
    "name", ["a/b", "100%", "%2F", "é 雪", "?x#y+z", "/messages/history", ".."]
)
def test_addresses_and_ids_may_hold_any_printable_text(host, name):
    assert host.send(f"oncall:{name}", "x", id=name, wake=False).body["agent"] == f"oncall:{name}"
    assert host.receipt(f"oncall:{name}", name)["id"] == name
    assert write_ids(host, f"oncall:{name}") == [name]


def test_a_slash_need_not_be_escaped(host):
    host.post("/agents/oncall:org/repo/messages", {"text": "x", "id": "pr/1", "wake": False})
    assert host.get("/agents/oncall:org/repo/messages/pr/1").body["id"] == "pr/1"
    assert write_ids(host, "oncall:org/repo") == ["pr/1"]


def test_a_keyed_write_replaces_and_retracts_the_unread_one(host, address):
    host.post("/quiesce")
    for id in "12":
        answer = host.send(address, id, id=id, coalesce={"key": "k"})
    assert answer.body["coalesce"] == {"outcome": "replaced", "priorEventId": "1"}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(host.get, f"/agents/{address}/messages/2?wait=true")
        host.post(f"/agents/{address}/messages", {"coalesce": {"key": "k", "retract": True}})
        assert (waiting.result().status, waiting.result().body["state"]) == (200, "retracted")
    assert host.receipt(address, "1")["state"] == "replaced"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "malformed JSON"),
        (b'{"text": "x"', "malformed JSON"),
        (b'{"text": "\xff"}', "malformed JSON"),
        (b"text=hello", "malformed JSON"),
        (b"[" * 100_000, "nested"),
        (b'{"text": ' + b"[" * 500 + b"]" * 500 + b"}", "nested"),
        (b'"hello"', "Expected"),
        (b'{"txt": "x"}', "txt"),
        (b'{"text": 5}', "text"),
        (b'{"text": "x", "wake": "false"}', "wake"),
        (b'{"text": "x", "id": ""}', "id"),
        (b'{"text": "x", "content": "y"}', "not both"),
        (b'{"content": [{"type": "image", "mediaType": "image/png", "data": "?"}]}', "base64"),
        (b'{"text": "x", "coalesce": {"key": ""}}', "coalesce.key"),
        (b"{}", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause(host, body, cause):
    answer = host.post("/agents/oncall:refused/messages", body)
    assert (answer.status, answer.body["code"]) == (400, "invalid_input")
    assert cause in answer.body["error"]
    assert host.history("oncall:refused") == []


@pytest.mark.parametrize(
    ("body", "text"),
    [(b'\xef\xbb\xbf{"text": "a"}\r\n', "a"), (rb'{"text": "a\ud800\u0000"}', "a\ufffd\0")],
    ids=["byte order mark", "lone surrogate"],
)
def test_json_as_other_programs_write_it_is_taken(host, request, body, text):
    address = f"oncall:{request.node.callspec.id}"
    assert host.post(f"/agents/{quote(address)}/messages", body).status == 202
    assert wait_until(lambda: host.history(address))[0]["text"] == text


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused_and_its_sender_hears_why(host, chunked):
    body = b" " * (limits.REQUEST_BYTES + 1_000_000)
    with closing(host.connect()) as connection:
        headers = {"x-admin-token": host.token}
        connection.request("POST", "/agents/oncall/messages", [body] if chunked else body, headers)
        response = connection.getresponse()
        assert (response.status, json.load(response)["code"]) == (413, "too_large")


def test_what_does_not_exist_is_named(host):
    unknown = host.send("oncal", "x")
    assert (unknown.status, unknown.body["code"]) == (404, "unknown_agent")
    assert "'oncall'" in unknown.body["error"]
    assert host.get("/agents/oncall/messages/never").body["code"] == "not_found"
    assert host.get("/nowhere").body["code"] == "not_found"
    assert host.get("/quiesce").body["code"] == "method_not_allowed"


@pytest.mark.parametrize(
    "route",
    [
        "POST /agents/oncall/messages",
        "GET /agents/oncall/messages/1",
        "GET /agents/oncall/history",
        "POST /agents/oncall/cancel",
        *["GET /hostmode", "POST /quiesce", "POST /resume", "POST /restart", "GET /approvals"],
        *["POST /approvals/1", "GET /events", "GET /status", "GET /metrics", "GET /ws"],
    ],
)
def test_loopback_is_not_identity(host, route):
    proxied = {"X-Forwarded-For": "127.0.0.1", "Host": "localhost"}
    for headers in ({}, proxied, {"Authorization": "Bearer "}, {"x-admin-token": "wrong"}):
        answer = host.request(*route.split(), headers=headers)
        assert (answer.status, answer.body["code"]) == (401, "unauthorized")


def test_the_token_goes_in_either_header_and_health_needs_none(host):
    assert host.get("/hostmode", headers={"x-admin-token": host.token}).status == 200
    assert host.get("/hostmode", headers={"Authorization": f"bearer {host.token}"}).status == 200
    assert host.get("/health", headers={}).body["ok"] is True


def test_a_connection_outlasts_a_refusal_and_keeps_the_order_of_pipelined_writes(host, address):
    def request(id, token):
        body = json.dumps({"text": "x", "id": id, "wake": False})
        head = f"POST /agents/{address}/messages HTTP/1.1\r\nHost: x\r\nx-admin-token: {token}"
        return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    with socket.create_connection(socket_address(host), 30) as client:
        client.sendall(b"".join(request(id, "no" if id == "b" else host.token) for id in "abcd"))
        client.shutdown(socket.SHUT_WR)
        answers = client.makefile("rb").read()
    assert (answers.count(b"HTTP/1.1 202"), answers.count(b"HTTP/1.1 401")) == (3, 1)
    assert write_ids(host, address) == list("acd")


def test_events_stream_and_can_be_narrowed(host, address):
    with closing(host.connect()) as connection:
        path = f"/events?names=turn:reply,host:*&address={address}"
        connection.request("GET", path, headers={"x-admin-token": host.token})
        stream = connection.getresponse()
        host.send("oncall:another", "unseen", wait=True)
        host.send(address, "seen\nevent: forged", wait=True)
        host.post("/quiesce")
        lines = (line.decode() for line in stream if line.startswith((b"event", b"data")))
        name, data, second = next(lines), next(lines), next(lines)
    assert (name, second) == ("event: turn:reply\n", "event: host:mode\n")
    assert json.loads(data.removeprefix("data:"))["agent"] == address


def test_status_says_what_runs_and_cancel_ends_it(host, address):
    start_long_turn(host, address)
    host.send(address, "later", wake=False)
    (row,) = host.get("/status?addresses=1").body["addresses"]
    assert (row["address"], row["state"], row["step"], row["queued"]) == (
        address,
        "tools",
        "hold",
        1,
    )
    assert host.post(f"/agents/{address}/cancel").body == {"cancelled": True}
    wait_until(lambda: any(entry.get("ending") == "cancelled" for entry in host.history(address)))
    assert host.post(f"/agents/{address}/cancel").body == {"cancelled": False}


def test_metrics_follow_the_host(host, address):
    def scrape():
        families = text_string_to_metric_families(host.get("/metrics").body)
        return {sample.name: sample.value for each in families for sample in each.samples}

    before = scrape()
    host.post("/quiesce")
    host.send(address, "x")
    host.send(address, OVER_CAP, id="held")
    after = scrape()
    assert after["tarry_writes_total"] == before["tarry_writes_total"] + 1
    gauges = ("quiesced", "deferred_writes", "held_writes", "healthy")
    assert [after[f"tarry_{name}"] for name in gauges] == [1, 2, 1, 0]
    assert after["tarry_wal_bytes"] > 0


def test_health_and_metrics_show_the_lines_and_the_server_and_name_no_address(host, address):
    start_long_turn(host, address)
    health = wait_until(lambda: (body := host.get("/health", headers={}).body)["lines"] and body)
    (line,) = [each for each in health["lines"] if each["running"] and "hold" in each["name"]]
    assert line.keys() >= {"waiting", "oldestWaitSeconds", "why"}
    assert health["http"]["connections"] >= 1 and health["http"]["bytesInFlight"] > 0
    metrics = host.get("/metrics").body
    assert f'tarry_line_running{{line="{line["name"]}"}} 1.0' in metrics
    assert "tarry_http_connections " in metrics and address not in metrics + json.dumps(health)


def test_json_with_too_many_values_is_refused_and_commas_in_text_are_not_values(host, address):
    refused = host.post(f"/agents/{address}/messages", b"[" + b"{}," * 600_000 + b"{}]")
    assert (refused.status, "values" in refused.body["error"]) == (413, True)
    assert host.send("nobody", '\\",' * 1_100_000).body["code"] == "unknown_agent"


def test_silent_connections_shut_no_sender_out_when_few_files_may_be_open(tmp_path):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    with HostProcess(tmp_path).start(preexec_fn=few_files) as host, ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.create_connection(socket_address(host), 30))
        assert host.send("oncall", "hello", wait=True).status == 200
        assert host.get("/health").body["http"]["mostConnections"] == 64


def test_a_wait_ends_when_its_sender_hangs_up(host, address):
    host.post("/quiesce")
    head = f"POST /agents/{address}/messages?wait=true HTTP/1.1\r\nHost: x\r\nContent-Length: 12"
    with socket.create_connection(socket_address(host), 30) as client:
        client.sendall(f'{head}\r\nx-admin-token: {host.token}\r\n\r\n{{"text":"x"}}'.encode())
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 202")
