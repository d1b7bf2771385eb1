"""Tools that a program gives in code, which run in its own process."""

import asyncio
import threading
from contextvars import ContextVar

import pytest
import trio

import tarry
from tarry.messages import limits
from tarry.testing import ScriptedModel, call, open_test_host
from tests.tools.helpers import command, until, use

USER = ContextVar("user", default="nobody")


def offline(*tools, **keys):
    agent = tarry.AgentConfig(model="offline", tools=tools, **keys)
    return open_test_host(tarry.Config(agents={"a": agent}))


def who_on_a_thread() -> str:
    return USER.get()


async def who_on_trio() -> str:
    await trio.sleep(0)
    user = USER.get()
    USER.set("a tool's leftover")
    return user


@tarry.on_asyncio
async def who_on_asyncio() -> str:
    await asyncio.sleep(0)
    return USER.get()


@pytest.mark.parametrize("tool", [who_on_a_thread, who_on_trio, who_on_asyncio])
async def test_a_tool_sees_the_context_variables_of_its_own_caller(tool):
    async def request(host, number):
        for user in (f"user{number}", f"next{number}"):
            USER.set(user)
            assert await use(host, tool.__name__, f"a:{number}") == user

    async with offline(tool, max_awake=3) as host:
        async with trio.open_nursery() as nursery:
            for number in range(10):
                nursery.start_soon(request, host, number)
        assert await use(host, tool.__name__, "a:9") == "nobody"


async def test_a_turn_that_answers_two_callers_runs_its_tools_as_neither():
    async def send(host, user):
        USER.set(user)
        await host.send("a", command("who_on_trio"), id=user)

    USER.set("the program")
    async with offline(who_on_trio) as host:
        await host.quiesce()
        async with trio.open_nursery() as nursery:
            for user in ("first", "second"):
                nursery.start_soon(send, host, user)
        await host.resume()
        assert (await host.ask("a", command("who_on_trio"), id="first")).text.endswith("program")


async def test_a_cancel_reaches_a_tool_on_asyncio():
    started, stopped = threading.Event(), threading.Event()

    @tarry.on_asyncio
    async def wait():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with offline(wait) as host:
        await host.send("a", command("wait"))
        await until(started.is_set)
        await host.cancel("a")
        await until(stopped.is_set)


async def test_a_call_that_waits_for_a_thread_does_not_start_after_a_cancel(monkeypatch):
    monkeypatch.setattr(limits, "CALLS_AT_ONCE", 1)
    go, started = threading.Event(), []

    def block(name: str):
        started.append(name)
        go.wait(60)

    async with offline(block) as host:
        await host.send("a:1", command("block", name="first"))
        await until(lambda: started)
        await host.send("a:2", command("block", name="cancelled"))
        await until(lambda: host.status().lines[0].waiting)
        await host.cancel("a:2")
        go.set()
        await use(host, "block", "a:2", name="last")
    assert started == ["first", "last"]


async def test_a_hung_thread_raises_an_alert_and_does_not_keep_its_place(monkeypatch):
    monkeypatch.setattr(limits, "CALLS_AT_ONCE", 1)
    go, started = threading.Event(), []

    def block():
        started.append(None)
        go.wait(60)

    async with offline(block, tool_timeout_seconds=0.2) as host:
        for _ in range(2):
            assert "Outcome unknown" in await use(host, "block")
        await until(lambda: len(started) == 2)
        assert host.status().alerts[0].kind == "tool-stuck"
    go.set()


async def test_a_traceback_reaches_the_log_with_the_calls_id(caplog):
    async def fail():
        raise ValueError("no such host")

    async with offline(fail) as host:
        await use(host, "fail")
        assert (await host.history("a"))[2].message.call_id in caplog.text
    assert 'raise ValueError("no such host")' in caplog.text


@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        ({"hide_tools": ["*_thread", "search_history"]}, {"who_on_trio", "read_entry"}),
        ({"only_tools": ["*_trio"]}, {"who_on_trio", "search_history", "read_entry"}),
        ({"only_tools": ["who_*"], "hide_tools": ["*_thread", "[rs]ea*"]}, {"who_on_trio"}),
    ],
)
async def test_a_hidden_tool_is_neither_offered_nor_run(keys, shown):
    model = ScriptedModel([call("who_on_a_thread")], "Done.")
    tools = [who_on_a_thread, who_on_trio]
    agent = tarry.AgentConfig(model=model, tools=tools, approve=["who_on_a_thread"], **keys)
    async with open_test_host(tarry.Config(agents={"a": agent})) as host:
        await host.ask("a", "Who am I?")
        offered = host.wiring.agents["a"].toolbox.offered(history_is_hidden=False)
        assert {spec.name for spec in offered} == shown
        assert "There is no tool" in (await host.history("a"))[2].text
        assert not await host.features.approvals.pending()


async def test_a_model_cannot_fill_an_optional_invocation():
    async def where(invocation: tarry.Invocation | None = None) -> str:
        return invocation.address

    async with offline(where) as host:
        assert await use(host, "where", "a:1") == "a:1"
        assert "did not run" in await use(host, "where", invocation=None)


async def test_equal_names_from_two_requests_are_one_caller():
    async def send(host, number):
        USER.set(b"alice".decode())  # Each request parses a string of its own.
        await host.send("a", command("who_on_trio"), id=str(number))

    async with offline(who_on_trio) as host:
        await host.quiesce()
        async with trio.open_nursery() as nursery:
            for number in range(2):
                nursery.start_soon(send, host, number)
        await host.resume()
        assert (await host.ask("a", command("who_on_trio"), id="0")).text.endswith("alice")
