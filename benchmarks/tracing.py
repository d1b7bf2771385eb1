"""What tracing adds to a turn of two model calls and a tool, exported to a receiver on loopback."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trio

import tarry
from benchmarks.report import Figure, show
from benchmarks.running import ROOT
from benchmarks.subjects.on_tarry import Subject, configure

TURNS, RUNS = 480, 3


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


async def run_turns():
    """Prints the microseconds of CPU for a turn, on all threads, and the modules imported."""
    with tempfile.TemporaryDirectory() as folder:
        async with tarry.open_host(configure(Path(folder))) as host:
            subject = Subject(host)
            await subject.turn("warm")
            began = time.process_time()
            for number in range(TURNS):
                await subject.turn(number % 60)
        seconds = time.process_time() - began  # This includes the export of the last spans.
    print(seconds / TURNS * 1e6, sum(name.startswith("opentelemetry") for name in sys.modules))


def run(variables):
    environment = {name: it for name, it in os.environ.items() if not name.startswith("OTEL_")}
    command = [sys.executable, "-m", "benchmarks.tracing", "turns"]
    output = subprocess.check_output(
        command, cwd=ROOT, env=environment | variables | {"no_proxy": "*"}
    )
    return [float(word) for word in output.split()]


def measure():
    with receiver() as url:
        on = {"OTEL_EXPORTER_OTLP_ENDPOINT": url}
        runs = [(run({}), run(on)) for _ in range(RUNS)]
    off, traced = (statistics.median(each[0] for each in side) for side in zip(*runs, strict=True))
    yield Figure("OpenTelemetry's modules imported, tracing off", runs[0][0][1], "", target="none")
    yield Figure("CPU for a turn, tracing on", traced, "µs", off, "tracing off", "under 1.15×")


if __name__ == "__main__":
    if sys.argv[1:] == ["turns"]:
        trio.run(run_turns)
    else:
        show(__doc__, measure())
