"""No wait that began while the clock was a year ahead outlasts the correction by much."""

from contextlib import contextmanager

import pytest
import trio

import tarry
from tarry.messages.history import Usage
from tarry.testing import ScriptedModel, call, open_test_host
from tests.work.helpers import config, new_store, writes

YEAR = 365 * 86_400
SOON = 400  # Whoever waits for a date looks at the clock every five minutes.

pytestmark = pytest.mark.parametrize("restart", [False, True])


@contextmanager
def clock_ahead(store):
    store.start_time += YEAR
    yield
    store.start_time -= YEAR


async def jump_then(settings, restart, during, after):
    store = new_store()
    async with open_test_host(settings, store) as host:
        with clock_ahead(store):
            await during(host)
        if not restart:
            await trio.sleep(SOON)
            return await after(host)
    async with open_test_host(settings, store) as host:
        await trio.sleep(SOON)
        return await after(host)


async def send(host):
    await host.send("oncall", "hello", id="1")
    await trio.sleep(3)


async def ending(host):
    return (await host.receipt("oncall", "1")).ending


async def test_a_failing_model_is_tried_again(restart, autojump_clock):
    model = ScriptedModel(*[tarry.ModelError("transient", "down")] * 4)
    assert await jump_then(config(model), restart, send, ending) == "replied"


@pytest.mark.parametrize("wake", ["debounce", "rate_limit"])
async def test_a_wake_rule_lets_its_turn_start(restart, wake, autojump_clock):
    async def send_two(host):
        await host.send("oncall", "first")
        await trio.sleep(1)
        await send(host)

    settings = config(wake=[tarry.WakeRule(wake=wake, quiet_seconds=30)])
    assert await jump_then(settings, restart, send_two, ending) == "replied"


async def test_a_schedule_goes_on(restart, autojump_clock):
    schedules = {"tick": tarry.ScheduleConfig(agent="oncall", text="tick", every_seconds=10)}
    settings = config(schedules=schedules)
    assert len(await jump_then(settings, restart, lambda host: trio.sleep(25), writes)) > 30


async def test_a_reminder_comes(restart, autojump_clock):
    model = ScriptedModel(call("set_reminder", text="ping", in_seconds=20))
    received = await jump_then(config(model, reminders=True), restart, send, writes)
    assert received[-1].text == "[Reminder] ping"


async def test_an_approval_expires(restart, autojump_clock):
    async def drop() -> None:
        pass

    model = ScriptedModel(call("drop"))
    settings = config(model, tools=[drop], approve=["drop"], approval_timeout_seconds=20)
    assert "expired" in (await jump_then(settings, restart, send, writes))[-1].text


async def test_the_false_days_spend_does_not_hold_the_real_day(restart, autojump_clock):
    async def spend_then_send(host):
        await host.ask("oncall", "spend it all")
        await send(host)
        assert await ending(host) is None

    costly = tarry.Message("assistant", (tarry.Text("Done."),), usage=Usage(10, 100_000))
    settings = config(ScriptedModel(costly), daily_tokens=100_000)
    assert await jump_then(settings, restart, spend_then_send, ending) == "replied"
