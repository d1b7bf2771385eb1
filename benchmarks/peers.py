"""Tarry beside the OpenAI Agents SDK, LangGraph and DBOS, at equal durability, and the disk."""

import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.report import Figure, show
from benchmarks.running import SLOW_SYNCS, compare, drive, model_server, syncs_for_each


def rate(workload, senders, operations, longer=8, **options):
    """Tarry does `longer` times the operations, so that it is timed for a while too."""

    def run(subject):
        count = operations * (longer if subject == "tarry" else 1)
        return drive(subject, workload, senders=senders, operations=count, **options)["per_second"]

    return run


def times_a_second(action):
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < 1:
        action()
        count += 1
    return count / (time.perf_counter() - started)


def floors():
    """Appends with a sync, and one-row SQLite commits, a second."""
    with (
        tempfile.TemporaryDirectory() as folder,
        open(Path(folder, "log"), "ab", buffering=0) as log,
        closing(sqlite3.connect(Path(folder, "db"), isolation_level=None)) as db,
    ):
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)")
        return (
            times_a_second(lambda: (log.write(bytes(4_096)), os.fsync(log.fileno()))),
            times_a_second(lambda: db.execute("INSERT INTO t VALUES (zeroblob(200))")),
        )


def measure():
    appends, commits = floors()
    yield Figure("Floor: a 4 KiB append and its sync", appends, "/s")
    yield Figure("Floor: a one-row SQLite commit", commits, "/s")
    yield compare("Writes, 64 senders", "/s", "10×", rate("write", 64, 2_560))
    yield compare("Writes, 1 sender", "/s", "1.3×", rate("write", 1, 2_000, longer=2))
    yield compare("Turns with a tool call, 1 agent", "/s", "3×", rate("turn", 1, 200, longer=4))
    yield compare("Turns with a tool call, 64 agents", "/s", "15×", rate("turn", 64, 320))
    yield compare(
        "Turns with 10,000 messages in the request",
        "/s",
        "50×",
        rate("turn", 1, 8, history=10_000),
        peers=["agents_sdk", "langgraph"],  # DBOS builds no request.
    )
    with model_server() as url:
        over_http = rate("turn", 64, 256, longer=2, model_url=url)
        yield compare("Turns over HTTP to a streaming model, 64 agents", "/s", "2×", over_http)
    yield compare(
        "Start to first write (peers: first turn)",
        "ms",
        "under 1×",
        lambda subject: drive(subject, "start")["seconds"] * 1_000,
        best=min,
    )
    if shutil.which("strace"):
        slowly = rate("write", 64, 192, longer=20, under=SLOW_SYNCS)
        yield compare("Writes, 64 senders, 10 ms a sync", "/s", "30×", slowly)
        for workload, senders in [("write", 1), ("write", 64), ("turn", 1), ("turn", 64)]:
            ours, theirs = (syncs_for_each(s, workload, senders) for s in ("tarry", "agents_sdk"))
            yield Figure(
                f"Syncs for each {workload}, {senders} at once", ours, "", theirs, "Agents SDK"
            )


if __name__ == "__main__":
    show(__doc__, measure())
