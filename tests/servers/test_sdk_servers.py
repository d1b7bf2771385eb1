"""Real servers, made with the official SDK, on pipes and on loopback."""

import logging
import sys
from pathlib import Path

import hypercorn.trio
import pytest
import trio
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.subscriptions import InMemorySubscriptionBus
from mcp.shared.subscriptions import ToolsListChanged
from starlette.responses import Response

import tarry
from tarry.process.check import check
from tests.servers.sdk_server import make_server
from tests.servers.test_tools import use
from tests.servers.test_transports import config, until, wait_ready

SCRIPT = str(Path(__file__).with_name("sdk_server.py"))
VERSION_HEADER = b"mcp-protocol-version"


@pytest.fixture(autouse=True)
def keep_logging(monkeypatch):
    """The SDK's server would set up the root logger."""
    monkeypatch.setattr(logging, "basicConfig", lambda **options: None)


async def serve(nursery, app, path="/mcp"):
    """Serve `app` on loopback, and return a URL that has a secret in it."""
    settings = hypercorn.Config.from_mapping(bind=["127.0.0.1:0"], errorlog=None)
    [origin] = await nursery.start(hypercorn.trio.serve, app, settings)
    return f"{origin}{path}?key=SECRET"


def without_handshake(app):
    """With this header, the SDK treats every request as a server of MCP 2026 alone would."""

    async def stateless(scope, receive, send):
        if scope["type"] == "http":
            headers = dict(scope["headers"]) | {VERSION_HEADER: b"2026-07-28"}
            scope = scope | {"headers": list(headers.items())}
        await app(scope, receive, send)

    return stateless


HTTP_APPS = {
    "sessions": lambda server: server.streamable_http_app(),
    "no sessions": lambda server: server.streamable_http_app(stateless_http=True),
    "no handshake": lambda server: without_handshake(server.streamable_http_app()),
}


def tool_count(host):
    return host.status().servers[0]["tools"]


async def check_results_and_changes(settings):
    async with tarry.open_host(settings) as host:
        await wait_ready(host)
        assert await use(host, "grow") == "done"
        await until(lambda: tool_count(host) == 4)
        assert await use(host, "new") == "grown"
        assert "".join((await use(host, "rows")).split()) == '{"n":1}{"n":2}'
        assert await use(host, "summary") == 'One row.\n{"id":7,"owner":null}'
        assert host.status().servers[0]["restarts"] == 0


@pytest.mark.parametrize("kind", ["handshake", "stateless"])
async def test_results_and_new_tools_arrive_over_stdio(tmp_path, kind):
    await check_results_and_changes(config(tmp_path, command=sys.executable, args=[SCRIPT, kind]))


@pytest.mark.parametrize("kind", HTTP_APPS)
async def test_results_and_new_tools_arrive_over_http(tmp_path, nursery, kind):
    url = await serve(nursery, HTTP_APPS[kind](make_server()))
    await check_results_and_changes(config(tmp_path, url=url))


@pytest.mark.parametrize("kind", HTTP_APPS)
async def test_a_change_that_no_call_caused_arrives_over_http(tmp_path, nursery, kind, caplog):
    caplog.set_level("DEBUG")
    bus = InMemorySubscriptionBus()
    server = make_server(subscriptions=bus)
    url = await serve(nursery, HTTP_APPS[kind](server))
    async with tarry.open_host(config(tmp_path, url=url)) as host:
        await wait_ready(host)
        for name, count in (("rows", 2), ("grow", 1)):
            server.remove_tool(name)
            await bus.publish(ToolsListChanged())
            await until(lambda: tool_count(host) == count)  # noqa: B023
    assert "SECRET" not in caplog.text


async def test_a_gateway_that_forbids_subscriptions_costs_no_connection(tmp_path, nursery):
    app, forbidden = HTTP_APPS["no handshake"](make_server()), trio.Event()

    async def gateway(scope, receive, send):
        if (b"mcp-method", b"subscriptions/listen") in scope.get("headers", []):
            forbidden.set()
            await Response(status_code=403)(scope, receive, send)
        else:
            await app(scope, receive, send)

    await check_results_and_changes(config(tmp_path, url=await serve(nursery, gateway)))
    assert forbidden.is_set()


class Tokens:
    async def verify_token(self, token):
        return AccessToken(token=token, client_id="c", scopes=[]) if token == "good" else None


def with_oauth():
    auth = AuthSettings(
        issuer_url="http://127.0.0.1/issuer",
        resource_server_url="http://127.0.0.1/mcp",
        validate_token_resource=False,
    )
    return make_server(auth=auth, token_verifier=Tokens())


def without_challenge(app):
    async def quiet(scope, receive, send):
        async def send_less(message):
            headers = [each for each in message.get("headers", []) if b"authent" not in each[0]]
            await send(message | {"headers": headers})

        await app(scope, receive, send_less)

    return quiet


async def problem_at(folder, url, **keys):
    (problem,) = (await check(config(folder, url=url, **keys), for_restart=False))["problems"]
    assert "SECRET" not in problem
    return problem


@pytest.mark.parametrize(
    ("make_app", "path", "cause"),
    [
        (lambda: make_server().sse_app(), "/sse", "old HTTP+SSE transport"),
        (lambda: with_oauth().streamable_http_app(), "/mcp", "wants OAuth"),
    ],
)
async def test_the_check_the_status_and_the_alert_name_what_is_not_supported(
    tmp_path, nursery, make_app, path, cause, caplog
):
    url = await serve(nursery, make_app(), path)
    assert cause in await problem_at(tmp_path, url)
    async with tarry.open_host(config(tmp_path, url=url)) as host:
        await until(lambda: host.status().alerts)
        assert cause in host.status().servers[0]["error"]
        assert cause in host.status().alerts[0].reason
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize(
    ("make_app", "path", "cause"),
    [
        (lambda: without_challenge(with_oauth().streamable_http_app()), "/mcp", "wants OAuth"),
        (lambda: with_oauth().sse_app(), "/sse", "wants OAuth"),
        (lambda: make_server().streamable_http_app(), "/typo", "failed: Not Found"),
    ],
)
async def test_less_plain_refusals_get_the_right_cause(tmp_path, nursery, make_app, path, cause):
    assert cause in await problem_at(tmp_path, await serve(nursery, make_app(), path))


async def test_an_oauth_server_works_with_a_valid_token_in_the_headers(tmp_path, nursery):
    url = await serve(nursery, with_oauth().streamable_http_app())
    expired = {"Authorization": "Bearer SECRET"}
    assert "valid access token" in await problem_at(tmp_path, url, headers=expired)
    settings = config(tmp_path, url=url, headers={"Authorization": "Bearer good"})
    assert (await check(settings, for_restart=False))["ok"]
