"""The client against a real host, and through a relay that loses answers."""

import asyncio
import inspect
import io
import json
import logging
import subprocess
import sys
from contextlib import suppress
from functools import partial

import attrs
import pytest
import trio
from rich.console import Console

import tarry
from tarry.cli.chat import show_turn
from tarry.messages import errors
from tarry.messages.erasure import Erased
from tarry.messages.history import Reply, ToolCall
from tarry.messages.stream import TextDelta, TextVoid, ToolEnded, ToolStarted
from tarry.remote import (
    BlockingHost,
    HostUnreachableError,
    OutcomeUnknownError,
    RemoteHost,
    connect,
    connect_sync,
)
from tarry.remote.connection import Location, Request, Retries, SetbackError
from tests.serving.conftest import CONFIG, make_host
from tests.serving.helpers import OVER_CAP, socket_address

SENDER = "a-secret-that-may-only-send"
MORE = f"""
[agents.careful]
model = "offline"
tools = ["serving_tools:hold"]
approve = ["hold"]
[tokens.sender]
secret = "{SENDER}"
may = ["send"]
"""


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    with make_host(tmp_path_factory.mktemp("remote"), CONFIG + MORE) as process:
        yield process


@pytest.fixture
async def lose_answers(process, nursery):
    """Gives the URL of a relay that hangs up, once for each mark, on an answer that has it."""

    async def relay(marks, client):
        async def forward(source, target, marks):
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    if marks and marks[0] in data:
                        marks.pop(0)
                        break
                    await target.send_all(data)
            both.cancel_scope.cancel()

        host = await trio.open_tcp_stream(*socket_address(process))
        async with host, trio.open_nursery() as both:
            both.start_soon(forward, client, host, [])
            both.start_soon(forward, host, client, marks)

    async def start(*marks):
        serve = partial(trio.serve_tcp, partial(relay, list(marks)), 0, host="127.0.0.1")
        (listener,) = await nursery.start(serve)
        return f"http://127.0.0.1:{listener.socket.getsockname()[1]}"

    return start


def test_the_methods_are_those_of_host():
    def parameters(method):
        found = inspect.signature(method).parameters.values()
        return [(each.name, each.kind, each.default) for each in found if each.name != "grant"]

    names = {name for name in dir(tarry.Host) if name[0] != "_"}
    assert names - set(dir(RemoteHost)) == {"address_status", "reply_to", "send_nowait", "submit"}
    for name in names & set(dir(RemoteHost)):
        assert parameters(getattr(RemoteHost, name)) == parameters(getattr(tarry.Host, name)), name
        assert hasattr(BlockingHost, name)


def test_importing_it_does_not_load_the_host():
    check = "import sys, tarry.remote; print([m for m in sys.modules if 'tarry.actors' in m])"
    assert subprocess.check_output([sys.executable, "-P", "-c", check], text=True) == "[]\n"


def test_results_have_their_types_in_plain_code(process):
    with connect_sync(process.folder / "tarry.toml") as host:
        address = "oncall:a/b ?.."
        with host.events("turn:reply", address=address) as events:
            reply = host.ask(address, content=[tarry.Text("hi")], id="..", tags=("a",))
            assert next(events).data == reply == host.wait_for_reply(address, "..")
        assert (reply.text, reply.in_reply_to) == ("[offline model] hi", ("..",))
        first, last = host.history(address)
        assert (first.write_id, first.message.tags, last.text) == ("..", ("a",), reply.text)
        assert host.hide(address, last.seq, last.seq).last_visible == first
        assert host.pause(address).paused
        assert host.say(address, "By hand.").text == "By hand."
        assert host.settings(address, context="Be brief.").context == "Be brief."
        assert host.fork(address, "oncall:fork").parent == address
        assert [each.address for each in host.addresses("oncall:fork")] == ["oncall:fork"]
        assert host.export(address).messages[0]["role"] == "user"
        assert host.erase("oncall:fork") == Erased(("oncall:fork",))
        assert host.actions()[0].command == "agent.erase"
        assert host.command("spend.list")[0].tokens > 0
        assert (host.problems(), host.features.outbox.undelivered()) == ([], [])
        assert host.cancel(address) is False


@attrs.frozen
class Decision:
    refund: bool


def test_a_typed_answer_is_of_its_type(process):
    with connect_sync(process.url, token=process.token) as host:
        reply = host.ask("oncall:typed", "Refund?", output=Decision)
        *_, last = host.stream("oncall:typed", "Refund?", output=Decision)
    assert (reply.output, last.output) == (
        Decision(**json.loads(reply.text)),
        Decision(**json.loads(last.text)),
    )


def test_approvals_under_asyncio(process):
    async def main():
        async with connect(process.url, token=process.token) as host:
            events = [each async for each in host.stream("careful", '/tool hold {"until": "."}')]
            (approval,) = await host.features.approvals.pending()
            assert events[0].call.name == approval.tool == "hold"
            await host.features.approvals.decide(approval.id, "approve")
            return await host.wait_for_reply("careful", f"approval:{approval.id}:approved")

    assert "released" in asyncio.run(main()).text


async def test_errors_have_their_classes_and_no_token(process, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(errors.UnknownAgentError):  # It leaves the block as it is, in no group.
        async with connect(process.url, token=process.token) as host:
            await host.send("oncall:errors", "one", id="1", wake=False)
            with pytest.raises(errors.ContentDiffersError):
                await host.ask("oncall:errors", "two", id="1")
            with pytest.raises(errors.InvalidInputError, match="empty"):
                await anext(host.stream("oncall:errors"))
            await host.ask("nobody", "hi")
    async with connect(process.url, token="wrong-secret") as host:
        with pytest.raises(errors.ForbiddenError, match="refused the token"):
            await host.status()
    with pytest.raises(errors.ConfigError) as refused:
        async with connect(process.url, token="wrong-secret\nmore"):
            pass
    for secret in ("wrong-secret", process.token):
        assert secret not in f"{caplog.text}{refused.value}"


async def test_a_lost_answer_makes_no_second_write_and_no_second_undo(process, lose_answers):
    address = "oncall:lost"
    url = await lose_answers(b'"durable"', b'"lastVisible"')
    async with connect(url, token=process.token) as host:
        receipt = await host.send(address, "one")
        assert receipt.duplicate is False
        await host.wait_for_reply(address, receipt.id)
        await host.ask(address, "two")
        assert [each.text for each in await host.history(address)][::2] == ["one", "two"]
        with pytest.raises(OutcomeUnknownError):
            await host.undo(address)
        assert len(await host.command("agent.hidden", address=address)) == 1


async def test_a_token_that_may_only_send_gets_the_rest_of_a_stream(lose_answers):
    async with connect(await lose_answers(b"event: reply"), token=SENDER) as host:
        *before, reply = [each async for each in host.stream("oncall:rest", "hi")]
    text = ""
    for event in before:
        text = "" if event == TextVoid() else text + event.text
    assert text == reply.text == "[offline model] hi"


async def test_a_write_is_tried_through_503s_for_a_bounded_time(process):
    async with connect(process.url, token=process.token, retry_seconds=0.1) as host:
        await host.quiesce(timeout=1)
        with pytest.raises(errors.NotDurableError) as refused:
            await host.send("oncall:full", OVER_CAP, wake=False)
        assert (await host.host_mode()).held_writes == 1
        await host.resume()
    async with connect(process.url, token=process.token) as host:
        again = tarry.Draft(OVER_CAP, id=refused.value.receipt.id, wake=False)
        assert [each.durable for each in await host.send_many("oncall:full", [again])] == [True]


async def test_with_no_host_the_error_has_the_id(tmp_path, autojump_clock):
    (tmp_path / "tarry.toml").write_text("")
    async with connect(tmp_path / "tarry.toml") as host:
        with pytest.raises(HostUnreachableError, match="60 s") as gone:
            await host.send("oncall", "hi")
    assert gone.value.id in str(gone.value)
    assert "did not store the write" in str(gone.value)


@pytest.mark.parametrize("is_first_lost", [True, False])
@pytest.mark.parametrize("is_overloaded", [True, False])
async def test_the_last_error_knows_of_earlier_attempts(
    is_first_lost, is_overloaded, autojump_clock
):
    retries = Retries(Request(target="/", write_id="w1"), 1)
    await retries.wait_or_raise(SetbackError("no answer", may_have_run=is_first_lost))
    await trio.sleep(1)
    cause = errors.OverloadedError("Too busy.") if is_overloaded else "cannot connect"
    with pytest.raises(errors.OverloadedError if is_overloaded else HostUnreachableError) as last:
        await retries.wait_or_raise(SetbackError(cause, may_have_run=False))
    assert last.value.id == "w1"
    assert ("may be stored, so send it again with the id 'w1'" in str(last.value)) == is_first_lost


async def test_a_missing_scheme_or_token_is_named(process, monkeypatch):
    monkeypatch.delenv("TARRY_TOKEN", raising=False)
    with pytest.raises(errors.ConfigError, match="begin it with http://"):
        Location.of("127.0.0.1:47421", None)
    async with connect(process.url) as host:
        for call in (host.send, host.ask):
            with pytest.raises(errors.ForbiddenError, match=r"No token was given.*TARRY_TOKEN"):
                await call("oncall", "hi")


async def test_a_closed_client_says_so():
    async with connect("http://127.0.0.1", token="unused") as host:
        pass
    for late in (host.status, lambda: anext(host.stream("a", "hi")), host.events().__enter__):
        with pytest.raises(errors.TarryError, match="client is closed"):
            await late()


def test_a_closed_blocking_client_says_so():
    with connect_sync("http://127.0.0.1", token="unused") as host:
        pass
    for late in (host.status, lambda: next(host.stream("a", "hi")), host.events().__enter__):
        with pytest.raises(errors.TarryError, match="client is closed"):
            late()


def test_no_address_of_this_machine_goes_through_a_proxy():
    for name in ("localhost", "127.0.0.1", "127.0.1.1", "[::1]", "0.0.0.0"):
        assert Location.of(f"http://{name}:8765", "unused").is_local, name
    assert not Location.of("https://tarry.example", "unused").is_local


def test_a_stream_and_a_watcher_outlive_a_killed_host(process):
    with connect_sync(process.folder / "tarry.toml") as host, host.events("none") as events:
        stream = host.stream("oncall:killed", '/tool hold {"until": "never"}')
        assert isinstance(next(stream), ToolStarted)
        process.kill()
        process.start()
        assert [type(each) for each in stream if type(each) is not TextDelta] == [ToolEnded, Reply]
        assert attrs.astuple(next(events)) == ("events:dropped", {"count": None})


def test_chat_shows_control_codes_and_tags_as_text_and_drops_void_text():
    text = "**bold** \x1b[2J &#27;[2J <name>"
    events = [
        *(TextDelta("wrong"), TextVoid(), TextDelta("Looking.")),
        ToolStarted(ToolCall("1", "look", {"at": "\x9b[red]"})),
        ToolEnded("1", "\x1b]0;title\x07", is_error=False),
        Reply("r", "oncall", text, ()),
    ]
    show_turn(Console(file=(screen := io.StringIO())), events)
    assert [line.rstrip() for line in screen.getvalue().strip().splitlines()] == [
        "Looking.",
        r'calls look {"at": "\x9b[red]"}',
        r"got: \x1b]0;title\x07",
        "bold \\x1b[2J \ufffd[2J <name>",
    ]
