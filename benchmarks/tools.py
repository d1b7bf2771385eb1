"""Tools in a worker, against the same function on a thread of the host."""

import logging
import statistics
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import trio

import tarry
from benchmarks.report import Figure, show
from benchmarks.running import ROUNDS

MODULE = """
import re, time

def echo(text: str) -> str:
    return text

def spin(seconds: float) -> str:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(100))
    return "done"

def hold_the_gil() -> str:
    return str(re.match(r"(a+)+$", "a" * 40 + "b"))
"""


def echo(text: str) -> str:
    return text


@asynccontextmanager
async def host_with_tools(workers=1):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "timed_tools.py").write_text(MODULE)
        in_worker = [f"timed_tools:{name}" for name in ("echo", "spin", "hold_the_gil")]
        agents = {
            "worker": tarry.AgentConfig(model="offline", tools=in_worker),
            "thread": tarry.AgentConfig(model="offline", tools=[echo]),
        }
        keys = tarry.HostConfig(stop_seconds=0, tool_workers={"timed_tools": workers})
        async with tarry.open_host(tarry.Config(folder=folder, host=keys, agents=agents)) as host:
            await host.ask("worker", "The first reply waits for the worker.")
            yield host


async def microseconds_each(operation, at_once, count):
    async def repeat(sender):
        for number in range(count // at_once):
            await operation(f"{sender}-{number // 20}")

    started = time.perf_counter()
    async with trio.open_nursery() as nursery:
        for sender in range(at_once):
            nursery.start_soon(repeat, sender)
    return (time.perf_counter() - started) / count * 1e6


def call_of(host, agent, text):
    """A call as a turn makes it, without the turn's commits."""
    tool = host.wiring.agents[agent].toolbox.find("echo")
    invocation = tarry.Invocation(agent, tarry.ToolCall("call_1", "echo", {"text": text}), None, 0)

    async def call(_):
        assert (await tool.run(invocation)).content[0].text == text

    return call


def turn_of(host, agent, text):
    return lambda key: host.ask(f"{agent}:{key}", f'/tool echo {{"text": "{text}"}}')


async def costs():
    cases = [
        ("A call, alone", call_of, 200, 1, 4_000, "≤ 1×"),
        ("A call, 64 at once", call_of, 200, 64, 12_800, "≤ 0.33×"),
        ("A call with 1 MB each way", call_of, 1_000_000, 1, 50, ""),
        ("A turn with a call, alone", turn_of, 200, 1, 300, ""),
        ("A turn with a call, 64 at once", turn_of, 200, 64, 1_280, ""),
    ]
    figures = []
    async with host_with_tools() as host:
        for work, make, size, at_once, count, target in cases:
            times = {"worker": [], "thread": []}
            for _ in range(ROUNDS + 2):
                for agent, taken in times.items():
                    operation = make(host, agent, "x" * size)
                    taken.append(await microseconds_each(operation, at_once, count))
            worker, thread = map(statistics.median, times.values())
            figures.append(Figure(work, worker, "µs", thread, "on a thread", target))
    return figures


async def p99_of_writes(host):
    taken = []
    for _ in range(1_000):
        started = time.perf_counter()
        await host.send("thread:writes", "x" * 200, wake=False)
        taken.append((time.perf_counter() - started) * 1e3)
        await trio.sleep(0.002)
    return statistics.quantiles(taken, n=100)[98]


async def beside_busy_tools(workers):
    async with host_with_tools(workers) as host:
        idle = await p99_of_writes(host)
        for number in range(8):
            await host.send(f"worker:{number}", '/tool spin {"seconds": 60}')
        await trio.sleep(0.5)
        await host.send("worker:regex", "/tool hold_the_gil {}")
        work = f"A write's p99, with 8 tools spinning and 1 holding the GIL, in {workers} workers"
        return Figure(work, await p99_of_writes(host), "ms", idle, "idle", "≤ 5×, or 25 ms")


def measure():
    logging.getLogger("tarry").setLevel(logging.ERROR)
    yield from trio.run(costs)
    for workers in (1, 9):
        yield trio.run(beside_busy_tools, workers)


if __name__ == "__main__":
    show(__doc__, measure())
