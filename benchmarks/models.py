"""Turns with a long request, and turns, boots and searches with a long history, on a real disk."""

import json
import multiprocessing
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trio

import tarry
from benchmarks.report import Figure, show

TEXT = "x" * 200
BUDGET_TOKENS = 16_000
ROUNDS = 7
EVENTS = {
    "/v1/chat/completions": [
        {"choices": [{"delta": {"content": "Done."}, "finish_reason": "stop"}]},
    ],
    "/v1/responses": [
        {
            "type": "response.completed",
            "response": {"output": [{"type": "message", "content": [{"text": "Done."}]}]},
        },
    ],
    "/v1/messages": [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "."}},
        {"type": "message_stop"},
    ],
}


class Provider(BaseHTTPRequestHandler):
    """Reads the whole request, and answers at once."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in EVENTS[self.path]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def provider_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            process.kill()
            process.join()


@contextmanager
def stored(count, **agent):
    """The config of a host whose address `a` has this many messages, half of them answers."""
    with tempfile.TemporaryDirectory() as folder:
        config = tarry.Config(folder=folder, agents={"a": tarry.AgentConfig(**agent)})
        trio.run(ask_once, config, "a:other")
        content = [{"type": "text", "text": TEXT}]
        write = json.dumps({"role": "user", "content": content})
        answer = json.dumps(
            {"role": "assistant", "content": content, "ending": "replied", "replyId": "r"}
        )
        with closing(sqlite3.connect(config.data_dir / "store.db")) as db, db:
            db.execute(
                "WITH RECURSIVE up(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM up WHERE i < ?) "
                "INSERT INTO entries (address, id, place, seq, at, late, size, closes_turn, wake, "
                "body) SELECT 'a', iif(i % 2, printf('%08d', i), NULL), 1, i, 0, 0, 260, 1 - i % 2,"
                " iif(i % 2, '', NULL), iif(i % 2, ?, ?) FROM up",
                (count, write, answer),
            )
            db.execute(
                "INSERT INTO addresses (name, head, read_mark, queued, queued_bytes, since, busy) "
                "VALUES ('a', ?, ?, 0, 0, 0, 0)",
                (count, count),
            )
        yield config


async def milliseconds(awaitable):
    began = time.perf_counter()
    await awaitable
    return (time.perf_counter() - began) * 1_000


async def ask_once(config, address="a", text=TEXT):
    async with tarry.open_host(config) as host:
        return await milliseconds(host.ask(address, text))


async def turns(config, count, average):
    async with tarry.open_host(config) as host:
        await host.ask("a", TEXT)
        return average([await milliseconds(host.ask("a", TEXT)) for _ in range(count)])


async def boot(config):
    began = time.perf_counter()
    async with tarry.open_host(config) as host:
        await host.ask("a", TEXT)
        return (time.perf_counter() - began) * 1_000


def long_requests():
    with provider_url() as url:
        for name, model, api in (
            ("Messages", "anthropic:fake", None),
            ("Chat Completions", "openai:fake", "chat"),
            ("Responses", "openai:fake", "responses"),
        ):
            taken = []
            for count in (1_000, 10_000):
                keys = {"model": model, "api": api, "base_url": url, "context_tokens": 2_000_000}
                with stored(count, **keys) as config:
                    taken.append(trio.run(turns, config, 40, statistics.median))
            work = f"A turn over HTTP ({name}) with 10,000 messages in the request"
            yield Figure(work, taken[1], "ms", taken[0], "1,000 messages", "about 5 ms")


def long_histories():
    keys = {"model": "offline", "context_tokens": BUDGET_TOKENS}
    with stored(1_000, **keys) as short, stored(1_000_000, **keys) as long:

        def compare(work, run, *arguments, rounds=ROUNDS, target="within 1.5×"):
            pairs = [[trio.run(run, c, *arguments) for c in (long, short)] for _ in range(rounds)]
            value, baseline = map(statistics.median, zip(*pairs, strict=True))
            work = f"{work}, 1,000,000 stored messages"
            return Figure(work, value, "ms", baseline, "1,000 messages", target)

        yield compare("The first turn, never compacted", ask_once, rounds=1)
        yield compare("A turn, compactions included", turns, 150, statistics.mean)
        yield compare("Boot to first reply", boot)
        search = '/tool search_history {"query": "absent"}'
        yield compare("A search that finds nothing", ask_once, "a", search, rounds=1, target="")


def measure():
    yield from long_requests()
    yield from long_histories()


if __name__ == "__main__":
    show("Models and context", measure())
