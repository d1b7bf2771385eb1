"""Tarry beside Restate, over HTTP, with the CPU of all of each one's processes.

Both sync before they answer. A write is a message that starts no turn. Restate acknowledges a
one-way send once it is logged and handles it later, so its rate counts answers, and its CPU also
counts the handlers. A turn is a message, a tool call, its result and a reply. Restate is tuned for
one small machine: one partition, no journal retention and no metrics.

The first run installs Restate into `.venv-restate`. TARRY_RESTATE may name another folder for it.
Restate's server calls GitHub by itself even with telemetry off, and works if that call fails. To
keep it from the network, run this under `unshare -rn`, after `ip link set lo up`.
"""

import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import attrs
import psutil

from benchmarks.report import Figure, show
from benchmarks.running import ROOT, ROUNDS
from tests.processes import HostProcess, wait_until

FOLDER = Path(os.environ.get("TARRY_RESTATE", ROOT / ".venv-restate")).absolute()
PYTHON_PACKAGES = ["restate-sdk[serve]==1.5.5", "granian==3.0.0", "uvloop==0.24.0"]
SERVER_PACKAGE = "@restatedev/restate-server@1.8.1"
SUBJECTS = ROOT / "benchmarks/subjects"
TEXT = "x" * 200
CONVERSATION = "@" * 8  # The senders put a number here.
REQUESTS_A_CONVERSATION = 10  # Restate's agent keeps its history in one value, so it stays short.

TARRY_CONFIG = '[agents.a]\nmodel = "offline"\ntools = ["benchmark_tools:work"]\n'
TARRY_TOOLS = 'async def work(text: str) -> str:\n    "Do some work."\n    return "y" * 200\n'
RESTATE_CONFIG = """
node-name = "benchmark"
listen-mode = "tcp"
bind-ip = "127.0.0.1"
bind-address = "127.0.0.1:{node}"
advertised-host = "127.0.0.1"
advertised-address = "http://127.0.0.1:{node}/"
log-filter = "warn"
disable-telemetry = true
disable-prometheus = true
default-num-partitions = 1
default-journal-retention = "0s"
admin = {{ bind-address = "127.0.0.1:{admin}", disable-web-ui = true }}
ingress = {{ bind-address = "127.0.0.1:{ingress}" }}
"""


@attrs.frozen
class Work:
    """One row of the comparison. Tarry does more requests, so that it is timed for as long."""

    kind: str
    senders: int
    requests: dict[str, int]
    target: str


WORK = [
    Work("Writes", 64, {"tarry": 16_000, "restate": 4_000}, "4×"),
    Work("Writes", 1, {"tarry": 2_500, "restate": 1_000}, "2×"),
    Work("Turns", 64, {"tarry": 2_560, "restate": 1_280}, "2×"),
    Work("Turns", 1, {"tarry": 600, "restate": 250}, "2×"),
]


@attrs.frozen
class Subject:
    """A running server. `requests` has a path, a body and the expected text for each kind."""

    port: int
    pids: list[int]
    headers: str
    requests: dict[str, tuple[str, object, str]]
    handled: Callable[[], int]  # This counts the requests whose work is all done.

    def processes(self):
        roots = [psutil.Process(pid) for pid in self.pids]
        return [each for root in roots for each in (root, *root.children(recursive=True))]

    def cpu_seconds(self):
        return sum(sum(each.cpu_times()[:4]) for each in self.processes())

    def megabytes(self):
        return sum(each.memory_info().rss for each in self.processes()) / 1e6


def find_server():
    return next(FOLDER.glob("npm/node_modules/@restatedev/*/bin/restate-server"), None)


def install():
    if not (FOLDER / "ready").exists():
        python = FOLDER / "venv/bin/python"
        npm_options = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund"]
        for command in (
            [sys.executable, "-m", "venv", FOLDER / "venv"],
            [python, "-m", "pip", "install", "-q", *PYTHON_PACKAGES],
            ["npm", "install", "--prefix", FOLDER / "npm", *npm_options, SERVER_PACKAGE],
        ):
            subprocess.run(command, check=True)
        (FOLDER / "ready").touch()


def ask(port, path, body=None):
    """The text of a server's answer, or None if it is not ready."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(request, timeout=15) as answer:
        return answer.read().decode()
    time.sleep(0.1)
    return None


@contextmanager
def started(command, folder):
    environment = {**os.environ, "DO_NOT_TRACK": "true"}
    options = {"cwd": folder, "env": environment, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process.pid
        finally:
            process.kill()


@contextmanager
def open_restate(folder):
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)]
        node, admin, ingress, agent = (each.getsockname()[1] for each in taken)
    config = folder / "restate.toml"
    config.write_text(RESTATE_CONFIG.format(node=node, admin=admin, ingress=ingress))
    python = FOLDER / "venv/bin/python"
    with (
        started([find_server(), "-c", config, "--no-logo"], folder) as server_pid,
        started([python, "-P", SUBJECTS / "on_restate.py", str(agent)], folder) as agent_pid,
    ):
        wait_until(lambda: ask(agent, "/handled"))
        wait_until(lambda: ask(admin, "/deployments", {"uri": f"http://127.0.0.1:{agent}"}))
        wait_until(lambda: ask(ingress, "/Conversation/first/turn", TEXT))
        requests = {
            "Writes": ("/Conversation/{}/write/send", TEXT, "Accepted"),
            "Turns": ("/Conversation/{}/turn", TEXT, TEXT),
        }
        pids = [server_pid, agent_pid]
        yield Subject(ingress, pids, "", requests, lambda: int(ask(agent, "/handled")))


@contextmanager
def open_tarry(folder):
    (folder / "benchmark_tools.py").write_text(TARRY_TOOLS)
    with HostProcess(folder, TARRY_CONFIG) as host:

        def handled():
            status = host.get("/status?addresses=0").body
            return status["counters"]["writes"] - status["hostMode"]["deferredWrites"]

        call = {"text": f"/tool work {json.dumps({'text': TEXT})}"}
        requests = {
            "Writes": ("/agents/a:{}/messages", {"text": TEXT, "wake": False}, '"durable":true'),
            "Turns": ("/agents/a:{}/messages?wait=true", call, "y" * 200),
        }
        token = f"Authorization: Bearer {host.token}\r\n"
        yield Subject(
            int(host.url.rpartition(":")[2]), [host.process.pid], token, requests, handled
        )


def run(senders_program, subject, work, count, prefix):
    """Returns the answers a second, and the µs of CPU for each."""
    path, body, expected = subject.requests[work.kind]
    data = json.dumps(body)
    request = (
        f"POST {path.format(prefix + CONVERSATION)} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"{subject.headers}Content-Type: application/json\r\n"
        f"Content-Length: {len(data)}\r\n\r\n{data}"
    )
    numbers = map(str, (subject.port, work.senders, count, REQUESTS_A_CONVERSATION))
    goal, cpu_before = subject.handled() + count, subject.cpu_seconds()
    seconds = float(subprocess.check_output([senders_program, *numbers, request, expected]))
    wait_until(lambda: subject.handled() >= goal or time.sleep(0.05))
    return count / seconds, (subject.cpu_seconds() - cpu_before) / count * 1e6


def one_round(senders_program, name):
    """Start a subject on an empty store, and give it each kind of work after a warm-up."""
    opened = open_tarry if name == "tarry" else open_restate
    with tempfile.TemporaryDirectory() as folder, opened(Path(folder)) as subject:
        figures = {}
        for index, work in enumerate(WORK):
            count = work.requests[name]
            run(senders_program, subject, work, count // 10, f"warm{index}-")
            rate, cpu = run(senders_program, subject, work, count, f"timed{index}-")
            figures |= {("rate", index): rate, ("cpu", index): cpu}
        return figures | {"memory": subject.megabytes()}


def measure():
    needed = ["cc"] if (FOLDER / "ready").exists() else ["cc", "npm"]
    if missing := [program for program in needed if not shutil.which(program)]:
        print(f"Skipped the comparison with Restate, which needs {' and '.join(missing)}.")
        return
    install()
    if not find_server():
        print("Skipped the comparison with Restate, whose package has no server for this machine.")
        return
    with tempfile.TemporaryDirectory() as folder:
        senders = Path(folder, "senders")
        subprocess.run(["cc", "-O2", "-o", senders, SUBJECTS / "senders.c"], check=True)
        names = ("tarry", "restate")
        rounds = [{name: one_round(senders, name) for name in names} for _ in range(ROUNDS)]

    def figure(title, key, unit, target=""):
        ours, theirs = (statistics.median(each[name][key] for each in rounds) for name in names)
        return Figure(title, ours, unit, theirs, "Restate", target)

    for index, work in enumerate(WORK):
        title = f"{work.kind} over HTTP, {work.senders} at once"
        yield figure(title, ("rate", index), "/s", work.target)
        yield figure(f"{title}: CPU for each", ("cpu", index), "µs")
    yield figure("Memory at the end", "memory", "MB")


if __name__ == "__main__":
    show(__doc__.splitlines()[0], measure())
