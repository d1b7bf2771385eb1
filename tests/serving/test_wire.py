"""The server alone, with an echoing route: bad input, the limits, and a seeded fuzz test.

TARRY_FUZZ_CASES makes the fuzz test longer.
"""

import json
import os
import random
import re
import socket
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing
from trio_websocket import ConnectionClosed, open_websocket

from tarry.http import capacity as capacities
from tarry.http import connection, link, request
from tarry.http.capacity import Capacity
from tarry.http.frames import open_websocket as accept_websocket
from tarry.http.port import Port
from tarry.http.responses import Response
from tarry.http.server import HttpServer
from tarry.messages import limits

GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: x\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
H2C = POST + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
HANDSHAKE = (
    b"GET / HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)


def post(body, length=None):
    return POST + b"Content-Length: %d\r\n\r\n%b" % (len(body) if length is None else length, body)


async def echo(request):
    if request.wants_websocket:
        async with accept_websocket(request) as websocket:
            while (message := await websocket.receive()) is not None:
                await websocket.send(b"%d" % len(message))
                websocket.let_go(len(message))
        return None
    if request.path == "/wait":
        await request.link.wait_for_hang_up()
    if request.path == "/large":
        return Response(200, bytes(16 << 20))
    return Response(200, b"" if request.path == "/unread" else await request.body())


@pytest.fixture(autouse=True)
def linger_briefly(request, monkeypatch):
    """trio-websocket leaves its socket open after a close, and the server would wait for it."""
    if "websocket" in request.node.name or "bodies" in request.node.name:
        monkeypatch.setattr(link, "_LINGER_SECONDS", 0.5)


class Served:
    def __init__(self, most_connections):
        self.capacity = Capacity(most_connections)
        self.port = Port(socket.create_server(("127.0.0.1", 0)))
        self.address = self.port.listener.getsockname()
        self.server = HttpServer(echo, self.port, self.capacity)
        self.clients = []

    async def connect(self, data=b""):
        client = socket.create_connection(self.address)
        self.clients.append(trio.SocketStream(trio.socket.from_stdlib_socket(client)))
        await self.clients[-1].send_all(data)
        return self.clients[-1]

    async def exchange(self, *pieces):
        """Send the pieces apart and hang up. Returns the status and the body of each answer."""
        async with await self.connect() as client:
            for piece in pieces:
                await client.send_all(piece)
                await settle()
            await client.send_eof()
            return answers(b"".join([data async for data in client]))


def answers(data):
    found = []
    while data:
        head, _, data = data.partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 ")
        length = re.search(rb"content-length: (\d+)", head)
        size = int(length[1]) if length else len(data) * (head[9:12] == b"101")
        assert len(data) >= size
        found.append((int(head[9:12]), data[:size]))
        data = data[size:]
    return found


async def settle():
    await trio.testing.wait_all_tasks_blocked()


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.001)


async def status(client):
    return int((await client.receive_some())[9:12])


@asynccontextmanager
async def serving(most_connections=100):
    """In the end, nothing may be counted as in flight."""
    served = Served(most_connections)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(served.server.run)
        yield served
        for client in served.clients:
            await client.aclose()
        await until(lambda: not served.capacity.connections)
        nursery.cancel_scope.cancel()
    served.port.close()
    capacity = served.capacity
    assert not (capacity.bytes or capacity.silent or capacity.idle or capacity.slow)


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        (POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n", 400),
        (POST + b"Content-Length: " + b"0" * 5_000 + b"99999999999\r\n\r\n", 413),
        (POST + b"Content-Length : 1\r\n\r\na", 400),
        (POST + b"Host: y\r\n\r\n", 400),
        (post(b"", limits.REQUEST_BYTES + 1), 413),
        (CHUNKED + b"zz\r\nab\r\n0\r\n\r\n", 400),
        (CHUNKED + b"1\r\nab\r\n0\r\n\r\n", 400),
        (CHUNKED + b"2\nab\n0\n\n", 400),
        (POST + b"A: " + b"a" * 70_000 + b"\r\n\r\n", 431),
        (POST + b"".join(b"A%d: a\r\n" % n for n in range(200)) + b"\r\n", 431),
        (b"GET / HTTP/1.1\r\n\r\n", 400),
        (b"GET /\xff HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505),
        (b"\x16\x03\x01\x02\x00", 400),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
async def test_a_bad_request_is_refused_and_nothing_after_it_is_read(data, code):
    async with serving() as served:
        first, (refusal, body) = await served.exchange(GET + data + GET)
    assert (first[0], refusal) == (200, code) and json.loads(body).keys() == {"error", "code"}


GOOD = [
    (GET, b""),
    (b"GET / HTTP/1.1\nHost: x\n\n", b""),
    (post(b"a\r\n\r\nb") + b"\r\n", b"a\r\n\r\nb"),
    (post(GET), GET),
    (post(b"skipped").replace(b"/", b"/unread", 1), b""),
    (CHUNKED + b"2;x=y\r\nab\r\n4\r\n\r\n\r\n\r\n0\r\n\r\n", b"ab\r\n\r\n"),
    (CHUNKED + b"1\r\na\r\n0\r\nTrailer: x\r\n\r\n", b"a"),
    (H2C + b"Content-Length: 2\r\n\r\nab", b"ab"),
    (H2C + b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n", b"ab"),
]


def cut(data, dice):
    ends = sorted(dice.randrange(len(data) + 1) for _ in range(dice.choice((0, 1, 4, 12))))
    return [data[start:end] for start, end in zip([0, *ends], [*ends, len(data)], strict=True)]


async def test_pipelined_requests_are_answered_in_order_however_their_bytes_are_cut():
    data, expected = b"".join(each for each, _ in GOOD), [(200, body) for _, body in GOOD]
    async with serving() as served:
        assert await served.exchange(data) == expected
        assert await served.exchange(*(bytes([byte]) for byte in data)) == expected


async def test_fuzzed_requests_get_sound_answers_and_leak_nothing(caplog):
    frames = b"\x81\x82\0\0\0\0ab\x01\x81\0\0\0\0a\x89\x80\0\0\0\0\x80\x81\0\0\0\0b\x88\x80\0\0\0\0"
    scraps = [b"\r\n", b"\n", b"\0", b"\xff", b" ", b":", b"0", b"f" * 17, b"Content-Length: 3\r\n"]
    async with serving() as served:
        for seed in range(int(os.environ.get("TARRY_FUZZ_CASES", "300"))):
            dice = random.Random(seed)
            chosen = dice.choices(GOOD, k=dice.randint(1, 3))
            sound = b"".join(each for each, _ in chosen)
            broken = bytearray(dice.choice([*(each for each, _ in GOOD), HANDSHAKE + frames]))
            for _ in range(dice.randint(1, 4)):
                at = dice.randrange(len(broken) + 1)
                broken[at : at + dice.randint(0, 3)] = dice.choice([*scraps, dice.randbytes(1)])
            got = await served.exchange(*cut(sound + broken, dice))
            assert got[: len(chosen)] == [(200, body) for _, body in chosen], seed
            assert {code for code, _ in got} <= {101, 200, 400, 413, 501, 505}, seed
    assert not caplog.records


async def test_a_client_that_expects_100_hears_it_only_if_its_body_is_wanted():
    head = POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    async with serving() as served:
        assert await served.exchange(head % 2, b"ab") == [(100, b""), (200, b"ab")]
        assert [code for code, _ in await served.exchange(head % (1 << 30))] == [413]


async def test_a_head_or_a_body_that_stalls_gets_408(monkeypatch):
    monkeypatch.setattr(connection, "HEAD_SECONDS", 0.01)
    monkeypatch.setattr(request, "SILENCE_SECONDS", 0.01)
    async with serving() as served:
        for data in (POST, post(b"a", 2), CHUNKED + b"1\r\na"):
            assert await status(await served.connect(data)) == 408


async def test_a_client_that_reads_no_answer_is_dropped(monkeypatch):
    monkeypatch.setattr(link, "SILENCE_SECONDS", 0.05)
    async with serving() as served:
        assert await status(await served.connect(GET.replace(b"/", b"/large", 1))) == 200
        await until(lambda: not served.capacity.connections)


async def test_silent_connections_give_way_before_a_kept_alive_one():
    async with serving(most_connections=80) as served:
        kept = await served.connect(GET)
        assert await status(kept) == 200
        silent = [await served.connect() for _ in range(120)]
        assert await served.exchange(GET) == [(200, b"")]
        await kept.send_all(GET)
        assert await status(kept) == 200
        assert await silent[0].receive_some() == b""


async def test_a_newcomer_gets_503_while_every_connection_awaits_an_answer():
    async with serving(most_connections=2) as served:
        waiting = [await served.connect(GET.replace(b"/", b"/wait", 1)) for _ in range(2)]
        await until(lambda: served.capacity.connections == 2 and not served.capacity.silent)
        ((code, body),) = await served.exchange(GET)
        assert (code, json.loads(body)["code"]) == (503, "overloaded")
        await waiting[0].aclose()
        await until(lambda: served.capacity.connections == 1)
        assert await served.exchange(GET) == [(200, b"")]


async def test_bodies_share_a_limit_that_small_ones_pass_and_slow_ones_give_up(monkeypatch):
    size = 1 << 20
    monkeypatch.setattr(capacities, "LARGE_BYTES_IN_FLIGHT", size * 3 // 2)
    async with serving() as served:
        slow = await served.connect(post(bytes(size - 1), size))
        await until(lambda: served.capacity.bytes >= size)
        assert [code for code, _ in await served.exchange(post(bytes(size)))] == [503]
        assert await served.exchange(post(b"small")) == [(200, b"small")]
        async with open_websocket(*served.address, "/", use_ssl=False) as websocket:
            await websocket.send_message("small")
            await websocket.send_message(bytes(size))
            assert await websocket.get_message() == "5"
            with pytest.raises(ConnectionClosed) as closed:
                await websocket.get_message()
        assert closed.value.reason.code == 1013
        monkeypatch.setattr(capacities, "_SLOW_SECONDS", 0.0)
        assert await status(await served.connect(post(bytes(size)))) == 200
        assert await status(slow) == 503


async def test_a_websocket_answers_pings_and_closes_on_a_message_that_is_too_big(monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BYTES", 1_000)
    async with serving() as served, open_websocket(*served.address, "/", use_ssl=False) as client:
        await client.ping()
        await client.send_message("x" * 1_001)
        with pytest.raises(ConnectionClosed) as closed:
            await client.get_message()
    assert closed.value.reason.code == 1009


async def test_a_stop_with_no_time_left_keeps_every_idle_connection_and_reads_no_byte():
    async with serving() as served:
        clients = [await served.connect(GET) for _ in range(50)]
        for client in clients:
            assert await status(client) == 200
        for client in clients:
            os.write(client.socket.fileno(), GET)
        served.server.stop(grace_seconds=0)
        await until(lambda: not served.capacity.connections)
        assert [each.recv(100) for each in served.port.connections] == [GET] * 50
