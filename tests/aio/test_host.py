"""A host under asyncio. Each test runs its own loop, since this suite is in trio mode."""

import asyncio
import gc
import inspect
import sys
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import wraps

import pytest
import trio

import tarry
import tarry.aio
from tarry.messages.errors import BootError, HostStoppedError, UnknownAgentError
from tarry.testing import MemoryStore, ScriptedModel, call, open_test_host
from tests.faults import Machine

user = ContextVar("user", default="nobody")


def on_asyncio(test):
    @wraps(test)
    def run(*args, **keywords):
        asyncio.run(asyncio.wait_for(test(*args, **keywords), 30))

    return run


def config(model="offline", folder=".", **agent):
    return tarry.Config(folder=folder, agents={"a": tarry.AgentConfig(model=model, **agent)})


async def texts(host):
    return [entry.message.text for entry in await host.history("a")]


@on_asyncio
async def test_a_real_host_answers_and_errors_come_out_as_themselves(tmp_path):
    async with tarry.aio.open_host(config(folder=tmp_path)) as host:
        assert (await host.ask("a", "Hi")).text == "[offline model] Hi"
        assert await asyncio.to_thread(lambda: host.status().counters.turns) == 1
        (receipt,) = await host.submit("a", [tarry.Draft("More")])
        assert (await receipt.wait()).durable
        with pytest.raises(UnknownAgentError):
            await host.send("b", "Hi")
        with pytest.raises(UnknownAgentError):
            host.send_nowait("b", "Hi")
        with pytest.raises(BootError):
            async with tarry.aio.open_host(config(folder=tmp_path)):
                pass
    with pytest.raises(HostStoppedError):
        await host.send("a", "Late")
    with pytest.raises(HostStoppedError):
        host.status()
    for name, method in inspect.getmembers(tarry.Host, inspect.isfunction):
        if not name.startswith("_"):
            assert getattr(type(host), name).__wrapped__ is method


@on_asyncio
async def test_a_send_that_no_disk_takes_raises():
    machine = Machine()
    async with open_test_host(config(), machine) as host:
        machine.broken = {"commit": "fail", "write deferred-writes.jsonl": "fail"}
        with pytest.raises(tarry.NotDurableError):
            await host.send("a", "Hi")


@pytest.mark.parametrize(("before", "during"), [(0.005, 0.001), (0.02, 0.02)])
@on_asyncio
async def test_only_the_default_switch_interval_is_lowered_and_it_is_put_back(before, during):
    sys.setswitchinterval(before)
    try:
        async with open_test_host(config()):
            assert sys.getswitchinterval() == pytest.approx(during)
        assert sys.getswitchinterval() == pytest.approx(before)
    finally:
        sys.setswitchinterval(0.005)


@on_asyncio
async def test_pythons_settings_stay_changed_until_the_last_host_has_closed(tmp_path):
    def settings():
        return round(sys.getswitchinterval(), 6), gc.get_threshold()[0]

    usual = gc.get_threshold()
    gc.set_threshold(700)
    try:
        async with AsyncExitStack() as first:
            await first.enter_async_context(tarry.aio.open_host(config(folder=tmp_path / "1")))
            async with tarry.aio.open_host(config(folder=tmp_path / "2")):
                await first.aclose()
                assert settings() == (0.001, 20_000)
        assert settings() == (0.005, 700)
    finally:
        gc.set_threshold(*usual)


@pytest.mark.parametrize("keyword", ["output_schema", "wkae"])
@on_asyncio
async def test_a_send_takes_only_the_keywords_that_it_takes_under_trio(keyword):
    async with open_test_host(config()) as host:
        with pytest.raises(TypeError, match=f"send.*{keyword}"):
            await host.send("a", "Hi", **{keyword: {"type": "object"}})
        assert await texts(host) == []


@on_asyncio
async def test_calls_cancelled_before_trio_sees_them_are_stored_in_order():
    store = MemoryStore()
    async with open_test_host(config(), store) as host:
        await host.pause("a")
        sends = [host.send, host.ask, lambda to, text: host.send_many(to, [tarry.Draft(text)])]
        tasks = [asyncio.create_task(sends[n % 3]("a", str(n))) for n in range(30)]
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
    async with open_test_host(config(), store) as host:
        await host.unpause("a")
        await host.ask("a", "last")
        assert [it for it in await texts(host) if it.isdigit()] == [str(n) for n in range(30)]


@pytest.mark.parametrize("mark", [lambda tool: tool, tarry.on_asyncio])
@on_asyncio
async def test_a_tool_runs_on_the_callers_loop_as_its_sender_and_may_call_the_host(mark):
    loop = asyncio.get_running_loop()

    @mark
    async def who() -> str:
        await host.send("a:other", "Hi", wake=False)
        return f"{user.get()} {asyncio.get_running_loop() is loop}"

    async def ask_as(name):
        user.set(name)
        return (await host.ask(f"a:{name}", "/tool who")).text.split()[-2:]

    async with open_test_host(config(tools=[who])) as host:
        answers = await asyncio.gather(ask_as("ann"), ask_as("bob"))
    assert answers == [["ann", "True"], ["bob", "True"]]


@on_asyncio
async def test_an_approved_background_tool_runs_on_the_callers_loop():
    ran = asyncio.get_running_loop().create_future()

    @tarry.background
    async def build() -> None:
        ran.set_result(asyncio.get_running_loop())

    async with open_test_host(config(tools=[build], approve=["build"])) as host:
        await host.ask("a", "/tool build")
        (approval,) = await host.features.approvals.pending()
        await host.features.approvals.decide(approval.id, "approve")
        assert await ran is asyncio.get_running_loop()


@on_asyncio
async def test_a_cancelled_step_loses_no_event():
    async with open_test_host(config()) as host:
        with host.events("turn:reply") as events:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(events), 0.01)
            reply = await host.ask("a", "Hi")
            assert (await anext(events)).data == reply
        assert [event async for event in events] == []


@on_asyncio
async def test_a_cancelled_block_lets_a_running_tool_finish_however_often_it_is_cancelled():
    store, began, may_end = MemoryStore(), asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        began.set()
        await may_end.wait()
        return "Finished."

    settings = config(ScriptedModel(call("slow")), tools=[slow])

    async def serve():
        async with open_test_host(settings, store) as host:
            await host.ask("a", "Go", id="go")

    task = asyncio.create_task(serve())
    await began.wait()
    for _ in range(3):
        task.cancel()
        await asyncio.sleep(0.01)
    may_end.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    async with open_test_host(settings, store) as host:
        await host.wait_for_reply("a", "go")
        assert "Finished." in await texts(host)


@on_asyncio
async def test_a_host_that_fails_cancels_the_block_and_raises_its_error(monkeypatch):
    async def load_tools(self):
        await trio.sleep(0.05)
        raise tarry.ConfigError("no such tool")

    monkeypatch.setattr("tarry.api.wiring.Wiring.load_tools", load_tools)
    with pytest.raises(tarry.ConfigError, match="no such tool"):
        async with open_test_host(config()):
            await asyncio.Event().wait()
    assert asyncio.current_task().cancelling() == 0


@on_asyncio
async def test_a_cancelled_ask_frees_its_place_and_a_stop_ends_the_others():
    async with open_test_host(config()) as host:
        await host.pause("a")
        gone, left = (asyncio.create_task(host.ask("a", text)) for text in "xy")
        for waiting in (2, 1):
            while [it.waiting for it in host.lines() if "reply" in it.name] != [waiting]:
                await asyncio.sleep(0.001)
            gone.cancel()
    with pytest.raises(HostStoppedError):
        await left


@on_asyncio
async def test_a_stream_ends_with_the_reply_and_one_that_is_dropped_withdraws_nothing():
    async with open_test_host(config()) as host:
        *deltas, reply = [event async for event in host.stream("a", "Hi")]
        assert "".join(delta.text for delta in deltas) == reply.text == "[offline model] Hi"
        step = asyncio.ensure_future(anext(host.stream("a", "Dropped", id="dropped")))
        await asyncio.sleep(0)
        step.cancel()
        del step
        assert (await host.wait_for_reply("a", "dropped")).text.endswith("Dropped")


@on_asyncio
async def test_a_stream_that_is_open_at_the_stop_fails_alone():
    async with open_test_host(config()) as host:
        await host.pause("a")
        step = asyncio.ensure_future(anext(host.stream("a", "Hi")))
        while not any(line.waiting for line in host.lines() if "reply" in line.name):
            await asyncio.sleep(0.001)
    with pytest.raises(HostStoppedError):
        await step


@on_asyncio
async def test_tasks_that_share_events_each_get_their_own():
    async with open_test_host(config()) as host:
        with host.events("turn:reply") as events:
            readers = asyncio.gather(anext(events), anext(events))
            replies = [await host.ask("a", text) for text in "xy"]
            assert {event.data.id for event in await readers} == {reply.id for reply in replies}
