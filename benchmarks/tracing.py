"""What tracing adds to a turn of two model calls and a tool, exported to a receiver on loopback."""

import os
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import trio

import tarry
from benchmarks.report import Figure, show
from benchmarks.subjects.on_tarry import Subject, configure

TURNS, PAIRS = 96, 15


class Discarding(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Discarding) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


async def microseconds_a_turn():
    """The CPU of all threads, with the export of the last spans."""
    with tempfile.TemporaryDirectory() as folder:
        async with tarry.open_host(configure(Path(folder))) as host:
            subject = Subject(host)
            await subject.turn("warm")
            began = time.process_time()
            for number in range(TURNS):
                await subject.turn(number % 16)
        return (time.process_time() - began) / TURNS * 1e6


def run(variables):
    others = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    with patch.dict(os.environ, others | variables | {"no_proxy": "*"}, clear=True):
        return trio.run(microseconds_a_turn)


def measure():
    """Short runs take turns, so that a change in the machine's load falls on both sides."""
    before = set(sys.modules)
    run({})
    imported = sum(name.startswith("opentelemetry") for name in set(sys.modules) - before)
    yield Figure("OpenTelemetry's modules imported, tracing off", imported, "", target="none")
    with receiver() as url:
        pairs = [(run({}), run({"OTEL_EXPORTER_OTLP_ENDPOINT": url})) for _ in range(PAIRS)]
    off, on = sorted(pairs, key=lambda pair: pair[1] / pair[0])[PAIRS // 2]
    yield Figure("CPU for a turn, tracing on", on, "µs", off, "tracing off", "under 1.15×")


if __name__ == "__main__":
    show(__doc__, measure())
