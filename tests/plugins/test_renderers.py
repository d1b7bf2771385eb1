"""Turns at an address whose notices a plugin renders slowly, or not at all."""

import pytest
import trio

import tarry
from tarry.messages.writes import Keyed, Notice
from tarry.plugin import Parts
from tarry.testing import ScriptedModel, open_test_host


def open_with(renderer):
    model = ScriptedModel(seconds=1, default=lambda request: f"re: {request[-1].text}")
    config = tarry.Config(agents={"a": tarry.AgentConfig(model=model)})
    return open_test_host(config, plugins={"p": lambda context: Parts(renderers={"p": renderer})})


async def push(host, text, **keyed):
    message = tarry.Message("user", (tarry.Text(text),) if text else ())
    write = host.wiring.intake.write("a", message, keyed=Keyed("subject", **keyed))
    await host.wiring.writer.submit(write).wait()
    await trio.sleep(0.5)


async def push_notice(host):
    await push(host, "fallback", notice=Notice("e1", "t"), context={"server": "p"}, initial=True)


async def test_a_turn_that_begins_during_a_render_runs_once(autojump_clock):
    async def slow(frozen):
        await trio.sleep(2)
        return ()

    async with open_with(slow) as host:
        await push_notice(host)
        await push(host, None, retract=True, empty=True)
        await host.send("a", "first")
        await trio.sleep(2.5)
        await host.send("a", "second")
        await trio.sleep(60)
        texts = [entry.text for entry in await host.history("a")]
    assert texts == ["first", "re: first", "second", "re: second"]


async def failing(frozen):
    raise RuntimeError


async def hanging(frozen):
    await trio.sleep_forever()


@pytest.mark.parametrize("renderer", [failing, hanging])
async def test_a_notice_whose_renderer_is_broken_gets_its_fallback(renderer, autojump_clock):
    async with open_with(renderer) as host:
        await push_notice(host)
        await trio.sleep(15)
        assert [entry.text for entry in await host.history("a")] == ["fallback", "re: fallback"]
