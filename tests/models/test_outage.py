"""Streaming conversations under `tarry run`, through an outage of their provider.

`TARRY_OUTAGE_CONVERSATIONS=5000 TARRY_OUTAGE_SECONDS=60` runs the long version.
"""

import json
import os
import socket
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress

import trio

from tests.processes import HostProcess, wait_until

CONVERSATIONS = int(os.environ.get("TARRY_OUTAGE_CONVERSATIONS", "200"))
OUTAGE_SECONDS = float(os.environ.get("TARRY_OUTAGE_SECONDS", "1"))
TOKENS = 20


def chunk(delta, finish_reason=None):
    event = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
    return f"data: {json.dumps(event)}\n\n".encode()


class Provider:
    """While it is down it answers 503, and cuts off the answers that it had begun."""

    def __init__(self):
        self.is_up = True
        self.streaming = self.cut_off = 0
        self.answered = Counter()  # Keyed by the messages of the request.

    async def serve(self, stream):
        with suppress(trio.BrokenResourceError, EOFError):
            messages = json.dumps(json.loads(await self._read_body(stream))["messages"])
            if not self.is_up:
                await stream.send_all(b"HTTP/1.1 503 Down\r\nconnection: close\r\n\r\n")
                return
            await stream.send_all(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
            )
            self.streaming += 1
            for _ in range(TOKENS):
                await stream.send_all(chunk({"content": "word "}))
                await trio.sleep(0.05)
                if not self.is_up:
                    self.cut_off += 1
                    return
            await stream.send_all(chunk({}, "stop") + b"data: [DONE]\n\n")
            self.answered[messages] += 1

    async def _read_body(self, stream):
        received = b""
        async for data in stream:
            received += data
            head, blank_line, body = received.partition(b"\r\n\r\n")
            if blank_line and len(body) == int(
                head.lower().split(b"content-length:")[1].split()[0]
            ):
                return body
        raise EOFError


@contextmanager
def serving(provider):
    """Yields the provider's URL. It is served from a thread, as the test itself blocks."""
    listening, done = socket.create_server(("127.0.0.1", 0), backlog=4096), threading.Event()

    async def serve():
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, provider.serve, [listener])
            await trio.to_thread.run_sync(done.wait)
            nursery.cancel_scope.cancel()

    url = f"http://127.0.0.1:{listening.getsockname()[1]}/v1"
    thread = threading.Thread(target=trio.run, args=[serve])
    thread.start()
    try:
        yield url
    finally:
        done.set()
        thread.join()


def send_to_all(host, message_id):
    with closing(host.connect()) as connection:
        for number in range(CONVERSATIONS):
            text = f"{message_id} for {number}"
            answer = host.send(f"a:{number}", text, id=message_id, connection=connection)
            assert answer.status == 202


def test_an_outage_refuses_no_write_and_repeats_no_answered_call(tmp_path):
    provider = Provider()
    with serving(provider) as url:
        config = f'[agents.a]\nmodel = "openai:fake"\nbase_url = "{url}"\napi_key = "k"\n'
        with HostProcess(tmp_path, config) as host:
            send_to_all(host, "before")
            wait_until(lambda: provider.streaming > len(provider.answered))
            provider.is_up, ends = False, time.monotonic() + OUTAGE_SECONDS
            send_to_all(host, "during")
            time.sleep(max(0, ends - time.monotonic()))
            provider.is_up = True
            send_to_all(host, "after")
            for message_id in ("after", "during", "before"):
                for number in range(CONVERSATIONS):
                    reply = wait_until(
                        lambda n=number, i=message_id: host.receipt(f"a:{n}", i).get("reply"), 200
                    )
                    assert reply.split() == ["word"] * TOKENS
            assert host.tarry("audit").returncode == 0
    assert provider.cut_off
    assert max(provider.answered.values()) == 1
