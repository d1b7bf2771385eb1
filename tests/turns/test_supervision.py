import gc

import pytest
import trio

import tarry
from tarry.actors.agent.actor import AgentActor
from tarry.messages.results import error_result
from tarry.store.steps import Step
from tarry.supervisor.flushes.supervisor import FlushSupervisor


def crash(monkeypatch, cls, method, when):
    real = getattr(cls, method)

    async def maybe_crash(self, *arguments):
        result = await real(self, *arguments)
        if when(self):
            raise RuntimeError("planted")
        return result

    monkeypatch.setattr(cls, method, maybe_crash)


def restarts(host):
    return {actor.name: actor.restarts for actor in host.status().actors if actor.restarts}


async def test_a_crashed_agent_restarts_and_finishes_its_turn(rig, autojump_clock):
    rig.model.script.append(ZeroDivisionError())
    async with rig.open() as host:
        assert (await host.ask("a", "hello")).text == "Done."
        assert (await rig.roles(), restarts(host)) == (["user", "assistant"], {"agents": 1})


async def test_an_address_that_keeps_crashing_stops_alone_and_tries_again_later(
    rig, autojump_clock
):
    rig.model.default = lambda request: 1 / (request[0].text != "poison") and "Done."
    async with rig.open() as host:
        await host.send("a:bad", "poison", id="poison")
        await trio.sleep(60)
        assert [alert.agent for alert in rig.alerts("address-stopped")] == ["a:bad"]
        assert (len(rig.model.requests), len(host.problems())) == (5, 1)
        assert (await host.send("a:bad", "still accepted")).durable
        assert (await host.ask("a:good", "hello")).text == "Done."
        rig.model.default = "Mended."
        assert (await host.wait_for_reply("a:bad", "poison")).text == "Mended."


async def test_a_crashed_flush_supervisor_loses_and_doubles_nothing(
    rig, autojump_clock, monkeypatch
):
    crashes = iter([True, True])
    crash(monkeypatch, FlushSupervisor, "_attempt", lambda _: next(crashes, False))
    async with rig.open() as host:
        await host.ask("a", "hello")
        assert (await rig.roles(), restarts(host)) == (["user", "assistant"], {"flushes": 2})


async def test_a_flush_supervisor_that_keeps_crashing_stops_the_host(
    rig, autojump_clock, monkeypatch
):
    crash(monkeypatch, FlushSupervisor, "_work", lambda _: True)
    with pytest.RaisesGroup(RuntimeError, allow_unwrapped=True):
        async with rig.open() as host:
            await host.send("a", "hello")
            await trio.sleep(600)


async def test_an_address_sleeps_when_idle_and_wakes_with_its_history(rig, autojump_clock):
    async with rig.open() as host:
        await host.ask("a:ticket", "one")
        assert host.status().active_addresses == 1
        await trio.sleep(61)
        assert host.status().active_addresses == 0
        await host.ask("a:ticket", "two")
        assert [message.text for message in rig.model.requests[-1]] == ["one", "Done.", "two"]


async def test_addresses_beyond_max_awake_take_turns(rig, autojump_clock, monkeypatch):
    rig.agent_options, rig.model.seconds, awake = {"max_awake": 3}, 1, []
    crash(
        monkeypatch,
        AgentActor,
        "_run_turn",
        lambda _: awake.append(len(rig.host.wiring.addresses.awake)),
    )
    async with rig.open() as host, trio.open_nursery() as senders:
        for number in range(12):
            senders.start_soon(host.ask, f"a:{number}", "hello")
    assert (len(awake), max(awake)) == (12, 3)
    assert trio.current_time() < 5


async def test_an_error_in_the_block_comes_out_as_it_is(rig, autojump_clock):
    with pytest.raises(KeyError):
        async with rig.open():
            raise KeyError


async def test_a_second_host_on_a_folder_names_the_first(tmp_path):
    config = tarry.Config(folder=tmp_path)
    async with tarry.open_host(config):
        with pytest.raises(tarry.BootError, match=r"pid \d+"):
            async with tarry.open_host(config):
                pass
    async with tarry.open_host(config) as host:
        assert host.status().store_available


async def test_a_turn_that_another_host_ended_adds_nothing_to_the_next(rig, autojump_clock):
    async with rig.open() as host:
        await rig.start_turn()
        [call] = (await host.history("a"))[-1].message.calls
        last = tarry.Message("notice", (tarry.Text("Ended."),), ending="stopped", reply_id="r")
        await host.wiring.writer.commit(Step("a", "end", (error_result(call.id, "lost"), last)))
        await host.send("a", "next", id="next")
        rig.release.set()
        await host.wait_for_reply("a", "next")
        assert await rig.roles() == ["user", "assistant", "tool", "notice", "user", "assistant"]


@pytest.mark.parametrize("own", [None, 123])
async def test_a_host_leaves_the_garbage_collector_as_it_found_it(tmp_path, own):
    config = tarry.Config(folder=tmp_path, agents={"a": tarry.AgentConfig(model="offline")})
    usual = gc.get_threshold()
    gc.set_threshold(own or 700)
    try:
        async with tarry.open_host(config):
            assert gc.get_threshold()[0] == (own or 20_000)
        assert gc.get_threshold()[0] == (own or 700)
    finally:
        gc.set_threshold(*usual)
