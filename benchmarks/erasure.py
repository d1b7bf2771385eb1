"""What erasing costs others: the longest wait of a sender, and a look for idle addresses."""

import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import trio

import tarry
from benchmarks.report import Figure, show
from tarry.messages.codec import to_json
from tarry.messages.history import Message, Text
from tarry.store import family
from tarry.store.folder import Folder

ENTRIES = 1_000_000
NUMBERS = "WITH RECURSIVE k (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM k WHERE i < ?)"
ADDRESSES = "addresses (name, head, read_mark, queued, queued_bytes, since, busy, touched_at)"


def fill(config, sql, *parameters):
    with closing(sqlite3.connect(Folder(config.data_dir).store, isolation_level=None)) as db:
        db.execute(sql, parameters)


async def longest_wait(host, work):
    """The milliseconds of the slowest write of one sender, while `work` runs."""
    waits = []

    async def send():
        while True:
            start = time.perf_counter()
            await host.send("a:other", "Hello", wake=False)
            waits.append(time.perf_counter() - start)
            await trio.sleep(0.002)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(send)
        await work()
        nursery.cancel_scope.cancel()
    return max(waits) * 1_000


async def figures(folder, entries):
    config = tarry.Config(agents={"a": tarry.AgentConfig(model="offline")}, folder=folder)
    async with tarry.open_host(config):
        pass
    body = to_json(Message("user", (Text("Where is my order? " * 4),))).decode()
    fill(config, f"INSERT INTO {ADDRESSES} VALUES ('a:big', ?, ?, 0, 0, 0, 0, 0)", entries, entries)
    sql = (
        f"{NUMBERS} INSERT INTO entries (address, id, place, seq, at, late, size, closes_turn, "
        "body) SELECT 'a:big', printf('w%09d', i), 1, i, 0, 0, ?, 0, ? FROM k"
    )
    fill(config, sql, entries, len(body), body)
    async with tarry.open_host(config) as host:
        usual = await longest_wait(host, lambda: trio.sleep(5))
        start = time.perf_counter()
        wait = await longest_wait(host, lambda: host.command("agent.erase", address="a:big"))
        seconds = time.perf_counter() - start

    sql = f"{NUMBERS} INSERT INTO {ADDRESSES} SELECT 'a:' || i, 0, 0, 0, 0, 0, 0, ? FROM k"
    fill(config, sql, entries, time.time())
    async with tarry.open_host(config) as host:
        start, after = time.process_time(), ""
        while after is not None:
            _, after = await host.wiring.reader.read(family.next_idle, after, {"a": 1.0})
        look = time.process_time() - start
    work = f"Longest wait of a sender while {entries:,} entries are erased"
    return [
        Figure(work, wait, "ms", usual, "5 s with no erasure", "under 100 ms"),
        Figure("That erasure", seconds, "s"),
        Figure(f"CPU for one look of keep_days at {entries:,} addresses", look, "s"),
    ]


def measure(entries=ENTRIES):
    with tempfile.TemporaryDirectory() as folder:
        yield from trio.run(figures, Path(folder), entries)


if __name__ == "__main__":
    show(__doc__, measure(*map(int, sys.argv[1:])))
