"""A user's program, for mypy to read. It is never run.

Each mistake has a `type: ignore` with the code of its error. Under `--strict`, such a comment is
itself an error if the mistake goes unnoticed.
"""

from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from typing import Any, assert_type

import tarry
import tarry.plugin
import tarry.testing
from tarry import AgentConfig, Config, HostConfig, ServerConfig, WakeRule
from tarry.plugin import Parts, PluginContext, Service, function_tool
from tarry.testing import MemoryStore, ScriptedModel, Step, call, open_test_host


@tarry.idempotent
def lookup(service: str) -> list[str]:
    return [service]


@tarry.on_asyncio
@tarry.idempotent
async def refund(order: int, invocation: tarry.Invocation) -> str:
    return f"{invocation.address} refunded {order}"


def search(arguments: dict[str, Any]) -> str:
    return str(arguments)


async def think(messages: list[tarry.Message]) -> str | tarry.ToolCall:
    return messages[-1].text


def plugin(context: PluginContext) -> Parts:
    async def watch() -> None:
        assert_type(await context.send("a", tarry.Draft("Hi")), tarry.Receipt)

    return Parts(services=[Service("watch", watch)], tools={"a": [function_tool(lookup)]})


def right_configs() -> None:
    schema_tool = tarry.SchemaTool("search", {"type": "object"}, search)
    functions = [lookup, search]
    AgentConfig(model="offline", tools=functions)
    AgentConfig(model="offline", tools=["my_tools:lookup", lookup, refund, schema_tool])
    AgentConfig(model=ScriptedModel(), fallback_model="offline", tools=(lookup, refund))
    AgentConfig(model="offline", wake=[WakeRule(wake="never", tags=("noise",))], daily_usd=2)
    ServerConfig(command=Path("server"), args=[Path("a.py"), "--quiet"])
    assert_type(HostConfig(data_dir="x", tool_workers={"my_tools": 2}).data_dir, Path)
    assert_type(Config(folder=Path("x"), plugins={"mine": {"limit": 1}}).folder, Path)
    assert_type(tarry.load_config(Path("tarry.toml")), Config)
    assert_type(lookup("db"), list[str])


def right_scripts() -> None:
    steps: list[Step] = ["Hello", call("lookup", service="db"), ["And", call("refund")], think]
    model = ScriptedModel(*steps, tarry.ModelError("auth", "no"), default=lambda m: m[-1].text)
    assert_type(model.requests[-1][-1].calls, list[tarry.ToolCall])


async def right_calls(config: Config) -> None:
    async with open_test_host(config, MemoryStore(), plugins={"mine": plugin}) as host:
        assert_type(host, tarry.Host)
    async with tarry.open_host(config) as host:
        assert_type(await host.ask("a", content=[tarry.Text("Hi")]), tarry.Reply)
        assert_type(await host.features.approvals.pending(), list[tarry.Approval])
        assert_type(await host.features.outbox.undelivered(), list[tarry.Undelivered])
        assert_type(host.status().alerts[-1], tarry.Alert)
        assert_type(host.config, Config)
        mine = host.features.mine
        assert isinstance(mine, Path)
        assert_type(mine.name, str)
        with host.events("turn:*") as events:
            async for event in events:
                assert_type(event, tarry.Event)


def wrong_names() -> None:
    tarry.Confgi()  # type: ignore[attr-defined]
    tarry.open_hots()  # type: ignore[attr-defined]
    tarry.testing.ScriptModel()  # type: ignore[attr-defined]
    tarry.plugin.Part()  # type: ignore[attr-defined]
    AgentConfig(model="offline", sytem="Hi")  # type: ignore[call-arg]
    AgentConfig()  # type: ignore[call-arg]


def wrong_values() -> Awaitable[str]:
    AgentConfig(model=42)  # type: ignore[arg-type]
    AgentConfig(model=ScriptedModel)  # type: ignore[arg-type]
    AgentConfig(model="offline", system=lambda: "Hi")  # type: ignore[arg-type]
    AgentConfig(model="offline", tools=[42])  # type: ignore[list-item]
    AgentConfig(model="offline", tools=lookup)  # type: ignore[arg-type]
    AgentConfig(model="offline", wake="sometimes")  # type: ignore[arg-type]
    AgentConfig(model="offline", wake=[{"wake": "never"}])  # type: ignore[list-item]
    Config(agents={"a": {"model": "offline"}})  # type: ignore[dict-item]
    ServerConfig(command="x", args=[1])  # type: ignore[list-item]
    ScriptedModel(42)  # type: ignore[arg-type]
    ScriptedModel(default=lookup)  # type: ignore[arg-type]
    Parts(services=[lookup])  # type: ignore[list-item]
    lookup(42)  # type: ignore[arg-type]
    return refund("42")  # type: ignore[arg-type, call-arg]


async def typed_answers(host: tarry.Host) -> list[int]:
    async for event in host.stream("a", "Hi", output=list[int]):
        if isinstance(event, tarry.Reply):
            event.output.upper()  # type: ignore[attr-defined]
    return (await host.ask("a", "Hi", output=list[int])).output


async def wrong_calls(host: tarry.Host) -> None:
    tarry.open_host("tarry.toml")  # type: ignore[arg-type]
    host.send("a", "Hi")  # type: ignore[unused-coroutine]
    await host.sned("a", "Hi")  # type: ignore[attr-defined]
    await host.send("a", "Hi", coalesce="disk")  # type: ignore[arg-type]
    await host.send_many("a", ["Hi"])  # type: ignore[list-item]
    print((await host.ask("a", "Hi")).txt)  # type: ignore[attr-defined]
    await host.features.aprovals.pending()  # type: ignore[attr-defined]
    await host.features.approvals.decide("id", "yes")  # type: ignore[arg-type]


AgentConfig(model="offline", tools=[partial(lookup, "db"), lookup, refund])
