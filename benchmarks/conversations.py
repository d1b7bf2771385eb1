"""Undo, reset, fork and a page of the list, with 1,000,000 entries or addresses and with 1,000.

The rows are put into the store by SQL. With `--postgres`, it runs on a server that it starts.
"""

import sqlite3
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import trio

import tarry
from benchmarks.report import Figure, show
from tarry.messages.codec import to_json
from tarry.messages.history import Message, Text
from tests.postgres import running_server

FEW, MANY, REPEATS = 1_000, 1_000_000, 51
_QUESTION = to_json(Message("user", (Text("Where is my order?"),))).decode()
_ANSWER = to_json(Message("assistant", (Text("Sent."),), ending="replied", reply_id="r")).decode()


def filling(size):
    """The address `a` gets a history of `size` entries, and as many other addresses get one row."""
    numbers = f"WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < {size})"
    addresses = "addresses (name, head, read_mark, queued, queued_bytes, since, busy)"
    return [
        f"{numbers} INSERT INTO entries"
        " (address, id, place, seq, at, late, size, closes_turn, body)"
        " SELECT 'a', CASE WHEN i % 2 = 1 THEN 'w' || i END, 1, i, 1800000000, 0, 90, 1 - i % 2,"
        f" CASE WHEN i % 2 = 1 THEN '{_QUESTION}' ELSE '{_ANSWER}' END FROM s",
        f"INSERT INTO {addresses} VALUES ('a', {size}, {size}, 0, 0, 0, 0)",
        f"{numbers} INSERT INTO {addresses} SELECT 'a:' || i, 1, 1, 0, 0, 0, 0 FROM s",
    ]


async def filled(folder, size, server):
    """The config of a store that has `size` entries at one address, and as many addresses."""
    url = server and server.new_database()
    agents = {"a": tarry.AgentConfig(model="offline")}
    folder.mkdir()
    config = tarry.Config(folder=folder, host=tarry.HostConfig(store=url), agents=agents)
    async with tarry.open_host(config):
        pass
    if server:
        for statement in [*filling(size), "VACUUM ANALYZE", "CHECKPOINT"]:
            server.administer(statement, url.rpartition("/")[2])
    else:
        with closing(sqlite3.connect(folder / ".tarry" / "store.db")) as db:
            db.executescript(";".join(filling(size)))
    return config


async def timings(folder, server):
    """The two hosts take turns, so that whatever else the machine does slows both alike."""
    configs = [await filled(folder / str(size), size, server) for size in (FEW, MANY)]
    times = defaultdict(lambda: ([], []))
    async with tarry.open_host(configs[0]) as few, tarry.open_host(configs[1]) as many:
        for number in range(REPEATS):
            fork = f"a:fork-{number}"
            for work, command, parameters in [
                ("Undo", "agent.undo", {"address": "a"}),
                ("Redo", "agent.redo", {"address": "a"}),
                ("Fork", "agent.fork", {"address": "a", "to": fork}),
                ("Reset of that fork", "agent.reset", {"address": fork}),
                ("A page of 100 addresses", "agent.list", {"prefix": "a:", "after": "a:5"}),
            ]:
                for host, taken in zip((few, many), times[work], strict=True):
                    began = time.perf_counter()
                    await host.command(command, **parameters)
                    taken.append(1000 * (time.perf_counter() - began))
    return {work: map(statistics.median, both) for work, both in times.items()}


def measure(server=None):
    with tempfile.TemporaryDirectory() as folder:
        medians = trio.run(timings, Path(folder), server)
    for work, (few, many) in medians.items():
        target = "about 1×" if "page" in work else "at most 3×"
        yield Figure(f"{work}, among {MANY:,}", many, "ms", few, f"{FEW:,}", target)


if __name__ == "__main__":
    if "--postgres" in sys.argv:
        with running_server() as postgres:
            show(__doc__.splitlines()[0], measure(postgres))
    else:
        show(__doc__.splitlines()[0], measure())
