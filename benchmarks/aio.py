"""A host under asyncio beside one under trio, with 64 senders, on a real disk."""

import asyncio
import statistics
import tempfile
import time

import trio

import tarry
import tarry.aio
from benchmarks.report import Figure, show

SENDERS = 64
WRITES = 3_200
TURNS = 640
ROUNDS = 9  # The best round of each counts, since other work on the machine only slows a round.
TICK_SECONDS = 0.001


def config(folder):
    return tarry.Config(folder=folder, agents={"a": tarry.AgentConfig(model="offline")})


async def write(host, sender):
    for _ in range(WRITES // SENDERS):
        await host.send(f"a:{sender}", "x" * 200, wake=False)


async def turn(host, sender):
    for _ in range(TURNS // SENDERS):
        await host.ask(f"a:{sender}", "x" * 200)


async def under_trio(work):
    with tempfile.TemporaryDirectory() as folder:
        async with tarry.open_host(config(folder)) as host:
            began = time.perf_counter()
            async with trio.open_nursery() as nursery:
                for sender in range(SENDERS):
                    nursery.start_soon(work, host, sender)
            return time.perf_counter() - began


async def note_stalls(stalls):
    while True:
        began = time.perf_counter()
        await asyncio.sleep(TICK_SECONDS)
        stalls.append(time.perf_counter() - began - TICK_SECONDS)


async def under_asyncio(work, stalls=None):
    with tempfile.TemporaryDirectory() as folder:
        async with tarry.aio.open_host(config(folder)) as host:
            ticker = None if stalls is None else asyncio.create_task(note_stalls(stalls))
            began = time.perf_counter()
            await asyncio.gather(*[work(host, sender) for sender in range(SENDERS)])
            if ticker:
                ticker.cancel()
            return time.perf_counter() - began


def measure():
    for name, work, count in [("Writes", write, WRITES), ("Turns", turn, TURNS)]:
        pairs = [
            (trio.run(under_trio, work), asyncio.run(under_asyncio(work))) for _ in range(ROUNDS)
        ]
        on_trio, on_asyncio = (count / min(each) for each in zip(*pairs, strict=True))
        yield Figure(name, on_asyncio, "a second", on_trio, "trio", "at least 0.8×")
        stalls = []
        for _ in range(3):
            asyncio.run(under_asyncio(work, stalls))
        usual = statistics.quantiles(stalls, n=100)[-1]
        yield Figure(f"{name}: stall of the caller's loop, p99", usual * 1_000, "ms")
        yield Figure(f"{name}: longest stall", max(stalls) * 1_000, "ms", target="under 10 ms")


if __name__ == "__main__":
    show(__doc__, measure())
