"""The models' HTTP client, against small servers on real sockets of this machine."""

import base64
import gzip
import json
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
import trio

from benchmarks.certificate import write_certificate
from tarry import AgentConfig
from tarry.actors.ports import Attempt, ModelError
from tarry.actors.runtime.jobs import start_inline
from tarry.messages.profiles import Profile
from tarry.models.chat.stream import ChatAssembler
from tarry.models.http import Connection
from tests.models.fakes.sockets import chunk

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"


def token(text, reason=None):
    event = {"choices": [{"delta": {"content": text}, "finish_reason": reason}]}
    return b"data: %b\n\n" % json.dumps(event).encode()


END = token("", "stop") + b"data: [DONE]\n\n"
ANSWER = CHUNKED + chunk(token("Hello")) + chunk(END) + chunk(b"")


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in (
        "http_proxy",
        "https_proxy",
        "all_proxy",
        "no_proxy",
        "ssl_cert_file",
        "ssl_cert_dir",
    ):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, whose certificate the client trusts."""
    paths = write_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(paths[0]))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*paths)
    return context


@pytest.fixture(params=["http", "https"])
def any_tls(request, tls):
    return tls if request.param == "https" else None


class Server:
    """Answers each request with `answer`, which is bytes or a function of the stream.

    It is a proxy too, which leads every tunnel to the server `behind`.
    """

    def __init__(self, answer=ANSWER, tls=None, behind=None):
        self.answer, self.tls, self.behind = answer, tls, behind
        self.heads, self.bodies, self.streams = [], [], []
        self.hung_up = trio.Event()

    async def start(self, nursery, host="127.0.0.1"):
        serve = partial(trio.serve_tcp, self.serve, 0, host=host)
        self.port = (await nursery.start(serve))[0].socket.getsockname()[1]
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.url = f"{'https' if self.tls else 'http'}://{self.address}/v1?a=b"
        return self

    async def serve(self, stream):
        self.streams.append(stream)
        if self.tls:
            stream = trio.SSLStream(stream, self.tls, server_side=True, https_compatible=True)
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while data := await stream.receive_some():
                if not data.startswith((b"POST", b"CONNECT")):
                    await stream.send_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                    break
                head, _, body = data.partition(b"\r\n\r\n")
                self.heads.append(head.decode())
                if head.startswith(b"CONNECT"):
                    await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
                    await self.behind.serve(stream)
                    break
                length = int(head.lower().partition(b"content-length:")[2].split()[0])
                while len(body) < length:
                    body += await stream.receive_some()
                self.bodies.append(body)
                if callable(self.answer):
                    await self.answer(stream)
                else:
                    await stream.send_all(self.answer)
        self.hung_up.set()


@asynccontextmanager
async def client(url, headers=None, **keys):
    connection = Connection(AgentConfig(model="offline", **keys), start_inline)

    async def ask(attempt=None, body=b"{}"):
        attempt = attempt or Attempt()
        assembler = ChatAssembler("fake", Profile(), attempt)
        return (await connection.ask(url, headers or {}, body, assembler, attempt)).text

    try:
        yield ask
    finally:
        await connection.aclose()


async def failure(url, headers=None, **keys):
    """The words of a call's error, and what the call's attempt says of its cost."""
    attempt = Attempt()
    async with client(url, headers, **keys) as ask:
        with pytest.raises(ModelError) as caught:
            await ask(attempt)
    return str(caught.value), (attempt.billed, attempt.broke_off)


def basic(credentials):
    return f"Basic {base64.b64encode(credentials).decode()}"


async def test_calls_share_a_connection_and_large_bodies_pass_both_ways(nursery, any_tls):
    text, body = "x" * 300_000, bytes(range(256)) * 8_000
    answer = CHUNKED + chunk(token(text) + END) + chunk(b"")
    server = await Server(answer, any_tls).start(nursery)
    async with client(server.url) as ask:
        assert [await ask(body=body), await ask()] == [text, text]
    assert server.bodies == [body, b"{}"] and len(server.streams) == 1
    assert server.heads[0].startswith(f"POST /v1?a=b HTTP/1.1\r\nhost: {server.address}\r\n")
    await server.hung_up.wait()


async def test_a_connection_closed_while_idle_costs_no_call(nursery, any_tls):
    server = await Server(tls=any_tls).start(nursery)
    async with client(server.url) as ask:
        await ask()
        await server.streams[0].aclose()
        assert await ask() == "Hello"
    assert len(server.bodies) == len(server.streams) == 2


async def test_a_request_that_the_server_took_is_not_sent_again(nursery, any_tls):
    server, attempt = await Server(tls=any_tls).start(nursery), Attempt()
    async with client(server.url) as ask:
        await ask()
        server.answer = lambda stream: stream.aclose()
        with pytest.raises(ModelError, match="without an answer"):
            await ask(attempt)
    assert len(server.bodies) == 2 and attempt.billed and not attempt.broke_off


async def test_an_answer_that_is_cut_short_broke_off(nursery, any_tls):
    async def answer(stream):
        await stream.send_all(CHUNKED + chunk(token("Hel")))
        await stream.aclose()

    server = await Server(answer, any_tls).start(nursery)
    words, cost = await failure(server.url)
    assert "before the answer's end" in words and cost == (True, True)


async def test_a_body_may_end_with_its_connection(nursery, any_tls):
    async def answer(stream):
        await stream.send_all(HEAD + b"\r\n" + token("Hello", "stop"))
        await stream.aclose()

    async with client((await Server(answer, any_tls).start(nursery)).url) as ask:
        assert [await ask(), await ask()] == ["Hello", "Hello"]


@pytest.mark.parametrize("is_proxied", [False, True])
async def test_a_cancel_closes_the_connection(nursery, any_tls, is_proxied, monkeypatch):
    server = await Server(CHUNKED + chunk(token("Hel")) * 3, any_tls).start(nursery)
    if is_proxied:
        proxy = await Server(server.answer, behind=server).start(nursery)
        monkeypatch.setenv("ALL_PROXY", proxy.address)
    async with client(server.url) as ask:
        with trio.CancelScope() as scope:
            await ask(Attempt(on_text=lambda text: scope.cancel()))
        assert scope.cancelled_caught
        await (proxy if is_proxied else server).hung_up.wait()


async def test_a_refused_connection_is_not_billed():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        words, cost = await failure(f"http://127.0.0.1:{bound.getsockname()[1]}")
    assert "could not connect" in words and "refused" in words and cost == (False, False)


async def test_https_on_a_plain_port_says_that_tls_failed(nursery, tls):
    server = await Server().start(nursery)
    words, cost = await failure(f"https://{server.address}")
    assert "TLS failed" in words and "http://" in words and cost == (False, False)


async def test_a_certificate_must_be_trusted_and_name_the_host(nursery, tls, monkeypatch):
    server = await Server(tls=tls).start(nursery)
    words, _ = await failure(f"https://localhost:{server.port}")
    assert "TLS failed" in words and "mismatch" in words
    monkeypatch.delenv("SSL_CERT_FILE")
    words, cost = await failure(server.url)
    assert "CERTIFICATE_VERIFY_FAILED" in words and cost == (False, False)
    monkeypatch.setenv("SSL_CERT_FILE", "/no/such/file")
    assert "no HTTP client could be made" in (await failure(server.url))[0]
    assert server.heads == []


async def test_a_folder_of_certificates_is_trusted(nursery, tls, tmp_path, monkeypatch):
    (tmp_path / "key.pem").unlink()  # The folder is to hold only certificates.
    subprocess.run(["openssl", "rehash", tmp_path], check=True, capture_output=True)
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    async with client((await Server(tls=tls).start(nursery)).url) as ask:
        assert await ask() == "Hello"


async def test_ipv6(nursery, any_tls):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    server = await Server(tls=any_tls).start(nursery, "::1")
    async with client(server.url) as ask:
        assert await ask() == "Hello"
    assert f"host: [::1]:{server.port}" in server.heads[0]


async def test_credentials_in_the_url_are_sent_as_a_header(nursery):
    server = await Server().start(nursery)
    async with client(f"http://me:p%40ss@{server.address}/", {"authorization": "Bearer k"}) as ask:
        await ask()
    assert basic(b"me:p@ss") in server.heads[0] and "Bearer" not in server.heads[0]


async def test_a_header_cannot_hold_a_line_break(nursery):
    server = await Server().start(nursery)
    words, cost = await failure(server.url, {"x-team": "a\r\nsecret: b"})
    assert "x-team" in words and "secret" not in words and cost == (False, False)


@pytest.mark.parametrize("is_for_all", [False, True])
async def test_a_proxy_is_used_with_its_credentials(nursery, any_tls, is_for_all, monkeypatch):
    zipped = chunk(gzip.compress(token("Hello") + END)) + chunk(b"")
    answer = CHUNKED.replace(b"\r\n", b"\r\nContent-Encoding: gzip\r\n", 1) + zipped
    server = await Server(answer, any_tls).start(nursery)
    proxy = await Server(answer, behind=server).start(nursery)
    variable = "ALL_PROXY" if is_for_all else "HTTPS_PROXY" if any_tls else "HTTP_PROXY"
    monkeypatch.setenv(variable, f"http://me:pass@{proxy.address}")
    async with client(server.url) as ask:
        assert [await ask(), await ask()] == ["Hello", "Hello"]
    assert proxy.heads[0].startswith("CONNECT" if any_tls else f"POST {server.url}")
    assert basic(b"me:pass") in proxy.heads[0] and len(proxy.streams) == 1
    assert not any(basic(b"me:pass") in head for head in server.heads)


@pytest.mark.parametrize("exempt", ["*", "other.test, 127.0.0.1", "127.0.0.0/8"])
async def test_no_proxy_exempts_a_server(nursery, tls, exempt, monkeypatch):
    server, proxy = await Server().start(nursery), await Server().start(nursery)
    monkeypatch.setenv("HTTP_PROXY", proxy.address)
    monkeypatch.setenv("NO_PROXY", exempt)
    async with client(server.url) as ask:
        await ask()
    assert (len(server.heads), proxy.heads) == (1, [])


async def test_many_calls_connect_at_once(nursery, any_tls):
    calls, all_came, texts = 120, trio.Event(), []

    async def answer(stream):
        if len(server.bodies) == calls:
            all_came.set()
        await all_came.wait()
        await stream.send_all(ANSWER)

    async def call():
        texts.append(await ask())

    server = await Server(answer, any_tls).start(nursery)
    async with client(server.url) as ask, trio.open_nursery() as callers:
        for _ in range(calls):
            callers.start_soon(call)
    assert texts == ["Hello"] * calls
