"""A real `tarry run`, timed from outside: HTTP, the WebSocket and the command line."""

import json
import os
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from urllib.parse import urlsplit

import trio
from trio_websocket import open_websocket_url

from benchmarks.report import Figure, show
from tests.processes import TARRY, HostProcess

SECONDS = 1.2
SENDERS = 64
WRITE = {"text": "x" * 200, "wake": False}
EMPTY_SERVER = """
import socket, sys, trio

if sys.argv[1] == "hypercorn":
    from hypercorn.config import Config
    from hypercorn.trio import serve
    from starlette.responses import Response
    from starlette.routing import Route, Router

    async def empty(request):
        await request.body()
        return Response(b"{}", 202)

    routes = [Route("/agents/{address}/messages", empty, methods=["POST"])]
    options = {"bind": f"fd://{sys.argv[2]}", "keep_alive_max_requests": 10**9, "errorlog": None}
    trio.run(serve, Router(routes), Config.from_mapping(options))
else:
    from tarry.http.capacity import Capacity
    from tarry.http.port import Port
    from tarry.http.responses import Response
    from tarry.http.server import HttpServer

    async def empty(request):
        await request.body()
        return Response(202, b"{}")

    trio.run(HttpServer(empty, Port(socket.socket(fileno=int(sys.argv[2]))), Capacity(1_000)).run)
"""


def posts_a_second(url, token, body, senders):
    """Each sender has a connection and an address, and waits for one answer before the next."""
    data, answered = json.dumps(body).encode(), 0
    with selectors.DefaultSelector() as selector, ExitStack() as stack:
        for n in range(senders):
            head = (
                f"POST /agents/oncall:{n}/messages HTTP/1.1\r\nHost: x\r\n"
                f"x-admin-token: {token}\r\nContent-Length: {len(data)}\r\n\r\n"
            )
            client = stack.enter_context(socket.create_connection((url.hostname, url.port)))
            selector.register(client, selectors.EVENT_READ, head.encode() + data)
            client.sendall(head.encode() + data)
        selector.select()  # The server is up.
        start = time.perf_counter()
        while (seconds := time.perf_counter() - start) < SECONDS:
            for key, _ in selector.select():
                answer = key.fileobj.recv(1 << 20)
                assert answer and (answer[:4] != b"HTTP" or answer[9:12] == b"202"), answer
                if answer.endswith(b"]" if isinstance(body, list) else b"}"):
                    answered += 1
                    key.fileobj.sendall(key.data)
    return answered / seconds


@contextmanager
def empty_server(kind):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-Pc", EMPTY_SERVER, kind, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield urlsplit("http://{}:{}".format(*listener.getsockname()))
            finally:
                process.kill()


async def socket_writes_a_second(host, total=8_000):
    url = f"{host.url.replace('http', 'ws')}/ws?names=none"
    params = {"agent": "oncall:socket", **WRITE}
    frame = json.dumps({"type": "request", "id": 1, "command": "message.send", "params": params})
    async with open_websocket_url(url, extra_headers=[("x-admin-token", host.token)]) as ws:

        async def send():
            for _ in range(total):
                await ws.send_message(frame)

        start = time.perf_counter()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            for _ in range(total):
                assert json.loads(await ws.get_message())["success"]
        return total / (time.perf_counter() - start)


def milliseconds(call, times=1):
    def once():
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1_000

    return statistics.median(once() for _ in range(times))


def command_ms(host, *command, times=1):
    env = {**os.environ, "TARRY_TOKEN": host.token}
    options = {"cwd": host.folder, "env": env, "stdout": subprocess.DEVNULL, "check": True}
    return milliseconds(lambda: subprocess.run(command, **options), times)


def measure_writes(host):
    url = urlsplit(host.url)
    for senders in (1, SENDERS):
        rate = posts_a_second(url, host.token, WRITE, senders)
        for kind, name in (("hypercorn", "stock hypercorn"), ("tarry", "Tarry's server")):
            with empty_server(kind) as empty:
                most = posts_a_second(empty, "", WRITE, senders)
            work = f"HTTP, single writes from {senders}"
            yield Figure(work, rate, "writes/s", most, f"empty route, {name}")
    for size in (100, 1_000):
        rate = size * posts_a_second(url, host.token, [WRITE] * size, 4)
        yield Figure(f"HTTP, lists of {size:,}", rate, "writes/s", target="22,000")
    yield Figure("WebSocket, one connection", trio.run(socket_writes_a_second, host), "writes/s")


def measure_commands(host):
    baseline = command_ms(host, sys.executable, "-c", "import trio", times=7)
    for command in ("status", "send oncall hello --wait"):
        took = command_ms(host, *TARRY, *command.split(), times=7)
        target = "< 2×" * (command == "status")
        yield Figure(f"tarry {command}", took, "ms", baseline, "import trio", target)


def measure_restart(host):
    stop, waits = threading.Event(), []

    def send():
        connection = host.connect()
        while not stop.is_set():
            waits.append(milliseconds(lambda: host.send("oncall", "x", connection=connection)))

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield Figure("tarry restart", command_ms(host, *TARRY, "restart", times=5), "ms")
    finally:
        stop.set()
        sender.join()
    yield Figure("Slowest answer in five restarts", max(waits), "ms", target="< 3,000")


def measure_records(host):
    ids, stored = map(str, count()), 0
    for size in (10_000, 100_000):
        for _ in range((size - stored) // 5_000):
            host.post("/agents/oncall/messages", [{**WRITE, "id": next(ids)} for _ in range(5_000)])
        stored = size
        page = milliseconds(lambda: host.get("/agents/oncall/history?newest=true"), times=5)
        yield Figure(f"HTTP, the last 1,000 entries of {size:,}", page, "ms")
        for command in ("history oncall", "receipt oncall 7", "audit", f"backup copy-{size}"):
            took = command_ms(host, *TARRY, *command.split())
            yield Figure(f"tarry {command.split()[0]}, {size:,} entries", took, "ms")


def measure():
    for parts in ((measure_writes, measure_commands, measure_restart), (measure_records,)):
        with tempfile.TemporaryDirectory() as folder, HostProcess(folder) as host:
            for part in parts:
                yield from part(host)


if __name__ == "__main__":
    show("HTTP, the WebSocket and the command line", measure())
