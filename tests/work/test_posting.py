"""The real poster, against a server on loopback."""

import gzip
import re
from contextlib import aclosing

import pytest
import trio

import tarry
from tarry.actors.ports import PostError
from tarry.posting import HttpPoster
from tarry.testing import open_test_host
from tests.work.helpers import CHAT, Chat, config

DISCORD_AGENT = r"DiscordBot \(\S+, \d\S+\)"


async def error_of(chat, url=None):
    async with aclosing(HttpPoster()) as poster:
        with pytest.raises(PostError) as caught:
            await poster.post(url or chat.url, {}, {})
    return str(caught.value)


async def test_discord_alone_gets_the_user_agent_that_it_asks_for():
    with Chat() as chat:
        async with aclosing(HttpPoster()) as poster:
            await poster.post(f"{chat.url}/api/webhooks/1/token", {}, {})
            await poster.post(chat.url, {}, {})
    agents = [headers["User-Agent"] for headers in chat.headers]
    assert [bool(re.fullmatch(DISCORD_AGENT, agent)) for agent in agents] == [True, False]


async def test_so_does_any_url_whose_format_is_discord(store, autojump_clock):
    async with open_test_host(config(reply_url=CHAT, reply_format="discord"), store) as host:
        await host.ask("oncall", "a")
    assert re.fullmatch(DISCORD_AGENT, store.posts[0].headers["User-Agent"])


async def test_a_failed_reply_quotes_the_answer_in_its_alert_and_its_error(tmp_path):
    with Chat() as chat:
        chat.status, chat.answer = 404, b"no_service\r\nat /s3cret\x00"
        agents = {"oncall": tarry.AgentConfig(model="offline", reply_url=chat.url)}
        async with tarry.open_host(tarry.Config(folder=tmp_path, agents=agents)) as host:
            await host.ask("oncall", "a")
            with trio.fail_after(30):
                while not host.status().alerts:
                    await trio.sleep(0.02)
            (alert,), (failed,) = host.status().alerts, await host.features.outbox.undelivered()
    assert (alert.kind, failed.error) == ("reply-failed", "HTTP 404 (no_service at /***)")
    assert failed.error in alert.reason


@pytest.mark.parametrize(
    ("answer", "quote"),
    [
        (rb"\/s3cret\/Abcdefghijkl", r"\/***\/***"),
        (b"%2Fs3cret%3Ftoken%3Dhunter2", "%***%3Ftoken%***"),
        (b"invalid_token ABCDEFGHI...", "invalid_token ***..."),
        (b"me:pw is Basic bWU6cHc=", "***:*** is Basic ***="),
        (b"Bad:" + b" " * 4_088 + b"Abcdefghijkl", "Bad:"),
        (b"long " * 1_000_000, "long " * 60 + "…"),
    ],
    ids=["path", "percent", "shortened", "password", "cut", "long"],
)
async def test_a_quote_is_short_and_has_no_secret_of_the_url(answer, quote):
    with Chat() as chat:
        chat.status, chat.answer = 400, answer
        url = chat.url.replace("//", "//me:pw@") + "/Abcdefghijkl?token=hunter2"
        assert await error_of(chat, url) == f"HTTP 400 ({quote})"


async def test_an_answer_that_is_compressed_unasked_is_not_unpacked():
    with Chat() as chat:
        chat.status, chat.answer = 400, gzip.compress(b"No.")
        chat.answer_headers = {"Content-Encoding": "gzip"}
        assert await error_of(chat) == "HTTP 400"
    assert chat.headers[0]["Accept-Encoding"] == "identity"


@pytest.mark.parametrize("then", ["hangs up", "stalls", "never ends"])
async def test_a_success_counts_whatever_becomes_of_its_body(then, nursery):
    closed = trio.Event()

    async def answer(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\no")
        try:
            while then == "never ends":
                await stream.send_all(b"k" * 65_536)
            if then == "hangs up":
                await stream.send_eof()
            while await stream.receive_some():
                pass
        except trio.BrokenResourceError:
            pass
        closed.set()

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, answer, [listener])
    async with aclosing(HttpPoster()) as poster:
        await poster.post(f"http://127.0.0.1:{listener.socket.getsockname()[1]}/", {}, {})
        with trio.move_on_after(30):
            await closed.wait()
        assert closed.is_set()
