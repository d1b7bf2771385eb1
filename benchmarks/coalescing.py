"""Coalescing, and MCPL pushes over stdio, on a real disk."""

import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

import tarry
from benchmarks.report import Figure, show
from tarry.mcp.connection import open_connection
from tarry.mcp.log import ServerLog
from tarry.messages.config import ServerConfig
from tarry.testing import ScriptedModel, call

PUSHER = str(Path(__file__).with_name("pusher.py"))
SERVER = ServerConfig(command=sys.executable, args=[PUSHER], grant=["pushEvents"], wake="never")
PUSHES = 10_000
KEYS = 10
ACCEPTED = {"accepted": True}


@asynccontextmanager
async def host_with(model, **agent):
    with tempfile.TemporaryDirectory() as folder:
        agents = {"a": tarry.AgentConfig(model=model, servers=["s"], **agent)}
        config = tarry.Config(folder=folder, agents=agents, servers={"s": SERVER})
        async with tarry.open_host(config) as host:
            yield host


async def updates_by_send(count):
    async def update() -> str:
        async def sender(first):
            for number in range(first, count, 64):
                await host.send("a", f"{number:0200}", coalesce=tarry.Coalesce(str(number % KEYS)))

        began = time.perf_counter()
        async with trio.open_nursery() as nursery:
            for first in range(64):
                nursery.start_soon(sender, first)
        return str(count / (time.perf_counter() - began))

    async with host_with(model := ScriptedModel(call("update")), tools=[update]) as host:
        await host.ask("a", "go")
    return outcome(model)


async def pushes(count, keys):
    async with host_with(model := ScriptedModel(call("flood", count=count, keys=keys))) as host:
        await host.ask("a", "go")
        assert host.status().counters.writes == count + 1
    return outcome(model)


def outcome(model):
    """The rate that the turn's tool reported, and how many writes the model read after it."""
    _, _, result, *writes = model.requests[-1]
    return float(result.text), len(writes)


async def flood_rate(request):
    result = await request(
        "tools/call", {"name": "flood", "arguments": {"count": PUSHES, "keys": 0}}
    )
    return float(result["content"][0]["text"])


async def sdk_storing_nothing():
    async def accept(*message):
        return ACCEPTED

    parameters = StdioServerParameters(command=sys.executable, args=[PUSHER])
    async with stdio_client(parameters) as streams, trio.open_nursery() as nursery:
        dispatcher = JSONRPCDispatcher(*streams)
        await nursery.start(dispatcher.run, accept, accept)
        rate = await flood_rate(dispatcher.send_raw_request)
        nursery.cancel_scope.cancel()
    return rate


async def transport_alone():
    async def accept(frames):
        while True:
            for request in await frames.inbox.next_batch():
                frames.send({"id": request.id, "result": ACCEPTED})

    async with (
        open_connection(SERVER, Path(), ServerLog("s")) as connection,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(accept, connection.frames)
        rate = await flood_rate(connection.request)
        nursery.cancel_scope.cancel()
    return rate


def measure():
    sdk, bare = trio.run(sdk_storing_nothing), trio.run(transport_alone)
    rate, _ = trio.run(pushes, PUSHES, 0)
    work = "Pushes stored, 64 in flight over stdio"
    yield Figure(work, rate, "a second", sdk, "the SDK's handler, storing nothing", "≥ 0.5×")
    yield Figure(work, rate, "a second", bare, "Tarry's transport, with no checks or store")
    many, _ = trio.run(pushes, 10 * PUSHES, 0)
    yield Figure(f"{10 * PUSHES:,} pushes", many, "a second", rate, f"{PUSHES:,}")
    for way, run in (("send()", updates_by_send), ("push/event", lambda n: pushes(n, KEYS))):
        rate, read = trio.run(run, PUSHES)
        work = f"{PUSHES:,} updates to {KEYS} keys in one turn, by {way}"
        yield Figure(work, read, "messages read", target=f"= {KEYS}")
        few, _ = trio.run(run, PUSHES // 10)
        yield Figure(f"{PUSHES:,} updates by {way}", rate, "a second", few, f"{PUSHES // 10:,}")


if __name__ == "__main__":
    show("Coalescing and MCPL", measure())
