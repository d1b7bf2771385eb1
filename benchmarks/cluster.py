"""The CPU that a turn costs on PostgreSQL, in the hosts and the database together. Linux only.

Run as a program, this is one of the hosts. It takes its orders on standard input.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import trio

import tarry
from benchmarks.running import ROOT
from benchmarks.subjects.drive import OPERATIONS_PER_ADDRESS
from benchmarks.subjects.on_tarry import Subject, configure

SENDERS = 64
TURNS_PER_HOST = 2_560


def database_seconds(server):
    """The CPU time of the server's processes, those that have ended included."""
    pid = Path(server.folder, "data/postmaster.pid").read_text().split()[0]
    ticks = 0
    for each in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
        try:
            fields = Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            continue
        ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def microseconds_a_turn(server, urls):
    """Run one host for each URL, all at once."""
    command = [sys.executable, "-m", "benchmarks.cluster"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    with ExitStack() as stack:
        hosts = [stack.enter_context(subprocess.Popen([*command, url], **pipes)) for url in urls]

        def order(word):
            for host in hosts:
                print(word, file=host.stdin, flush=True)
            return sum(float(host.stdout.readline()) for host in hosts)

        order("warm")
        before = order("report") + database_seconds(server)
        order("work")
        seconds = order("report") + database_seconds(server) - before
        for host in hosts:
            host.stdin.close()
    return seconds / (TURNS_PER_HOST * len(urls)) * 1e6


async def serve(url, folder):
    async def send(name, turns):
        for number in range(turns):
            await subject.turn(f"{os.getpid()}-{name}-{number // OPERATIONS_PER_ADDRESS}")

    async with tarry.open_host(configure(folder, store=url)) as host:
        subject = Subject(host)
        while word := (await trio.to_thread.run_sync(sys.stdin.readline)).strip():
            turns = {"warm": 2, "work": TURNS_PER_HOST // SENDERS, "report": 0}[word]
            async with trio.open_nursery() as nursery:
                for sender in range(SENDERS):
                    nursery.start_soon(send, f"{word}{sender}", turns)
            print(time.process_time(), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path:
        trio.run(serve, sys.argv[1], Path(path))
