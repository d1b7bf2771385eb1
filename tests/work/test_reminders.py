import json

import pytest
import trio

from tarry.testing import open_test_host
from tests.work.helpers import config, crashing, writes

SETTINGS = config(reminders=True)


async def use(host, tool, address="oncall:7", **arguments):
    return (await host.ask(address, f"/tool {tool} {json.dumps(arguments)}")).text


async def reminders(host):
    return [e for e in await writes(host, "oncall:7") if e.message.source == "reminder"]


async def test_a_reminder_outlasts_a_crash_and_wakes_its_address_once(store, autojump_clock):
    async with crashing(SETTINGS, store) as host:
        await use(host, "set_reminder", text="Check the disk.", in_seconds=3_600)
    async with open_test_host(SETTINGS, store) as host:
        await trio.sleep(3_599)
        assert await reminders(host) == []
        await trio.sleep(3_600)
        (entry,) = await reminders(host)
        assert (entry.text, round(entry.at - store.start_time)) == (
            "[Reminder] Check the disk.",
            3_600,
        )
        assert "Check the disk." in (await host.receipt("oncall:7", entry.write_id)).reply


async def test_one_that_fell_due_while_down_is_marked_late(store, autojump_clock):
    async with crashing(SETTINGS, store) as host:
        await use(host, "set_reminder", text="Look.", at="2027-01-15T10:30:00+02:00")
    await trio.sleep(86_400)
    async with open_test_host(SETTINGS, store) as host:
        await trio.sleep(1)
        (entry,) = await reminders(host)
    assert entry.text == "[Late reminder, due at 2027-01-15T08:30:00.000Z] Look."


async def test_only_its_own_address_can_list_and_cancel_it(store, autojump_clock):
    async with open_test_host(SETTINGS, store) as host:
        await use(host, "set_reminder", text="Look.", in_seconds=60)
        id = (await use(host, "list_reminders")).split()[-3]
        assert "no reminders" in await use(host, "list_reminders", "oncall:8")
        assert "no reminder" in await use(host, "cancel_reminder", "oncall:8", id=id)
        assert "is cancelled" in await use(host, "cancel_reminder", id=id)
        await trio.sleep(120)
        assert await reminders(host) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either in_seconds or at"),
        ({"at": "2027-01-15T07:00:00"}, "It is 2027-01-15T08"),
        ({"at": "2020-01-01T09:00:00Z"}, "It is 2027-01-15"),
        ({"at": "tomorrow"}, "YYYY-MM-DDTHH:MM"),
        ({"in_seconds": 1e300}, "next ten years"),
    ],
)
async def test_a_bad_time_is_explained_to_the_model(store, autojump_clock, arguments, cause):
    async with open_test_host(SETTINGS, store) as host:
        assert cause in await use(host, "set_reminder", text="Look.", **arguments)
