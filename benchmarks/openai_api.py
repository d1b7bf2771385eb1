"""The OpenAI route beside Tarry's own: turns a second through a real `tarry run`."""

import json
import selectors
import socket
import statistics
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from urllib.parse import urlsplit

from benchmarks.report import Figure, show
from tests.processes import HostProcess

SECONDS = 1.0
ROUNDS = 7
TEXT = "x" * 200
_numbers = count()


def own(user):
    return f"/agents/oncall:{user or next(_numbers)}/messages?wait=true", {"text": TEXT}


def openai(user):
    messages = [{"role": "user", "content": TEXT}]
    return "/v1/chat/completions", {"model": "oncall", "messages": messages, "user": user}


def turns_a_second(host, route, senders, *, is_fresh):
    """Each sender has a connection, and waits for one answer before it sends the next."""

    def send(client, user):
        path, body = route(user)
        data = json.dumps(body)
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nx-admin-token: {host.token}\r\n"
        client.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n{data}".encode())

    url, answered = urlsplit(host.url), 0
    with selectors.DefaultSelector() as selector, ExitStack() as stack:
        start = time.perf_counter()
        for _ in range(senders):
            client = stack.enter_context(socket.create_connection((url.hostname, url.port)))
            user = None if is_fresh else f"user-{next(_numbers)}"
            selector.register(client, selectors.EVENT_READ, user)
            send(client, user)
        while selector.get_map():
            for key, _ in selector.select():
                answer = key.fileobj.recv(1 << 20)
                assert answer[9:12] == b"200", answer
                answered += 1
                if time.perf_counter() - start < SECONDS:
                    send(key.fileobj, key.data)
                else:
                    selector.unregister(key.fileobj)
        return answered / (time.perf_counter() - start)


def measure():
    with tempfile.TemporaryDirectory() as folder, HostProcess(folder) as host:
        for is_fresh, kind in ((False, "with user"), (True, "a fresh address each")):
            for senders in (1, 64):
                rounds = [
                    [turns_a_second(host, it, senders, is_fresh=is_fresh) for it in (openai, own)]
                    for _ in range(ROUNDS)
                ]
                rate, baseline = map(statistics.median, zip(*rounds, strict=True))
                work = f"Chat completions from {senders}, {kind}"
                yield Figure(work, rate, "turns/s", baseline, "Tarry's own route", "> 0.8×")


if __name__ == "__main__":
    show("The OpenAI API", measure())
