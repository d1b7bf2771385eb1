"""Seeded tests of the stream readers. `TARRY_FUZZ_STREAMS=20000` makes the fuzzing a long run."""

import copy
import gzip
import itertools
import json
import os
import random

import httpx2
import pytest
import trio

from tarry.testing import MemoryStore
from tests.models import fakes
from tests.models.fakes import Call, Refuse, Say, Think
from tests.models.fakes.base import Stream

STREAMS = int(os.environ.get("TARRY_FUZZ_STREAMS", "150"))  # For each server.
SERVERS = [
    fakes.Claude,
    fakes.OpenAIPlatform,
    fakes.Gemini,
    fakes.Mistral,
    fakes.OpenRouter,
    fakes.Vllm,
]
# Besides characters of several bytes, this has those that Python takes for line ends, and SSE not.
TEXT = "é漢😀 \u2028\x85\x0c data: <think>\r\n\nend"
PARTS = [Think(TEXT), TEXT, Call("echo", {"text": TEXT}, "one"), Call("echo", {"text": ""}, "two")]
ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 10**6, 2**63, 10**400, float("inf"), float("nan")),
    *("", " ", "\0", "\ud800", "<think>", "x" * 3_000, "error", "length", "refusal", "thinking"),
    *([], [None], [[]], [{}], ["text"], {}, {"type": None}, {"type": "text"}, {"error": {}}),
]
ODD_HEADERS = [
    {"Content-Type": "application/json"},
    {"Content-Type": "text/event-stream; charset=utf-16"},
    {"Content-Type": "text/html; charset=nonsense"},
    {"Content-Type": "text/html; charset=hex"},
    {"Content-Encoding": "gzip"},
    {"Retry-After": "nan"},
    {"Retry-After": "1e999"},
    {"Retry-After": "Fri, 31 Dec 99999 23:59:59 GMT"},
]


async def echo(text: str) -> str:
    await trio.sleep(len(text))  # The results of two calls come in a fixed order.
    return f"You said: {text}"


class Pieces(httpx2.AsyncByteStream):
    """A body that arrives in the given pieces."""

    def __init__(self, pieces):
        self.pieces = iter(pieces)

    def __aiter__(self):
        return self

    async def __anext__(self):
        await trio.lowlevel.checkpoint()
        if (piece := next(self.pieces, None)) is None:
            raise StopAsyncIteration
        return piece


def response_of(pieces, status=200, headers=None):
    headers = {"Content-Type": "text/event-stream"} | (headers or {})
    return httpx2.Response(status, headers=headers, stream=Pieces(pieces))


def events_of(fake, request, say):
    body, end = fake.api_at(request.http.url).events(request, say, fake.tokens(request))
    return body + end


def split(data, cuts):
    return [data[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), len(data)])]


async def outcome(fleet, server, cut, line_end=b"\n"):
    """What is stored of a turn on a new server, and the request that follows its first answer."""

    def answer(request):
        frames = []
        for event in events_of(fake, request, Say(PARTS)):
            is_json = isinstance(event, dict)  # Unlike the fakes, real servers send raw UTF-8.
            frames.append(
                Stream.encode(json.dumps(event, ensure_ascii=False) if is_json else event)
            )
        return response_of(cut(b"".join(frames).replace(b"\n", line_end)))

    fleet.fakes.clear()
    fleet.store = MemoryStore(start_time=1_800_000_000 - trio.current_time())  # The same date.
    fake = fleet.add(server)
    fake.will(answer)
    async with fleet.host(fake, tools=[echo]) as host:
        with trio.fail_after(60):
            await host.ask("a", "Hello", id="hello")
        history = await host.history("a")
    assert fake.invalid == [] and len(fake.requests) == 2
    return [entry.message for entry in history], fake.requests[-1].raw


@pytest.mark.parametrize("server", SERVERS)
async def test_however_a_stream_is_split_the_result_is_the_same(fleet, autojump_clock, server):
    pick = random.Random(15)
    whole = await outcome(fleet, server, lambda data: [data])
    answer = whole[0][1]
    assert answer.text == TEXT
    assert [call.arguments for call in answer.calls] == [{"text": TEXT}, {"text": ""}]
    assert await outcome(fleet, server, lambda data: split(data, range(1, len(data)))) == whole
    for line_end in (b"\n", b"\r\n", b"\r") * 4:

        def cut(data):
            return split(data, pick.choices(range(len(data)), k=pick.choice([1, 20, 500])))

        assert await outcome(fleet, server, cut, line_end) == whole


def places(value):
    """Yields each container inside a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


class Fuzzer:
    """Spoils what a fake would have sent."""

    def __init__(self, fake, seed):
        self.fake, self.pick = fake, random.Random(seed)

    def answer(self, request):
        pick = self.pick
        if pick.random() < 0.15:
            status = pick.choice([200, 204, 302, 400, 401, 413, 422, 429, 500, 501])
            body = [self.fake.api_at(request.http.url).error_body(Refuse(status))]
            data = b"".join(json.dumps(it).encode() for it in self.mutate_values(body))
        else:
            say = Say(pick.choice([PARTS, PARTS[:2]]), cut_off=pick.random() < 0.1)
            events = events_of(self.fake, request, say)
            if pick.random() < 0.1:
                events.insert(
                    pick.randrange(len(events)), self.fake.api_at(request.http.url).overloaded
                )
            events = self.mutate_values(events)
            status, data = 200, b"".join(Stream.encode(self.as_sent(it)) for it in events)
        if pick.random() < 0.25:
            data = self.mutate_bytes(data)
        return response_of([data], status, pick.choice(ODD_HEADERS) if pick.random() < 0.1 else {})

    @staticmethod
    def as_sent(event):
        return event if event == "[DONE]" or isinstance(event, bytes) else json.dumps(event)

    def mutate_values(self, events):
        events, pick = copy.deepcopy(events), self.pick
        for _ in range(pick.choice([1, 1, 2, 5])):
            if not (found := list(places(events))):
                break
            container, key = pick.choice(found)
            other, other_key = pick.choice(found)
            match pick.choices(["odd", "remove", "copy", "repeat"], [6, 2, 1, 1])[0]:
                case "odd":
                    container[key] = copy.deepcopy(pick.choice(ODD_VALUES))
                case "remove":
                    del container[key]
                case "copy" if not isinstance(other[other_key], bytes):
                    container[key] = copy.deepcopy(other[other_key])
                case _:
                    events.insert(pick.randrange(len(events)), copy.deepcopy(pick.choice(events)))
        return events

    def mutate_bytes(self, data):
        pick = self.pick
        at = pick.randint(0, len(data))
        return pick.choice(
            [
                data[:at],
                data[at:],
                data[:at] + pick.randbytes(pick.randint(1, 9)) + data[at + 1 :],
                data[:at] + b"\n\n" + data[at:],
                data[:at] + b"\n\nretry: " + b"9" * 5_000 + b"\n\n" + data[at:],
                b"data: " + b"[" * 5_000 + b"\n\n",
                data.replace(b'{\\"text\\":', b'{\\"text\\":' + b"[" * 2_000),
                pick.randbytes(300),
                gzip.compress(data, mtime=0)[:at],
            ]
        )


@pytest.mark.timeout(3_600)
@pytest.mark.parametrize("server", SERVERS)
async def test_any_bytes_from_a_server_end_in_a_reply_and_crash_nothing(
    fleet, autojump_clock, caplog, server
):
    fake = fleet.add(server)
    for first in range(0, STREAMS, 50):
        fleet.store = MemoryStore()
        async with fleet.host(fake, tools=[echo]) as host:
            for seed in range(first, min(first + 50, STREAMS)):
                fake.requests.clear()
                fake.will(Fuzzer(fake, seed).answer)
                # The first turn gets the bad bytes, and the second has their traces in its history.
                with trio.move_on_after(2 * 3_600) as waiting:
                    await host.ask(f"a:{seed}", "Hello")
                    reply = await host.ask(f"a:{seed}", "Still there?")
                assert not waiting.cancelled_caught, f"seed {seed}: {host.status().alerts}"
                assert reply.text == "Done.", f"seed {seed}"
                crashes = [record for record in caplog.records if record.exc_info]
                assert not crashes, f"seed {seed}: {caplog.text}"
                caplog.clear()


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("content_type", ["text/event-stream", "application/json"])
async def test_a_body_without_end_is_given_up_after_a_bounded_read(
    fleet, autojump_clock, status, content_type
):
    fake, megabytes = fleet.add(fakes.Vllm), iter([b"x" * (1 << 20)] * 200)
    fake.will(response_of(megabytes, status, {"Content-Type": content_type}))
    async with fleet.host(fake) as host:
        assert (await host.ask("a", "Hello")).text == "Done."
    assert len(list(megabytes)) > 100
