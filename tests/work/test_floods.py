"""Floods of alerts, replies, watchers and JSON each meet a limit."""

import json
from contextlib import ExitStack

import pytest
import trio

from tarry.actors import events
from tarry.actors.outbox import backlog
from tarry.actors.runtime.jobs import start_inline
from tarry.messages.errors import InvalidInputError, OverloadedError, TooLargeError
from tarry.messages.limits import MIB
from tarry.messages.text import clean_json, parse_json
from tarry.testing import open_test_host
from tarry.webhooks.line import DeliveryLine
from tests.work.helpers import CHAT, config


@pytest.mark.parametrize("padding", [2_000, MIB])
@pytest.mark.parametrize(
    "text",
    ["-0", "1e999", "NaN", "9" * 20, '{"\\ud800": "\\udc00"}', '"\\"]]"', "[" * 63 + "]" * 63],
)
def test_json_of_any_size_is_cleaned_alike(text, padding):
    data = f'["{"x" * padding}", {text}]'
    assert repr(parse_json(data)[1]) == repr(clean_json(json.loads(text)))
    with pytest.raises(InvalidInputError, match="nested"):
        parse_json("[" * 64 + data + "]" * 64)


def test_json_with_too_many_values_is_refused():
    with pytest.raises(TooLargeError, match="too many values"):
        parse_json("[" + "{}," * 2_000_000 + "0]")


def test_a_full_line_of_large_deliveries_keeps_no_smaller_one_out():
    line = DeliveryLine(start_inline)
    with line.room_for(50 * MIB), line.room_for(MIB), pytest.raises(OverloadedError):
        ExitStack().enter_context(line.room_for(2 * MIB))


async def test_watchers_are_limited_in_number_and_in_bytes(autojump_clock):
    stream = events.Events()
    with ExitStack() as stack:
        watcher = stack.enter_context(stream.watch())
        for _ in range(20):
            stream.publish("big", "x" * MIB)
        assert (await anext(watcher)).name == "events:dropped"
        for _ in range(events.MOST_WATCHERS_OF_ALL - 1):
            stack.enter_context(stream.watch())
        with pytest.raises(OverloadedError):
            stack.enter_context(stream.watch())


async def test_a_backlog_shows_and_alerts_once(store, autojump_clock, monkeypatch):
    monkeypatch.setattr(backlog, "MANY_REPLIES", 3)
    store.poster.errors[CHAT] = iter([503] * 1_000)
    async with open_test_host(config(reply_url=CHAT), store) as host:
        for _ in range(3):
            await host.ask("oncall", "Hello")
        await trio.sleep(30)
        assert [(it.name, it.waiting) for it in host.wiring.line_statistics()] == [("outbox", 3)]
        assert [alert.kind for alert in host.status().alerts] == ["reply-backlog"]
