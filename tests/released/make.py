"""Writes `format-1/` and `format-1.sql`. Run it with the released Tarry, as the README says."""

import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import trio
import trio.testing

import tarry
from tarry.actors.posting import PostError
from tarry.store import schema
from tarry.store.copy import copy_store
from tarry.store.postgres import PostgresBackend
from tarry.store.sqlite import SqliteBackend
from tarry.testing.memory import MemoryPoster
from tests.released import agent

HERE = Path(__file__).parent


class ChatIsDown(MemoryPoster):
    async def post(self, url, body, headers):
        await trio.lowlevel.checkpoint()
        raise PostError("HTTP 503")


async def write(live, target):
    backend = SqliteBackend(live / "store.db")
    platform = agent.platform(backend, live, ChatIsDown(), "released")
    with trio.CancelScope() as crash:
        async with tarry.open_host(agent.config([]), platform=platform) as host:
            for text, key in [("old", "build"), ("wrong", "typo"), ("new", "build")]:
                await host.send("a:edits", text, id=text, wake=False, coalesce=tarry.Coalesce(key))
            await host.send("a:edits", id="oops", coalesce=tarry.Coalesce("typo", retract=True))
            await host.ask("a:edits", "odd \0 text 😀", id="question")
            await host.ask("a:undelivered", "hello", id="question")
            await host.ask("a:reminder", '/tool set_reminder {"text": "Look.", "in_seconds": 600}')
            await host.ask("a:waiting", '/tool rollback {"version": "v1"}')
            await host.ask("a:approved", '/tool rollback {"version": "v2"}')
            await host.send("a:debounced", "chatter", id="question", tags=["chatter"])
            await host.send("a:open", "/tool deploy {}", id="question")
            await trio.sleep(1)
            await host.send("a:open", "queued", id="queued")

            await host.quiesce("upgrade", timeout=0)
            approvals = host.features.approvals
            [approval] = [a for a in await approvals.pending() if a.agent == "a:approved"]
            await approvals.decide(approval.id, "approve")

            with closing(sqlite3.connect(backend.path)) as other:
                other.execute("BEGIN IMMEDIATE")
                for text in ("first", "second"):
                    await host.send("a:recovered", text, id=text)
                shutil.copytree(live / "recovery", target / "recovery")
                with closing(sqlite3.connect(backend.path)) as source:
                    source.backup(copy := sqlite3.connect(target / "store.db"))
                    copy.close()
            crash.cancel()
            await trio.sleep_forever()


def dump(store, url):
    copy_store(SqliteBackend(store), PostgresBackend(url), lambda *_: None)
    command = ["pg_dump", "--no-owner", "--no-privileges", url]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return re.sub(r"(?m)^\\(un)?restrict .*\n", "", text)  # Only the newest psql knows these.


def main(url):
    assert len(schema.MIGRATIONS) == 1, "This is not the released Tarry."
    target = HERE / "format-1"
    shutil.rmtree(target, ignore_errors=True)
    with tempfile.TemporaryDirectory() as live:
        trio.run(write, Path(live), target, clock=trio.testing.MockClock(autojump_threshold=0))
    (HERE / "format-1.sql").write_text(dump(target / "store.db", url))


if __name__ == "__main__":
    main(sys.argv[1])
