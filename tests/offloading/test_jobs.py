import threading

import pytest
import trio

import tarry
from tarry.messages.access import Grant
from tarry.offloading import job_runner
from tarry.store import jobs
from tarry.testing import ScriptedModel, call, open_test_host
from tests.offloading.helpers import DropRows, Room, results, writes_from
from tests.work.helpers import config, crashing

START = call("reindex", site="docs", seconds=3_000)


def setup(*script, idempotent=False, **options):
    """A config, and the log of what its background tool does."""
    log = []

    @tarry.background
    async def reindex(site: str, seconds: float) -> str:
        log.append("started")
        try:
            await trio.sleep(seconds)
        except trio.Cancelled:
            log.append("stopped")
            raise
        if site == "broken":
            raise ValueError("no such site")
        return f"Indexed {site}."

    tool = tarry.idempotent(reindex) if idempotent else reindex
    return config(ScriptedModel(*script), tools=[tool], **options), log


async def outcomes(host):
    return [entry.text for entry in await writes_from(host, "oncall", "job")]


async def start(host):
    await host.ask("oncall", "Go.")
    await trio.sleep(1)


async def test_the_conversation_goes_on_and_the_result_returns_to_the_channel(
    store, autojump_clock
):
    (settings, _), room = setup(START, "Started.", "Hello.", "It is done."), Room()
    async with open_test_host(settings, store, plugins={"room": room}) as host:
        await room.say("oncall", "Go.")
        await trio.sleep(1)
        assert (await host.ask("oncall", "Still there?")).text == "Hello."
        (job,) = await host.features.jobs.list()
        assert (job.agent, job.state, job.arguments) == ("oncall", "running", START.arguments)
        await trio.sleep(3_000)
        (entry,) = await writes_from(host, "oncall", "job")
        assert await host.features.jobs.list() == []
    assert entry.text == f"[Job {job.id}, your call of reindex, has finished]\nIndexed docs."
    assert entry.message.origins == ("chat:strangers",)
    assert room.posts == [("lobby", "Started."), ("lobby", "It is done.")]


async def test_wrong_arguments_are_told_at_once_and_an_exception_later(store, autojump_clock):
    settings, log = setup([call("reindex", site="docs"), call("reindex", site="broken", seconds=0)])
    async with open_test_host(settings, store) as host:
        await start(host)
        assert any("arguments are wrong" in text for text in await results(host, "oncall"))
        (outcome,) = await outcomes(host)
    assert outcome.endswith("failed]\nValueError: no such site")
    assert log == ["started"]


async def test_secrets_are_masked(store, autojump_clock):
    key = "sk-0123456789abcdefghij"
    settings, _ = setup(call("reindex", site=key, seconds=0), api_key=key)
    async with open_test_host(settings, store) as host:
        await start(host)
        (outcome,) = await outcomes(host)
    assert "Indexed" in outcome
    assert key not in outcome


@pytest.mark.parametrize(("idempotent", "runs"), [(False, 1), (True, jobs.MOST_RUNS)])
async def test_after_crashes_the_outcome_is_unknown(store, autojump_clock, idempotent, runs):
    settings, log = setup(START, idempotent=idempotent)
    async with crashing(settings, store) as host:
        await start(host)
    for _ in range(4):
        async with crashing(settings, store) as host:
            await trio.sleep(1)
            told = await outcomes(host)
    assert log.count("started") == runs
    assert ["Outcome unknown" in text for text in told] == [True]


async def test_it_waits_for_approval(store, autojump_clock):
    settings, log = setup(START, approve=["reindex"])
    async with open_test_host(settings, store) as host:
        await start(host)
        assert (log, await host.features.jobs.list()) == ([], [])
        (approval,) = await host.features.approvals.pending()
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(3_001)
        assert ["Indexed docs." in text for text in await outcomes(host)] == [True]


async def test_a_job_can_be_cancelled_only_within_a_grant(store, autojump_clock):
    settings, log = setup(START)
    other = Grant.of("other", "token:other", ["read", "manage"], ["oncall:7"])
    async with open_test_host(settings, store) as host:
        await start(host)
        (job,) = await host.command("job.list")
        assert await host.features.jobs.list(by=other) == []
        with pytest.raises(tarry.NotFoundError):
            await host.features.jobs.cancel(job.id, by=other)
        await host.command("job.cancel", id=job.id)
        await trio.sleep(1)
        assert log == ["started", "stopped"]
        assert ["it was cancelled" in text for text in await outcomes(host)] == [True]
        with pytest.raises(tarry.NotFoundError):
            await host.command("job.cancel", id=job.id)


async def test_cancelling_the_address_stops_its_jobs_and_starts_no_turn(store, autojump_clock):
    settings, log = setup(START)
    async with open_test_host(settings, store) as host:
        await start(host)
        assert await host.cancel("oncall")
        await trio.sleep(4_000)
        assert log == ["started", "stopped"]
        assert "it was cancelled" in (await host.history("oncall"))[-1].text


async def test_a_job_whose_row_has_gone_stops_and_writes_nothing(store, autojump_clock):
    settings, log = setup(START)
    async with open_test_host(settings, store) as host:
        await start(host)
        await host.wiring.writer.commit(DropRows(jobs, "oncall"))
        await trio.sleep(4_000)
        assert (log, await outcomes(host)) == (["started", "stopped"], [])


async def test_a_quiesce_names_it_and_an_abandon_stops_it(store, autojump_clock):
    settings, log = setup(START)
    async with open_test_host(settings, store) as host:
        await start(host)
        mode = await host.quiesce(timeout=5)
        assert [(job.agent, job.tool) for job in mode.jobs] == [("oncall", "reindex")]
        assert not mode.safe_to_restart
        mode = await host.quiesce(timeout=0, abandon=True)
        assert (mode.jobs, mode.safe_to_restart, log) == ((), True, ["started", "stopped"])
        await host.resume()
        await trio.sleep(1)
        assert ["Outcome unknown" in text for text in await outcomes(host)] == [True]


async def test_one_asked_for_during_a_drain_starts_after_the_restart(store, autojump_clock):
    async def slowly(messages):
        await trio.sleep(2)
        return START

    settings, log = setup(slowly)
    async with crashing(settings, store) as host:
        await host.send("oncall", "Go.")
        await trio.sleep(1)
        assert (await host.quiesce()).safe_to_restart
        await trio.sleep(60)
        assert [job.state for job in await host.features.jobs.list()] == ["waiting"]
    async with open_test_host(settings, store) as host:
        await trio.sleep(60)
        assert log == []
        await host.resume()
        await trio.sleep(3_001)
        assert ["Indexed docs." in text for text in await outcomes(host)] == [True]


async def test_number_and_time_are_bounded(store, autojump_clock, monkeypatch):
    monkeypatch.setattr(job_runner, "MOST_RUNNING", 15)
    endless = [call("reindex", site=str(n), seconds=1e9) for n in range(jobs.PER_ADDRESS + 2)]
    settings, log = setup(endless)
    async with open_test_host(settings, store) as host:
        await start(host)
        assert (len(await host.features.jobs.list()), len(log)) == (jobs.PER_ADDRESS, 15)
        await trio.sleep(2 * 86_400)
        told = await outcomes(host) + await results(host, "oncall")
    assert sum("within 24 hours" in text for text in told) == jobs.PER_ADDRESS
    assert sum("have yet to end" in text for text in told) == 2


async def test_a_cancelled_job_on_a_thread_counts_as_running_until_it_ends(store):
    began, release = threading.Event(), threading.Event()

    @tarry.background
    def block() -> str:
        began.set()
        release.wait(30)
        return "late"

    async with open_test_host(config(ScriptedModel(call("block")), tools=[block]), store) as host:
        await host.ask("oncall", "Go.")
        assert await trio.to_thread.run_sync(began.wait, 30)
        await host.cancel("oncall")
        assert not (await host.quiesce(timeout=0)).safe_to_restart
        release.set()
        assert (await host.quiesce(timeout=30)).safe_to_restart
        assert ["Outcome unknown" in text for text in await outcomes(host)] == [True]
