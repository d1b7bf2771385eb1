"""Which calls start: after a new write, after a crash, and when the store rejects their steps."""

import attrs
import pytest
import trio

import tarry
from tarry.testing import ScriptedModel, call, open_test_host
from tests.work.helpers import alerts, config, crashing, new_store


def results(history):
    return [entry.text for entry in history if entry.role == "tool"]


async def send_while_it_thinks(rig, *script, **options):
    rig.model.script.extend(script)
    rig.model.seconds = 2
    rig.release.set()
    await rig.host.send("a", "Restart it", id="first")
    await trio.sleep(1)
    await rig.host.send("a", "Don't restart", **options)


async def test_a_write_that_came_while_the_model_thought_holds_its_calls(rig, autojump_clock):
    async with rig.open() as host:
        await send_while_it_thinks(rig, [call("quick"), call("repeatable")], "I won't.")
        assert (await host.wait_for_reply("a", "first")).text == "I won't."
    assert rig.runs == ["slow"]  # Only the idempotent one ran.
    held, _, write = rig.model.requests[1][-3:]
    assert ("new message came" in held.text, write.text) == (True, "Don't restart")


async def test_a_write_that_does_not_wake_holds_nothing(rig, autojump_clock):
    async with rig.open() as host:
        await send_while_it_thinks(rig, call("quick"), wake=False)
        await host.wait_for_reply("a", "first")
    assert rig.runs == ["quick"]


async def test_a_busy_sender_holds_a_turns_calls_only_twice(rig, autojump_clock):
    async with rig.open() as host:
        await send_while_it_thinks(rig, *[call("quick")] * 3)
        for _ in range(3):
            await trio.sleep(2)
            await host.send("a", "more")
        await host.wait_for_reply("a", "first")
        ran = ["quick result" in text for text in results(await host.history("a"))]
    assert ran == [False, False, True]


@pytest.mark.parametrize("restart", [False, True])
async def test_while_quiesced_a_held_turn_waits_for_the_resume(rig, restart, autojump_clock):
    async def resume_and_check(host):
        await trio.sleep(60)
        assert len(rig.model.requests) == 1
        await host.resume()
        assert (await host.wait_for_reply("a", "first")).text == "I won't."
        assert (rig.runs, rig.model.requests[1][-1].text) == ([], "Don't restart")

    async with rig.open() as host:
        await send_while_it_thinks(rig, call("quick"), "I won't.")
        assert (await host.quiesce()).safe_to_restart
        if not restart:
            await resume_and_check(host)
    if restart:
        async with rig.open() as host:
            await resume_and_check(host)


async def test_the_offline_model_makes_a_held_call_again(autojump_clock):
    runs = []

    async def mark(number: int) -> str:
        runs.append(number)
        return "marked"

    async with open_test_host(config(tools=[mark]), new_store()) as host:
        for number in range(20):
            await host.send("oncall", f'/tool mark {{"number": {number}}}')
        await trio.sleep(1)
        assert any("new message came" in text for text in results(await host.history("oncall")))
    assert sorted(runs) == list(range(20))


def paying(runs, *, idempotent=False, **agent):
    async def pay() -> str:
        runs.append("paid")
        await trio.sleep(5)
        return "paid"

    return config(tools=[tarry.idempotent(pay) if idempotent else pay], **agent)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"approve": ["pay"]}),
        ({}, {"idempotent": True}),
        ({"idempotent": True}, {}),
        ({"idempotent": True}, {"idempotent": True, "approve": ["pay"]}),
    ],
)
async def test_a_new_config_never_has_a_started_call_run_again(before, after, autojump_clock):
    store, runs = new_store(), []
    async with crashing(paying(runs, **before), store) as host:
        await host.send("oncall", "/tool pay", id="pay")
        await trio.sleep(1)
    async with open_test_host(paying(runs, **after), store) as host:
        assert "Outcome unknown" in (await host.wait_for_reply("oncall", "pay")).text
        assert await host.features.approvals.pending() == []
    assert runs == ["paid"]


async def crash_in_each_call(settings, store, boots):
    """Gives the alerts of the last boot."""
    for _ in range(boots):
        async with crashing(settings, store) as host:
            await host.send("oncall", "/tool pay", id="pay")
            await trio.sleep(1)
    return host.status().alerts


async def test_a_call_that_keeps_ending_the_host_is_given_up_and_named(autojump_clock):
    store, runs = new_store(), []
    settings = paying(runs, idempotent=True)
    (alert,) = await crash_in_each_call(settings, store, 4)
    assert (len(runs), alert.kind, alert.data) == (3, "crash-loop", {"tools": ["pay"]})
    async with open_test_host(settings, store) as host:
        assert "may be the cause" in (await host.wait_for_reply("oncall", "pay")).text


async def test_a_model_that_goes_on_making_that_call_has_its_turn_stopped(autojump_clock):
    store, runs = new_store(), []
    agent = attrs.evolve(paying(runs).agents["oncall"], model=ScriptedModel(default=call("pay")))
    settings = tarry.Config(agents={"oncall": agent})
    await crash_in_each_call(settings, store, 12)
    async with open_test_host(settings, store) as host:
        assert (await host.wait_for_reply("oncall", "pay")).ending == "stopped"
    assert len(runs) == 5


@pytest.mark.parametrize(
    "image",
    [
        tarry.Image("image/png", b"PNG"),
        tarry.Image(None, "AA=="),
        tarry.Image("image/png", "\ud800"),
    ],
)
async def test_an_image_that_cannot_be_stored_is_refused_before_any_commit(image, autojump_clock):
    async def screenshot() -> tarry.Image:
        return image

    async with open_test_host(config(tools=[screenshot]), new_store()) as host:
        assert "base64" in (await host.ask("oncall", "/tool screenshot")).text
        with pytest.raises(tarry.InvalidInputError, match="base64"):
            await host.send("oncall", content=[image])
        assert alerts(host) == []


async def test_a_rejected_result_becomes_an_error_before_any_write_lands(rig, autojump_clock):
    rig.machine.db.rejects = "slow result"
    async with rig.open() as host:
        await rig.start_turn("slow", "slow")
        await host.send("a", "meanwhile")
        rig.release.set()
        assert (await host.wait_for_reply("a", "start")).ending == "replied"
        assert await rig.roles() == ["user", "assistant", "tool", "tool", "user", "assistant"]
        assert all("The call ran" in text for text in results(await host.history("a")))
        assert len(rig.alerts("step-rejected")) == 2


async def test_a_rejected_answer_stops_its_turn_and_is_not_paid_for_again(rig, autojump_clock):
    rig.machine.db.rejects = "poison"
    rig.model.script.append("poison")
    async with rig.open() as host:
        assert (await host.ask("a", "go")).ending == "stopped"
        assert (len(rig.model.requests), len(rig.alerts("step-rejected"))) == (1, 1)
        assert (await host.ask("a", "again")).ending == "replied"


async def test_orderly_stops_are_not_blamed_on_the_call_that_they_cut_off(autojump_clock):
    store, runs = new_store(), []
    settings = attrs.evolve(paying(runs, idempotent=True), host=tarry.HostConfig(stop_seconds=0))
    for _ in range(6):
        async with open_test_host(settings, store) as host:
            await host.send("oncall", "/tool pay", id="pay")
            await trio.sleep(1)
    async with open_test_host(settings, store) as host:
        assert (await host.wait_for_reply("oncall", "pay")).text.endswith("paid")


async def test_a_turn_that_gets_on_between_crashes_is_not_stopped(autojump_clock):
    store, runs = new_store(), []
    model = ScriptedModel(*[call("pay")] * 12)
    settings = tarry.Config(
        agents={"oncall": attrs.evolve(paying(runs).agents["oncall"], model=model)}
    )
    for _ in range(6):
        async with crashing(settings, store) as host:
            await host.send("oncall", "/tool pay", id="pay")
            await trio.sleep(6)
    async with open_test_host(settings, store) as host:
        assert (await host.wait_for_reply("oncall", "pay")).ending == "replied"
