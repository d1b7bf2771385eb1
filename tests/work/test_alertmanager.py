"""Alertmanager sends no id, so a repeat is known by its group's latest state."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trio

import tarry
from tarry.testing import open_test_host
from tests.faults import Machine
from tests.processes import OFFLINE, HostProcess, wait_until
from tests.work.helpers import config, crashing, writes
from tests.work.test_webhooks import deliver, hook, open_hook

FLAPPING = ["firing", "resolved", "firing"]


def group(status, *, key="db", starts="t1", value=91, prints="ab"):
    alert = {"status": status, "startsAt": starts, "annotations": {"value": value}}
    alerts = [alert | {"fingerprint": each} for each in prints]
    return {"groupKey": key, "status": status, "alerts": alerts}


async def told(host):
    await trio.sleep(60)
    return [json.loads(entry.text)["status"] for entry in await writes(host)]


async def test_repeats_are_one_event_and_changes_are_not(store, autojump_clock):
    bodies = [group("firing"), group("firing", value=93), group("firing", prints="ba")]
    bodies += [group("firing", prints="abc"), group("resolved"), group("firing", starts="t2")]
    async with open_hook(store) as host:
        repeats = [(await deliver(host, body)).duplicate for body in bodies]
    assert repeats == [False, True, True, False, False, False]


async def test_an_alert_that_fires_again_with_its_old_start_is_news(store, autojump_clock):
    settings = config(webhooks={"in": hook()})
    for status in FLAPPING:
        for is_repeat in (False, True):
            async with crashing(settings, store) as host:
                assert (await deliver(host, group(status))).duplicate == is_repeat
    async with open_test_host(settings, store) as host:
        assert await told(host) == FLAPPING


async def test_reminders_page_again_after_an_hour_however_often_they_come(store, autojump_clock):
    async with open_hook(store) as host:
        paged = []
        for minutes in range(0, 160, 25):
            if not (await deliver(host, group("firing"))).duplicate:
                paged.append(minutes)
            await trio.sleep(25 * 60)
    assert paged == [0, 75, 150]


async def test_each_group_and_each_route_has_its_own_latest_state(store, autojump_clock):
    async with open_test_host(config(webhooks={"a": hook(), "b": hook()}), store) as host:
        for is_repeat in (False, True):
            for route, key in (("a", "db"), ("a", "web"), ("b", "db")):
                assert (await deliver(host, group("firing", key=key), route)).duplicate == is_repeat


async def test_two_copies_at_once_are_one_write(store, autojump_clock):
    async with open_hook(store) as host:
        for status in FLAPPING:
            async with trio.open_nursery() as nursery:
                for _ in range(2):
                    nursery.start_soon(deliver, host, group(status))
        assert await told(host) == FLAPPING


async def test_with_the_store_down_repeats_are_told_apart_at_import(nursery, autojump_clock):
    machine = Machine(nursery)
    async with open_hook(machine) as host:
        machine.broken["commit"] = "fail"
        for status in FLAPPING:
            for _ in range(2):
                assert (await deliver(host, group(status))).durable
        machine.broken.clear()
        assert await told(host) == FLAPPING


@pytest.mark.parametrize("fault", ["fail", "lie", "limbo"])
async def test_a_retry_after_a_refusal_pages_once(nursery, autojump_clock, fault):
    machine = Machine(nursery)
    settings = tarry.Config(
        host=tarry.HostConfig(recovery_file=False),
        agents={"oncall": tarry.AgentConfig(model="offline")},
        webhooks={"in": hook()},
    )
    async with open_test_host(settings, machine) as host:
        await host.quiesce()
        machine.broken["commit"] = fault
        with suppress(tarry.NotDurableError):
            await deliver(host, group("firing"))
        machine.broken.clear()
        await trio.sleep(60)
        await deliver(host, group("firing"))
        await host.resume()
        assert await told(host) == ["firing"]


def test_hosts_on_one_store_share_the_latest_state(tmp_path, postgres_url):
    settings = f'store = "{postgres_url}"\n{OFFLINE}[webhooks.in]\nagent = "oncall"\n'
    settings += 'scheme = "bearer"\nsecret = "s3cret"\ntext = "{{ body.status }}"\n'

    def post(host, status):
        return host.post("/hooks/in", group(status), headers={"Authorization": "Bearer s3cret"})

    with (
        HostProcess(tmp_path / "a", settings) as a,
        HostProcess(tmp_path / "b", settings) as b,
        ThreadPoolExecutor() as pool,
    ):
        for status in FLAPPING:
            answers = list(pool.map(post, [a, b] * 2, [status] * 4))
            assert {answer.status for answer in answers} == {202}
            for host in (a, b):  # A slow commit may have sent a copy to a recovery file.
                wait_until(lambda host=host: not host.mode()["deferredWrites"])
        assert [entry["text"] for entry in a.history("oncall") if "writeId" in entry] == FLAPPING
