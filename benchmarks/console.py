"""What a console at 200 by 60 costs a host that is running turns as fast as it can.

The host is a child on a terminal. It takes turns at running bare, with `tarry console` attached,
and with the console in its own process, so that all three see the same machine.
"""

import gc
import io
import json
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean

import trio
from rich.console import Console

import tarry
import tarry.console
from benchmarks.report import Figure, show
from tarry.actors.runtime.nurseries import until
from tarry.console.app import paint
from tarry.console.state import State
from tarry.console.watch import MOST_ADDRESSES
from tarry.process.run import run
from tests.console.terminals import OnTerminal
from tests.processes import TARRY

SIZE = (200, 60)
SENDERS = 64
WINDOW_SECONDS = 2.0
WAYS = ("bare", "tarry console", "tarry run --console")
CONFIG = """
[host]
listen = "127.0.0.1:0"
[agents.a]
model = "offline"
max_awake = 20_000
idle_seconds = 3_600
"""


async def keep_asking(host, address):
    while True:
        await host.ask(address, "Hello.")  # Short, so that no compaction falls into one window.


async def turns_per_second(host):
    """By the clock, and by the host's CPU time, which other load on the machine disturbs less."""

    def read():
        return host.status(0).counters.turns, time.perf_counter(), time.process_time()

    gc.freeze()  # Or a full collection would fall into one window, and not into the others.
    before = read()
    await trio.sleep(WINDOW_SECONDS)
    turns, *seconds = (new - old for new, old in zip(read(), before, strict=True))
    return [turns / each for each in seconds]


async def window(host, way):
    if way == "bare":
        return await turns_per_second(host)
    if way == "tarry console":
        with OnTerminal([*TARRY, "console"], host.config.folder, SIZE) as console:
            await trio.to_thread.run_sync(console.shows, "[offline model]")
            return await turns_per_second(host)
    async with until(partial(tarry.console.show, host)):
        await trio.sleep(0.6)
        return await turns_per_second(host)


def frame_ms(host):
    """Asking for the status and drawing it."""
    console = Console(file=io.StringIO(), force_terminal=True, width=SIZE[0], height=SIZE[1])
    began = time.thread_time()
    for _ in range(10):
        paint(State(status=host.status(MOST_ADDRESSES)), console)
    return (time.thread_time() - began) * 100


async def load(addresses, host):
    async def wake_every(first):
        for number in range(first, addresses, SENDERS):
            await host.ask(f"a:{number}", "Stay awake.")

    async with trio.open_nursery() as nursery:
        for first in range(SENDERS):
            nursery.start_soon(wake_every, first)
    assert host.status(0).active_addresses == addresses
    rates = defaultdict(list)
    async with until(*(partial(keep_asking, host, f"a:{n}") for n in range(SENDERS))):
        await trio.sleep(2)  # A new store is faster than it will stay.
        for way in (*WAYS, *reversed(WAYS)):  # In this order, a steady drift cancels out.
            rates[way].append(await window(host, way))
        found = {**rates, "frame": frame_ms(host)}
    (host.config.folder / "found.json").write_text(json.dumps(found))


def measure():
    for addresses in (100, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "tarry.toml")
            file.write_text(CONFIG)
            command = [sys.executable, "-m", "benchmarks.console", file, str(addresses)]
            with OnTerminal(command, Path(__file__).parents[1], SIZE) as child:
                if child.process.wait(120):
                    raise RuntimeError(child.output[-3_000:].decode(errors="replace"))
            found = json.loads(Path(folder, "found.json").read_text())
        among = f"{addresses:,} addresses"
        for way in WAYS[1:]:
            for index, unit in enumerate(("turns/s", "turns/CPU s")):
                rate, bare = (fmean(each[index] for each in found[key]) for key in (way, "bare"))
                yield Figure(f"`{way}`, {among}", rate, unit, bare, "no console", "≥ 0.9×")
        yield Figure(f"A status and a frame, {among}", found["frame"], "ms")


if __name__ == "__main__":
    if sys.argv[1:]:
        file = Path(sys.argv[1])
        run(tarry.load_config(file), file, lambda secret: None, partial(load, int(sys.argv[2])))
    else:
        show("The console", measure())
