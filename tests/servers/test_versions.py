"""MCP 2026-07-28 beside the versions that have a handshake, on the mock clock."""

import pytest
import trio

from tarry.testing import open_test_host
from tests.servers.fake import SILENT, failing, text
from tests.servers.test_tools import offer, specs, use

PAGE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
LISTEN = "subscriptions/listen"


def set_tools(server, *names, **members):
    tools = [{"name": name, "inputSchema": {"type": "object"}} | members for name in names]
    server.handlers["tools/list"] = PAGE | {"tools": tools}


def notify_subscriber(server, method, **params):
    meta = {"io.modelcontextprotocol/subscriptionId": server.messages(LISTEN)[-1]["id"]}
    server.notify(method, {"_meta": meta, **params})


def make_stateless(server, *, announces=True, version="2026-07-28"):
    """Makes the server refuse the handshake and offer the tool `look`, and returns a config."""

    def acknowledge(message):
        wanted = message["params"]["notifications"]
        notify_subscriber(server, "notifications/subscriptions/acknowledged", notifications=wanted)
        return SILENT

    config = offer(server)
    capabilities = {"tools": {"listChanged": announces}}
    server.handlers |= {
        "initialize": failing(-32601),
        "server/discover": PAGE | {"supportedVersions": [version], "capabilities": capabilities},
        "tools/call": {"resultType": "complete", "content": text("seen")},
        LISTEN: acknowledge,
    }
    set_tools(server, "look")
    return config


def names(host):
    return [spec.name for spec in specs(host)]


@pytest.mark.parametrize("code", [-32022, -32020, -32600, -32601, -32602, -32603, -32000, 1])
async def test_a_server_that_refuses_the_handshake_is_discovered(server, code, autojump_clock):
    config = make_stateless(server)
    server.handlers["initialize"] = failing(code)
    async with open_test_host(config) as host:
        assert await use(host, "look") == "seen"


@pytest.mark.parametrize("discover", [failing(-32601), SILENT, {}, "exit"])
async def test_an_older_server_that_refuses_the_handshake_keeps_its_own_error(
    server, discover, autojump_clock
):
    def refuse(message):
        error = {"code": -32603, "message": "No API key"}
        server.write({"jsonrpc": "2.0", "id": message["id"], "error": error})
        return SILENT

    if discover == "exit":
        discover = lambda message: server.hang_up() or SILENT  # noqa: E731
    server.handlers |= {"initialize": refuse, "server/discover": discover}
    async with open_test_host(offer(server)) as host:
        await trio.sleep(15)
        assert host.status().servers[0]["error"] == "No API key"


async def test_a_server_that_is_too_new_is_named(server, autojump_clock):
    async with open_test_host(make_stateless(server, version="2099-01-01")) as host:
        await trio.sleep(1)
        assert "neither MCP 2025-11-25 nor 2026-07-28" in host.status().servers[0]["error"]


@pytest.mark.parametrize(("version", "announces"), [("2025-06-18", False), ("2025-11-25", True)])
async def test_an_older_server_is_sent_nothing_new(server, version, announces, autojump_clock):
    capabilities = {"tools": {"listChanged": announces}}
    server.handlers["initialize"] = {"protocolVersion": version, "capabilities": capabilities}
    async with open_test_host(offer(server, "look")) as host:
        await use(host, "look")
        await trio.sleep(3_600)
    methods = [message["method"] for message in server.received]
    assert methods == ["initialize", "notifications/initialized", "tools/list", "tools/call"]


async def test_changes_come_by_a_subscription_and_calls_then_list_nothing(server, autojump_clock):
    async with open_test_host(make_stateless(server)) as host:
        await trio.sleep(5)
        set_tools(server, "look", "new")
        await use(host, "look")
        await trio.sleep(60)
        assert names(host) == ["look"]
        notify_subscriber(server, "notifications/tools/list_changed")
        await trio.sleep(1)
        assert names(host) == ["look", "new"]
        assert [each["notifications"] for each in server.got(LISTEN)] == [
            {"toolsListChanged": True}
        ]


@pytest.mark.parametrize(("ending", "seconds"), [("result", 5), ("cancel", 5), ("silence", 600)])
async def test_a_subscription_that_ends_is_renewed_and_what_it_missed_is_found(
    server, ending, seconds, autojump_clock
):
    async with open_test_host(make_stateless(server)) as host:
        await trio.sleep(5)
        [request] = server.messages(LISTEN)
        set_tools(server, "new")
        if ending == "result":
            server.reply(request, {"resultType": "complete"})
        elif ending == "cancel":
            server.notify("notifications/cancelled", {"requestId": request["id"]})
        await trio.sleep(seconds)
        assert (names(host), len(server.got(LISTEN)), server.attempts) == (["new"], 2, 1)


async def test_a_server_that_comes_back_is_subscribed_to_again(server, autojump_clock):
    async with open_test_host(make_stateless(server)):
        await trio.sleep(5)
        server.hang_up()
        await trio.sleep(5)
        assert (len(server.got(LISTEN)), server.attempts) == (2, 2)


@pytest.mark.parametrize("answer", [failing(-32601), SILENT, {"resultType": "complete"}])
async def test_a_subscription_that_never_works_holds_up_nothing(server, answer, autojump_clock):
    config = make_stateless(server)
    server.handlers[LISTEN] = answer
    async with open_test_host(config) as host:
        assert await use(host, "look") == "seen"
        assert trio.current_time() < 1
        await trio.sleep(3_600)
        assert 1 < len(server.got(LISTEN)) < 100
        assert server.attempts == 1


async def test_a_server_that_announces_nothing_is_listed_after_calls_but_not_after_each(
    server, autojump_clock
):
    async with open_test_host(make_stateless(server, announces=False)) as host:
        for _ in range(5):
            await use(host, "look")
            await trio.sleep(1)
        set_tools(server, "new")
        await trio.sleep(3_600)
        assert (names(host), len(server.got("tools/list"))) == (["new"], 3)
        assert not server.got(LISTEN)


@pytest.mark.parametrize("second", [{"tools": [{"name": "b"}, {"name": "a"}]}, failing(-32603)])
async def test_a_second_listing_that_is_shuffled_or_fails_changes_nothing(
    server, second, autojump_clock
):
    server.handlers["initialize"] = {"protocolVersion": "2025-11-25", "capabilities": {}}
    async with open_test_host(offer(server, "a", "b")) as host:
        await trio.sleep(1)
        server.handlers["tools/list"] = second
        await use(host, "a")
        await trio.sleep(1)
        assert (names(host), len(server.got("tools/list"))) == (["a", "b"], 2)


async def test_a_result_that_breaks_its_schema_still_reaches_the_model(server, autojump_clock):
    config = make_stateless(server)
    set_tools(server, "look", outputSchema={"type": "object", "required": ["n"]})
    async with open_test_host(config) as host:
        assert await use(host, "look") == "seen"


async def test_a_tool_that_asks_for_input_is_an_error_that_says_so(server, autojump_clock):
    config = make_stateless(server)
    server.handlers["tools/call"] = {"resultType": "input_required", "requestState": "s"}
    async with open_test_host(config) as host:
        assert "further round of input" in await use(host, "look")
