"""Costs that must stay flat: with long queues, many addresses, busy streams and a slow disk."""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import trio

import tarry
from benchmarks.peers import floors
from benchmarks.report import Figure, show
from benchmarks.running import SLOW_SYNCS, model_server
from benchmarks.subjects.common import TEXT
from benchmarks.subjects.on_tarry import configure
from tarry.actors.ports import ModelError
from tarry.testing import ScriptedModel
from tests.load import Load
from tests.processes import TARRY, HostProcess

OFFLINE = '[agents.a]\nmodel = "offline"\nidle_seconds = 600\n'


async def latencies_ms(action, count, pause=0.0):
    found = []
    for _ in range(count):
        due = time.perf_counter() + pause  # Time that a busy loop adds to the pause counts too.
        if pause:
            await trio.sleep(pause)
        await action()
        found.append((time.perf_counter() - due) * 1_000)
    return found


def p99(values):
    return statistics.quantiles(values, n=100)[-1]


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def cpu_ms(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e6


async def long_queue(folder):
    """Two hosts side by side, timed in turns, so that the disk's moods fall on both."""
    async with (
        tarry.open_host(configure(folder / "short")) as short,
        tarry.open_host(configure(folder / "long")) as long,
    ):
        times = {short: [], long: []}
        for host, batches in [(short, 1), (long, 1_000)]:
            await host.quiesce()
            for _ in range(batches):
                await host.send_many("a", [tarry.Draft(TEXT)] * 100)
        for host in [short, long] * 10:
            times[host] += await latencies_ms(lambda host=host: host.send("a", TEXT), 20)
        medians = [statistics.median(times[host]) for host in (long, short)]
        return Figure(
            "A write with 100,000 queued", medians[0], "ms", medians[1], "100 queued", "1.5×"
        )


def queue_memory(folder):
    with HostProcess(folder, OFFLINE) as host:

        def queue(thousands):
            for _ in range(thousands):
                assert host.post("/agents/a/messages", [{"text": TEXT}] * 1_000).status == 202
            return resident_mb(host.process.pid)

        host.post("/quiesce")
        before, after = queue(100), queue(200)
        yield Figure("Memory with 300,000 queued", after, "MB", before, "100,000 queued", "flat")


async def quiesce_with_queue(folder, sync_ms):
    """A first quiesce, which writes the record, with 100,000 writes queued for a parked turn."""
    busy = ModelError("transient", "busy", retry_after_seconds=3_600)
    agent = tarry.AgentConfig(model=ScriptedModel(default=busy))
    async with tarry.open_host(tarry.Config(folder=folder, agents={"a": agent})) as host:
        await host.send("a", TEXT)
        await trio.sleep(0.1)
        for _ in range(100):
            await host.send_many("a", [tarry.Draft(TEXT)] * 1_000)
        times = []
        for _ in range(9):
            times += await latencies_ms(host.quiesce, 1)
            assert (await host.resume()).deferred_writes == 100_000
    took = statistics.median(times)
    return Figure("quiesce with 100,000 queued", took, "ms", sync_ms, "one sync", "under 50×")


async def beside_streams(folder, url):
    async def keep_streaming(address):
        while True:
            await host.ask(address, TEXT)

    async with tarry.open_host(configure(folder, url, "slow", stop_seconds=0)) as host:

        async def write():
            await host.send("a:quiet", TEXT, wake=False)

        idle = p99(await latencies_ms(write, 500, 0.005))
        async with trio.open_nursery() as nursery:
            for number in range(50):
                nursery.start_soon(keep_streaming, f"a:{number}")
            await trio.sleep(1.5)
            busy = p99(await latencies_ms(write, 800, 0.005))
            nursery.cancel_scope.cancel()
    return Figure("A write's p99 beside 50 streams", busy, "ms", idle, "idle", "5× or 25 ms")


def health_on_a_slow_disk(folder):
    # With -D the host stays our child, and strace ends when it does.
    host = HostProcess(folder, OFFLINE).start(command=[*SLOW_SYNCS, "-D", *TARRY])
    with host, Load([host] * 4, pause=0.002) as load:
        load.wait_for(20)
        connection, times = host.connect(), []
        for _ in range(200):
            time.sleep(0.003)
            started = time.perf_counter()
            host.get("/health", connection=connection)
            times.append((time.perf_counter() - started) * 1_000)
    return Figure(
        "/health under writes, 10 ms a sync", statistics.median(times), "ms", 10, "a sync"
    )


async def make_addresses(folder):
    async def write(first):
        for number in range(first, 100_000, 200):
            await host.send(f"a:{number}", TEXT, wake=False)

    async with tarry.open_host(configure(folder)) as host, trio.open_nursery() as nursery:
        for first in range(200):
            nursery.start_soon(write, first)


def many_addresses(folder):
    def boot_ms(host):
        started = time.perf_counter()
        with host.start():
            host.send("a", TEXT, wake=False)
            return (time.perf_counter() - started) * 1_000

    full, empty = HostProcess(folder / "full", OFFLINE), HostProcess(folder / "empty", OFFLINE)
    trio.run(make_addresses, full.folder)
    times = [(boot_ms(full), boot_ms(empty)) for _ in range(5)]
    with_many, with_none = map(statistics.median, zip(*times, strict=True))
    yield Figure("Boot with 100,000 addresses", with_many, "ms", with_none, "empty store", "1.5×")
    with full.start():
        for number in range(1_000):
            full.send(f"a:{number}", TEXT, wait=True)
        assert full.get("/status").body["activeAddresses"] == 1_000
        pid = full.process.pid
        yield Figure("Memory with 1,000 of them awake", resident_mb(pid), "MB", target="under 250")
        time.sleep(12)  # Idle threads end after 10 s.
        before = cpu_ms(pid)
        time.sleep(5)
        yield Figure("CPU in 5 idle seconds", cpu_ms(pid) - before, "ms", target="none")


async def disk_for_each_turn(folder):
    async with tarry.open_host(configure(folder)) as host:
        for number in range(2_000):
            await host.ask(f"a:{number // 20}", TEXT)
    size = sum(path.stat().st_size for path in folder.rglob("store.db*"))
    return Figure("Disk for a turn of four messages", size / 2_000, "bytes", target="under 3 KB")


def measure():
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        yield trio.run(long_queue, root / "queue")
        yield from queue_memory(root / "memory")
        yield trio.run(quiesce_with_queue, root / "quiesce", 1_000 / floors()[0])
        with model_server() as url:
            yield trio.run(beside_streams, root / "streams", url)
        if shutil.which("strace"):
            yield health_on_a_slow_disk(root / "slow")
        yield from many_addresses(root / "many")
        yield trio.run(disk_for_each_turn, root / "disk")


if __name__ == "__main__":
    show(__doc__, measure())
