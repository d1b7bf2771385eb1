"""The time that each write shows, and the time zones of agents, schedules and reminders."""

import re
from itertools import pairwise

import pytest
import trio

from tarry import AgentConfig, Config, ConfigError, ScheduleConfig
from tarry.testing import open_test_host
from tests.models.documents import document, pdf
from tests.models.fakes import Call

DAY = 86_400
UNTIL_THE_CLOCKS_CHANGE = 71 * DAY  # This is from 15 January to the Saturday before, in Berlin.


def headers(request):
    return re.findall(r"\[(2027-[^]]*)]", request.text)


async def test_the_prefix_outlasts_a_change_of_the_clocks_and_a_restart(world, autojump_clock):
    async with world.host(timezone="Europe/Berlin") as host:
        await host.ask("a", content=[document("Größe".encode("utf-16")), pdf(2)])
    await trio.sleep(UNTIL_THE_CLOCKS_CHANGE + 15.5 * 3_600)
    async with world.host(timezone="Europe/Berlin") as host:
        await host.ask("a", "Before")
        await trio.sleep(2 * 3_600)
        await host.ask("a", "After")
    async with world.host(timezone="Europe/Berlin") as host:
        await host.ask("a", "Again")
    assert headers(world.fake.requests[2]) == [
        "2027-01-15 09:00 Europe/Berlin (UTC+01:00), Friday",
        "2027-03-28 00:30 Europe/Berlin (UTC+01:00), Sunday",
        "2027-03-28 03:30 Europe/Berlin (UTC+02:00), Sunday",
    ]
    bodies = [request.raw for request in world.fake.requests]
    assert all(later.startswith(body[:-2]) for body, later in pairwise(bodies))


@pytest.mark.parametrize(
    ("zone", "header"),
    [
        (None, "2027-01-16 09:00 Asia/Tokyo (UTC+09:00), Saturday"),
        ("UTC", "2027-01-15 09:00 UTC, Friday"),
        ("America/New_York", "2027-01-15 09:00 America/New_York (UTC-05:00), Friday"),
    ],
)
async def test_a_schedule_has_its_own_zone_or_else_its_agents(openai, autojump_clock, zone, header):
    agents = {"a": openai.agent(timezone="Asia/Tokyo")}
    daily = ScheduleConfig(agent="a", text="Report.", cron="0 9 * * *", timezone=zone)
    async with open_test_host(Config(agents=agents, schedules={"daily": daily}), openai.store):
        await trio.sleep(DAY)
    async with openai.host(timezone="Asia/Tokyo") as host:  # The schedule has gone.
        await host.ask("a", "Hi")
    first, second = openai.fake.requests
    assert headers(first)[0].startswith(header) and headers(second)[0] == headers(first)[0]


async def test_tomorrow_at_nine_is_local_time_though_the_clocks_change(openai, autojump_clock):
    openai.fake.will(Call("set_reminder", {"text": "Up.", "at": "2027-03-28T09:00"}))
    await trio.sleep(UNTIL_THE_CLOCKS_CHANGE)
    async with openai.host(timezone="Europe/Berlin", reminders=True) as host:
        await host.ask("a", "Remind me tomorrow at nine.")
        await trio.sleep(DAY)
    asked, told, reminded = openai.fake.requests
    assert headers(asked) == ["2027-03-27 09:00 Europe/Berlin (UTC+01:00), Saturday"]
    assert b"it is a time in Europe/Berlin" in asked.raw
    assert "is set for 2027-03-28T09:00:00.000+02:00" in told.last
    assert headers(reminded)[1].startswith("2027-03-28 09:00 Europe/Berlin (UTC+02:00), Sunday")


@pytest.mark.parametrize(
    ("zone", "ending"),
    [
        ("Europe/Berln", "Did you mean 'Europe/Berlin'?"),
        ("new york", "Did you mean 'America/New_York'?"),
        ("utc", "Did you mean 'UTC'?"),
        ("+02:00", "not '+02:00'"),
        ("", "not ''"),
    ],
)
def test_an_unknown_zone_is_refused_with_a_near_miss(zone, ending):
    with pytest.raises(ConfigError, match=f"^timezone must be .*{re.escape(ending)}$"):
        AgentConfig(model="offline", timezone=zone)
