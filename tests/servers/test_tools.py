"""MCP tools and the supervision of servers, on the mock clock."""

import re

import attrs
import pytest
import trio

from tarry import ConfigError
from tarry.messages.config import ServerConfig
from tarry.testing import ScriptedModel, call, open_test_host
from tests.servers.fake import SILENT, Error, failing, text


def offer(server, *names, **agent):
    """Gives the server these tools, which answer with their names, and returns a config."""
    server.handlers["tools/list"] = {"tools": [{"name": name} for name in names]}
    server.handlers["tools/call"] = lambda message: {"content": text(message["params"]["name"])}
    return server.config("offline", agent, grant=())


async def use(host, name):
    return (await host.ask("a", f"/tool {name}")).text.removeprefix("[offline model] ")


def specs(host):
    """The server's tools, as the model is shown them."""
    toolbox = host.wiring.agents["a"].toolbox
    return [spec for spec in toolbox.specs if toolbox.find(spec.name).server]


async def test_a_turn_just_after_boot_has_the_tools_of_its_server(server, autojump_clock):
    async with open_test_host(offer(server, "look")) as host:
        assert await use(host, "look") == "look"
        assert host.status().servers == (
            {"name": "s", "state": "ready", "tools": 1, "restarts": 0},
        )


async def test_a_server_that_keeps_failing_is_tried_for_ever_and_holds_up_nothing(
    server, autojump_clock
):
    server.up = False
    async with open_test_host(offer(server, "look")) as host:
        await host.ask("a", "hello")
        assert trio.current_time() < 1
        await trio.sleep(3_600)
        assert 100 < server.attempts < 140
        assert host.status().servers[0]["error"] == "it is down"
        assert [alert.kind for alert in host.status().alerts] == ["server-failing"]
        server.up = True
        await trio.sleep(30)
        assert await use(host, "look") == "look"


async def test_a_server_that_never_answers_initialize_holds_turns_only_briefly(
    server, autojump_clock
):
    server.handlers["initialize"] = SILENT
    async with open_test_host(offer(server, "look")) as host:
        await host.ask("a", "one")
        await host.ask("a", "two")
        assert trio.current_time() < 11
        await trio.sleep(30)
        assert server.attempts == 2
        assert "start_seconds" in host.status().servers[0]["error"]


@pytest.mark.parametrize(("ping", "attempts"), [(failing(-32601), 1), (SILENT, 2)])
async def test_an_unanswered_call_is_cancelled_and_a_hung_server_restarted(
    server, ping, attempts, autojump_clock
):
    config = offer(server, "look", tool_timeout_seconds=20)
    server.handlers |= {"tools/call": SILENT, "ping": ping}
    async with open_test_host(config) as host:
        assert "Outcome unknown" in await use(host, "look")
        await trio.sleep(60)
        [asked] = server.messages("tools/call")
        assert server.got("notifications/cancelled")[0]["requestId"] == asked["id"]
        assert server.attempts == attempts


async def test_a_call_is_not_repeated_when_its_server_dies_during_it(server, autojump_clock):
    config = offer(server, "look")
    server.handlers["tools/call"] = lambda message: server.hang_up() or SILENT
    async with open_test_host(config) as host:
        assert "Outcome unknown" in await use(host, "look")
        await trio.sleep(5)
        assert len(server.got("tools/call")) == 1


async def test_a_call_to_a_server_that_is_down_says_that_it_did_not_run(server, autojump_clock):
    async with open_test_host(offer(server, "look")) as host:
        await use(host, "look")
        server.up = False
        server.hang_up()
        assert "did not reach" in await use(host, "look")


async def test_awkward_names_get_stable_and_distinct_ones_on_the_wire(server, autojump_clock):
    names = ["a.b", "a_b", "x" * 70, "x" * 71, "é"]
    found = []
    for order in (names, names[::-1]):
        async with open_test_host(offer(server, *order)) as host:
            await host.ask("a", "hello")
            found.append({spec.name: await use(host, spec.name) for spec in specs(host)})
            assert all(spec.schema["type"] == "object" for spec in specs(host))
    assert found[0] == found[1]
    assert sorted(found[0].values()) == sorted(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in found[0])


async def test_a_name_that_a_function_has_too_is_qualified_by_its_server(server, autojump_clock):
    async def look() -> str:
        return "function"

    async with open_test_host(offer(server, "look", tools=[look])) as host:
        assert (await use(host, "look"), await use(host, "s__look")) == ("function", "look")


async def test_tools_are_listed_by_page_and_again_when_they_change(server, autojump_clock):
    config = offer(server)
    pages = {None: {"tools": [{"name": "one"}, {}], "nextCursor": "c"}, "c": {"tools": []}}
    server.handlers["tools/list"] = lambda message: pages[message.get("params", {}).get("cursor")]
    async with open_test_host(config) as host:
        await trio.sleep(1)
        pages["c"]["tools"].append({"name": "two"})
        server.notify("notifications/tools/list_changed")
        await trio.sleep(1)
        assert [spec.name for spec in specs(host)] == ["one", "two"]


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"content": text("a\ud800b")}, "a\ufffdb"),
        ({"content": [], "structuredContent": {"n": 1}}, '{"n":1}'),
        ({"content": [{"type": "resource", "resource": {"uri": "u", "text": "inline"}}]}, "inline"),
        (
            {"content": [{"type": "resource", "uri": "https://x/?key=SECRET", "name": "a.wav"}]},
            "[resource not shown: a.wav]",
        ),
        (
            {"content": [{"type": "image", "data": "AA", "mimeType": "m", "disposition": "never"}]},
            "[image not shown: m]",
        ),
        ({"content": [{"type": "novel"}, *text("kept")]}, "[content not shown]\nkept"),
        (None, "(no output)"),
    ],
)
async def test_a_result_reaches_the_model_in_a_form_that_it_may_see(
    server, result, shown, autojump_clock
):
    config = offer(server, "look")
    server.handlers["tools/call"] = result
    async with open_test_host(config) as host:
        assert await use(host, "look") == shown


async def test_errors_of_a_tool_and_of_its_server_are_error_results(server, autojump_clock):
    def answer(message):
        if message["params"]["name"] == "two":
            raise Error(-32603)
        return {"content": text("no"), "isError": True}

    offer(server, "one", "two")
    server.handlers["tools/call"] = answer
    async with open_test_host(server.config(ScriptedModel([call("one"), call("two")]))) as host:
        await host.ask("a", "go")
        results = [entry for entry in await host.history("a") if entry.role == "tool"]
        assert [entry.message.is_error for entry in results] == [True, True]


async def test_a_check_lists_tools_and_names_errors(new_server, autojump_clock):
    good, bad = new_server(), new_server()
    bad.up = False
    config = offer(good, "look")
    config = attrs.evolve(config, servers={**config.servers, "bad": ServerConfig(url=bad.url)})
    async with open_test_host(config) as host:
        pass
    found = await host.features.servers.check()
    assert [each.text for each in found if each.is_problem] == ["servers.bad failed: it is down"]
    assert [spec.name for spec in specs(host)] == ["look"]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({}, "command or url"),
        ({"command": "x", "url": "ws://h"}, "command or url"),
        ({"url": "ftp://h/?token=SECRET"}, "url must"),
        ({"url": "mcpl:///h"}, "url must"),
        ({"url": "ws://h:99999"}, "url must"),
        ({"url": "mcpl://h/a/%2e%2e/b"}, "dot segment"),
        ({"url": "ws://h", "headers": {"A": "SECRET\r\nB: c"}}, "line breaks"),
        ({"command": "x", "grant": ["channels"]}, "'channels', which gives nothing"),
    ],
)
def test_a_wrong_config_is_refused_by_name_and_without_its_secrets(keys, named):
    with pytest.raises(ConfigError, match=named) as caught:
        ServerConfig(**keys)
    assert "SECRET" not in str(caught.value)


async def test_a_hidden_tool_of_a_server_is_neither_offered_nor_run(server, autojump_clock):
    config = offer(
        server, "git_log", "git_reset", "delete_all", hide_tools=["s__git_reset", "del*"]
    )
    async with open_test_host(config) as host:
        assert "There is no tool" in await use(host, "git_reset")
        assert "There is no tool" in await use(host, "s__delete_all")
        assert [spec.name for spec in specs(host)] == ["git_log"]
        assert not server.got("tools/call")
