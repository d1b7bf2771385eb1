"""Every command meets every right on every interface, and a limited token sees only its own."""

import json
import socket
from contextlib import asynccontextmanager
from urllib.parse import quote, urlencode

import pytest
from trio_websocket import ConnectionRejected, open_websocket_url

from tarry import Config
from tarry.commands.command import PATH_PARAMETER
from tarry.messages.access import RIGHTS
from tarry.testing import open_test_host
from tests.processes import HostProcess, run_tarry, wait_until
from tests.rights import TABLE, for_the_whole_host, parameters_for
from tests.serving.helpers import Socket, socket_address

TOKENS = {
    **{right: ([right], "*") for right in RIGHTS},
    "limited": (list(RIGHTS), "support:*"),
    "desk": (["send"], "supp*"),
}


def secret(name):
    return f"the-secret-of-{name}"


def token_table(name, may, glob="*", value=None):
    value = secret(name) if value is None else value
    return f'[tokens.{name}]\nsecret = "{value}"\nmay = {json.dumps(may)}\nagents = ["{glob}"]\n'


AGENTS = '[agents.support]\nmodel = "offline"\n[agents.payroll]\nmodel = "offline"\n'
CONFIG = AGENTS + "".join(token_table(name, *each) for name, each in TOKENS.items())


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with HostProcess(tmp_path_factory.mktemp("rights"), CONFIG) as host:
        yield host


def bearer(name):
    return {"Authorization": f"Bearer {secret(name)}"}


def send(host, name, address, query="", **body):
    path = f"/agents/{address}/messages{query}"
    return host.post(path, {"text": "Hi", **body}, headers=bearer(name))


@asynccontextmanager
async def websocket(host, name, query="?names=none"):
    url = f"{host.url.replace('http', 'ws')}/ws{query}"
    async with open_websocket_url(url, extra_headers=list(bearer(name).items())) as connection:
        yield Socket(connection)


@pytest.mark.parametrize("token", [*RIGHTS, "limited"])
async def test_each_command_needs_its_right_on_each_interface(host, tarry, monkeypatch, token):
    monkeypatch.setenv("TARRY_TOKEN", secret(token))
    may, headers = TOKENS[token][0], bearer(token)
    table = [
        (method.upper(), path, each)
        for path, by_method in host.get("/openapi.json").body["paths"].items()
        for method, each in by_method.items()
        if "operationId" in each
    ]
    assert {each["operationId"] for _, _, each in table} >= {*TABLE, "host.restart"}

    async with open_test_host(Config()) as twin:
        whole_host = for_the_whole_host(twin.commands)

    def by_route(method, path, params):
        rest = dict(params)
        path = PATH_PARAMETER.sub(lambda found: quote(rest.pop(found[1], "absent")), path)
        if method == "GET":
            return host.get(f"{path}?{urlencode(rest)}", headers=headers)
        return host.request(method, path, rest, headers=headers)

    async with websocket(host, token) as ws:
        for method, path, each in table:
            name, right, keys = each["operationId"], each["x-right"], each["x-parameters"]
            assert right == TABLE.get(name, right)
            for address in ("support:1", "payroll:1")[: 1 + (token == "limited")]:
                params = parameters_for(name, keys, address)
                is_refused = right is not None and right not in may
                if token == "limited":
                    is_refused = params.get("address") == "payroll:1" or name in whole_host
                pairs = (f"{key}:={json.dumps(value)}" for key, value in params.items())
                answers = (
                    by_route(method, path, params),
                    host.post(f"/commands/{name}", params, headers=headers),
                )
                seen = [answer.status == 403 for answer in answers]
                seen.append((await ws.call(name, **params)).get("code") == "forbidden")
                ran = tarry(host.folder, "call", name, *pairs, "--json")
                seen.append('"forbidden"' in ran.out + ran.err and ran.status == 1)
                assert seen == [is_refused] * 4, (name, address)


@pytest.mark.parametrize("token", RIGHTS)
def test_the_routes_beside_the_table_need_their_rights(host, token):
    for path, right in [("/metrics", "metrics"), ("/openapi.json", "read")]:
        assert host.get(path, headers=bearer(token)).status == (200 if token == right else 403)
    if token != "read":
        assert host.get("/events", headers=bearer(token)).status == 403


@pytest.mark.parametrize(
    ("token", "path", "status"),
    [
        ("nobody", "/agents/support/messages", 401),
        ("read", "/agents/support/messages", 403),
        ("limited", "/agents/payroll/messages", 403),
        ("limited", "/quiesce", 403),
        ("read", "/commands/message.send", 403),
    ],
)
def test_a_refusal_comes_before_the_body(host, token, path, status):
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nx-admin-token: {secret(token)}\r\n"
    with socket.create_connection(socket_address(host), timeout=30) as client:
        client.sendall(f"{head}Content-Length: 900000\r\n\r\n".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 %d" % status)


async def test_an_urgent_write_needs_its_own_right(host):
    assert send(host, "desk", "support:urgent", urgent=True).status == 403
    batch = [{"text": "a"}, {"text": "b", "urgent": True}]
    assert host.post("/agents/support:urgent/messages", batch, headers=bearer("desk")).status == 403
    async with websocket(host, "desk", "") as ws:
        refusal = await ws.call("message.send", agent="support:urgent", text="a", urgent=True)
    assert refusal["code"] == "forbidden" and host.history("support:urgent") == []
    assert send(host, "limited", "support:urgent", urgent=True).status == 202


def test_a_token_gets_its_own_reply_and_no_one_elses(host):
    host.send("support:ids", "Hi", id="owners", wait=True)
    for _ in range(2):
        assert send(host, "desk", "support:ids", "?wait=true", id="mine", sender="api").body[
            "reply"
        ]
    sources = [each["source"] for each in host.history("support:ids") if "writeId" in each]
    assert sources == ["api", "token:desk"]
    by_name = {"address": "support:ids", "text": "Hi", "id": "owners", "wait": True}
    for answer in (
        send(host, "desk", "support:ids", id="owners"),
        send(host, "desk", "support:ids", "?wait=true", id="owners"),
        send(host, "send", "support:ids", "?wait=true", id="mine"),
        host.post("/commands/message.send", by_name, headers=bearer("desk")),
    ):
        assert answer.status == 409 and answer.body.keys() == {"error", "code"}


def test_a_token_cannot_take_an_id_that_the_host_gives(host):
    last = host.send("support:taken", "Hi").body["id"]
    coming = f"{last[:-6]}{int(last[-6:], 16) + 5:06x}"
    others = "webhook:a:1", "approval:1:approved", "reminder:1", "schedule:a:1", "token:send:1"
    for id in (*others, "job:1", "task:a", "call_1", "0123456789ab:event", coming):
        assert send(host, "desk", "support:taken", id=id).status == 403
    own = send(host, "desk", "support:taken").body["id"]
    assert send(host, "desk", "support:taken", id=own).body["duplicate"]


async def test_a_limited_token_is_shown_no_other_address(host):
    async with websocket(host, "limited", "?names=turn:reply,host:mode") as ws:
        for address in ("payroll:shown", "support:shown"):
            host.send(address, "Hi", wait=True)
            host.post(f"/agents/{address}/cancel")
        assert (await ws.next())["data"]["agent"] == "support:shown"
    for path in ("/status", "/actions"):
        text = json.dumps(host.get(path, headers=bearer("limited")).body)
        assert "support:shown" in text and "payroll" not in text
    assert host.get("/events?address=payroll:1", headers=bearer("limited")).status == 403
    unknown = send(host, "desk", "supplies")
    assert unknown.status == 404 and "support" not in unknown.body["error"]
    with pytest.raises(ConnectionRejected) as refusal:
        async with websocket(host, "desk", "?names=turn:*"):
            pass
    assert refusal.value.status_code == 403


def test_actions_have_their_authors_and_outlast_a_kill(tmp_path):
    with HostProcess(tmp_path, CONFIG) as host:
        host.post("/quiesce", {"reason": "private words"}, headers=bearer("operate"))
        assert " by operate" in host.tarry("status", env={"TARRY_TOKEN": secret("limited")}).stdout
        host.post("/resume")
        host.post("/replies/absent/discard", headers=bearer("manage"))
        host.post("/agents/support:1/cancel", headers=bearer("limited"))
        host.kill()
        host.start()
        assert host.post("/restart", headers=bearer("operate")).status == 202
        wait_until(lambda: host.log.count("Listening on") == 3)
        actions = host.get("/actions").body["actions"]
        printed = host.tarry("actions").stdout
    assert [(it["by"], it["command"], it.get("address"), it["outcome"]) for it in actions] == [
        ("operate", "host.restart", None, "done"),
        ("limited", "agent.cancel", "support:1", "done"),
        ("manage", "reply.discard", None, "not_found"),
        ("owner", "host.resume", None, "done"),
        ("operate", "host.quiesce", None, "done"),
    ]
    assert "agent.cancel" in printed and "private" not in json.dumps(actions)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        (token_table("a", ["send"], value="s3cret"), "at least 16"),
        (token_table("a", ["send"], value="s3cret-with-an-ümlaut"), "ASCII"),
        (token_table("a", ["write"]), '"urgent"'),
        (token_table("desk", ["send"], glob=""), "globs"),
        (token_table("owner", ["send"]), "host's own token"),
        (token_table('"a:b"', ["send"], value="s3cret" * 3), "must be made of"),
        ("".join(token_table(name, ["send"], value="s3cret" * 3) for name in "ab"), "same secret"),
    ],
)
def test_check_refuses_a_bad_token(tmp_path, tarry, tables, cause):
    HostProcess(tmp_path, AGENTS + tables)
    ran = tarry(tmp_path, "check")
    assert ran.status == 2 and cause in ran.err and "s3cret" not in ran.err


def test_a_host_does_not_take_a_named_token_for_its_own(tmp_path):
    HostProcess(tmp_path, CONFIG)
    ran = run_tarry(tmp_path, "run", env={"TARRY_TOKEN": secret("desk")})
    assert ran.returncode == 2 and "tokens.desk.secret is the host's own token" in ran.stderr
