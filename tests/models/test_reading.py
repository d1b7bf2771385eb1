"""How responses are read: HTTP's framing however it is split or spoiled, and the pauses."""

import gzip
import random
from collections import deque

import pytest
import trio

from tarry.actors.ports import Attempt, ModelError
from tarry.models.client import sockets
from tarry.models.events import parse_event
from tests.models.fakes.sockets import chunk
from tests.models.test_client import ANSWER, CHUNKED, END, HEAD, client, failure, token
from tests.models.test_streams import split

URL = "http://provider.test/v1"
BODY = token("Hel") + token("lo") + END
GZIP = HEAD + b"Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n"
RESPONSES = {
    "chunks": ANSWER,
    "a length": HEAD + b"Content-Length: %d\r\n\r\n" % len(BODY) + BODY,
    "no length": HEAD + b"\r\n" + BODY,
    "bare line feeds": HEAD.replace(b"\r", b"") + b"\n" + BODY,
    "an early status": b"HTTP/1.1 103 Early Hints\r\nLink: </>\r\n\r\n" + ANSWER,
    "trailers": CHUNKED + chunk(BODY) + b"0\r\nContent-Type: none\r\n\r\n",
    "bytes after the end": ANSWER + b"HTTP/1.1 408 Timeout\r\n\r\n",
    "two gzip members": GZIP
    + chunk(gzip.compress(BODY[:70]) + gzip.compress(BODY[70:]))
    + chunk(b""),
    "lines of data": HEAD
    + b'\r\n: hi\nid: 1\ndata:{"choices":\ndata\ndata: []}\n\ndata:\n\n'
    + BODY,
}


class TimedSocket:
    """Each piece arrives so many seconds after the request. A read takes all that has arrived."""

    def __init__(self, pieces):
        self.pieces, self.reads = deque(pieces), 0

    def is_quiet(self):
        return False

    async def send(self, data):
        self.began = trio.current_time()

    async def receive(self, pause_seconds=0.0):
        await trio.sleep(pause_seconds)
        self.reads += 1
        if not self.pieces:
            return b""
        if self.pieces[0][0] is None:  # This piece comes by itself, at once.
            return self.pieces.popleft()[1]
        await trio.sleep_until(self.began + self.pieces[0][0])
        data = b""
        while self.pieces and self.began + self.pieces[0][0] <= trio.current_time():
            data += self.pieces.popleft()[1]
        return data

    async def aclose(self):
        pass


@pytest.fixture
def waiting(monkeypatch):
    """The sockets that the next connections get."""
    waiting = deque()

    async def connect(host, port, tls):
        return waiting.popleft()

    monkeypatch.setattr(sockets, "connect", connect)
    monkeypatch.setenv("no_proxy", "*")
    return waiting


def at_once(pieces):
    return TimedSocket([(None, piece) for piece in pieces if piece])


def steady(tokens, gap=0.02, start=0.0):
    """An answer whose first token comes after `start` seconds of reasoning."""
    thought = chunk(b'data: {"choices": [{"delta": {"reasoning": "hm"}}]}\n\n')
    pieces = [(0, CHUNKED), *[(gap * n, thought) for n in range(round(start / gap))]]
    pieces += [(start + gap * n, chunk(token("a"))) for n in range(tokens)]
    return TimedSocket([*pieces, (start + gap * tokens, chunk(END) + chunk(b""))])


async def watch(ask, waiting, socket):
    """The time after the request at which each token was shown, and then that of the answer."""
    times = []
    waiting.append(socket)
    await ask(Attempt(on_text=lambda text: times.append(trio.current_time() - socket.began)))
    return [*times, trio.current_time() - socket.began]


@pytest.mark.parametrize("name", RESPONSES)
async def test_however_a_response_is_split_its_answer_is_the_same(waiting, name):
    data = RESPONSES[name]
    async with client(URL) as ask:
        for cuts in [range(len(data)), *([at] for at in range(len(data)))]:
            waiting.append(at_once(split(data, cuts)))
            assert await ask() == "Hello", cuts


async def test_a_spoiled_response_gives_an_answer_or_a_model_error(waiting):
    pick, outcomes = random.Random(16), set()
    async with client(URL) as ask:
        for _ in range(3_000):
            data = pick.choice(list(RESPONSES.values()))
            at, other = pick.randrange(len(data)), pick.choice(list(RESPONSES.values()))
            odd = [b"", pick.randbytes(3), b"\r\n", b"f" * 20, other[pick.randrange(len(other)) :]]
            data = data[:at] + pick.choice(odd) + data[at + pick.choice([0, 1, 9, 999]) :]
            waiting.append(at_once(split(data, pick.choices(range(len(data) + 1), k=3))))
            try:
                outcomes.add(type(await ask()))
            except ModelError:
                outcomes.add(ModelError)
    assert outcomes == {str, ModelError}


@pytest.mark.parametrize("start", [HEAD, CHUNKED + b"0\r\n"])
async def test_headers_without_end_are_given_up(waiting, start):
    waiting.append(socket := at_once([start + b"X-Long: ", *[b"x" * 60_000] * 100]))
    assert "too large" in (await failure(URL))[0] and socket.reads < 10


async def test_a_small_body_cannot_inflate_past_the_limit(waiting):
    waiting.append(at_once([GZIP, chunk(gzip.compress(b"x" * (1 << 20)) * 2_000)]))
    assert "larger than" in (await failure(URL))[0]


def test_events_that_the_fast_parser_would_spoil_are_read_exactly():
    assert parse_event(b"[123456789012345678901, -9223372036854775809]") == [
        123456789012345678901,
        -9223372036854775809,
    ]
    assert parse_event(b'["\\ud83d", "\xff", Infinity]') == ["\ud83d", "\ufffd", float("inf")]


@pytest.mark.parametrize(
    ("headers", "words", "seconds", "is_rate_limit"),
    [
        (b"Retry-After: 2\r\nRetry-After-Ms: 1500\r\n", b"Slow down", 1.5, True),
        (b"Retry-After: 2\r\nRetry-After-Ms: nan\r\n", b"Slow down", 2, True),
        (b"", b"insufficient_quota", None, False),
    ],
)
async def test_a_429_says_how_long_to_wait(waiting, headers, words, seconds, is_rate_limit):
    waiting.append(at_once([b"HTTP/1.1 429 No\r\n%b\r\n%b" % (headers, words)]))
    async with client(URL) as ask:
        with pytest.raises(ModelError) as caught:
            await ask()
    error = caught.value
    assert (error.retry_after_seconds, error.is_rate_limit) == (seconds, is_rate_limit)


async def test_a_rate_limit_in_a_stream_is_marked(waiting):
    event = b'data: {"error": {"type": "rate_limit_error", "message": "Wait."}}\n\n'
    waiting.append(at_once([CHUNKED, chunk(event)]))
    async with client(URL) as ask:
        with pytest.raises(ModelError) as caught:
            await ask()
    assert caught.value.is_rate_limit


async def test_a_lone_stream_is_read_at_once_beside_many_silent_ones(
    waiting, nursery, autojump_clock
):
    async with client(URL) as ask:
        for _ in range(30):
            nursery.start_soon(watch, ask, waiting, steady(3, gap=20))
        await trio.sleep(22)
        assert await watch(ask, waiting, steady(100)) == pytest.approx([n / 50 for n in range(101)])


async def test_a_busy_host_reads_many_tokens_at_a_time_but_not_the_first(waiting, autojump_clock):
    crowd = [steady(200) for _ in range(100)]
    async with client(URL, stream_idle_seconds=0.1) as ask:
        async with trio.open_nursery() as nursery:
            for socket in crowd:
                nursery.start_soon(watch, ask, waiting, socket)
            await trio.sleep(1)
            times = await watch(ask, waiting, steady(50, start=1.0))
            delays = [time - 1.0 - n / 50 for n, time in enumerate(times)]
            assert delays[0] == pytest.approx(0) and 0.1 < max(delays) <= 0.25
            quick = await watch(ask, waiting, steady(4))
            assert quick == pytest.approx([0, 0.02, 0.04, 0.06, 0.08])
        assert max(socket.reads for socket in crowd) < 30
        assert await watch(ask, waiting, steady(50)) == pytest.approx([n / 50 for n in range(51)])
