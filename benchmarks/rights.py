"""What rights cost: a write with a named token, and a limited token's lists."""

import sqlite3
import statistics
import tempfile
import time
import timeit
from pathlib import Path
from urllib.parse import urlsplit

import trio

import tarry
from benchmarks.http import SENDERS, WRITE, posts_a_second
from benchmarks.report import Figure, show
from tarry.http.tokens import Tokens
from tarry.messages.access import OWNER, Grant
from tarry.messages.actions import Action
from tarry.messages.codec import to_json
from tarry.messages.work import Outgoing
from tarry.plugin import Caller
from tarry.store.actions import RecordAction
from tarry.store.folder import Folder
from tests.processes import OFFLINE, HostProcess

ADDRESSES = 100_000
SECRET = "0123456789abcdef-desk"
TOKEN = f'[tokens.desk]\nsecret = "{SECRET}"\nmay = ["send"]\nagents = ["oncall:*"]\n'


def writes():
    with tempfile.TemporaryDirectory() as folder, HostProcess(folder, OFFLINE + TOKEN) as host:
        url, rates = urlsplit(host.url), {SECRET: [], host.token: []}
        for number in range(6):  # They take turns at going first, as the store grows.
            for token in sorted(rates, reverse=number % 2):
                rates[token].append(posts_a_second(url, token, WRITE, SENDERS))
        config = tarry.load_config(Path(folder, "tarry.toml"))
    named, owner = map(statistics.median, rates.values())
    yield Figure("Writes with a limited token", named, "a second", owner, "the owner", "0.95×")

    tokens, headers = Tokens(config, "owner"), {b"x-admin-token": SECRET.encode()}
    seconds = timeit.timeit(lambda: tokens.find(headers).require("send", "oncall:1"), number=10_000)
    work = "Finding a token and checking it"
    yield Figure(work, seconds * 100, "µs", 1e6 / owner, "a whole write", "under 0.05×")


def fill_outbox(folder):
    """Failed replies stay where they are, so the host does not send these."""
    items = [Outgoing(f"r{n}", f"oncall:{n}", "Hi", 0) for n in range(ADDRESSES)]
    sql = "INSERT INTO outbox (id, line, state, address, body) VALUES (?, '', 'failed', ?, ?)"
    with sqlite3.connect(Folder(folder).store) as db:
        db.executemany(sql, [(it.id, it.agent, to_json(it).decode()) for it in items])
    db.close()


async def lists(folder):
    """Each address has a queued write, a failed reply and an action."""
    config = tarry.Config(agents={"oncall": tarry.AgentConfig(model="offline")}, folder=folder)
    async with tarry.open_host(config) as host:
        await host.quiesce()
        for n in range(ADDRESSES):
            action = Action(f"a{n}", "", "owner", "agent.cancel", "done", f"oncall:{n}")
            host.wiring.writer.commit_nowait(RecordAction(action))
            (receipt,) = await host.submit(f"oncall:{n}", [tarry.Draft("Hi")])
            if n % 1_000 == 999:
                await receipt.wait()
    fill_outbox(config.data_dir)

    async def milliseconds(command, grant):
        times = []
        for _ in range(3):
            start = time.perf_counter()
            await command.finish(await command.begin({}, Caller(grant=grant)))
            times.append(1_000 * (time.perf_counter() - start))
        return statistics.median(times)

    figures = []
    async with tarry.open_host(config) as host:
        while host.status(0).active_addresses < ADDRESSES:
            await trio.sleep(0.2)
        for name in ("host.status", "reply.list", "action.list"):
            command = host.commands.find(name)
            owner = await milliseconds(command, OWNER)
            for glob in ("oncall:777*", "*:777*", "oncall:*"):
                took = await milliseconds(command, Grant.of("a", "token:a", ["read"], [glob]))
                work = f"{name} for {glob}, of {ADDRESSES:,} addresses"
                figures.append(Figure(work, took, "ms", owner, "the owner"))
    return figures


def measure():
    yield from writes()
    with tempfile.TemporaryDirectory() as folder:
        yield from trio.run(lists, Path(folder))


if __name__ == "__main__":
    show(__doc__, measure())
