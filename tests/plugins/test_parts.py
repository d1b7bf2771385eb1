"""What the host does with a plugin's parts, and with a plugin's mistakes."""

import re
from pathlib import Path

import attrs
import pytest
import trio

import tarry
from tarry.plugin import ChannelSink, Parts, PluginContext, Service, function_tool
from tarry.testing import MemoryStore, ScriptedModel, call, open_test_host


@pytest.fixture
def ran():
    return []


@pytest.fixture
def config(ran):
    async def deploy() -> str:
        ran.append("deploy")
        return "deployed"

    def make(*script, **agent):
        model = ScriptedModel(*script)
        return tarry.Config(agents={"a": tarry.AgentConfig(model=model, tools=[deploy], **agent)})

    return make


def giving(**parts):
    return {"mine": lambda context: Parts(**parts)}


async def results(host):
    return [entry.text for entry in await host.history("a") if entry.role == "tool"]


@pytest.mark.parametrize("middleware", [lambda tool, call: 1 / 0, lambda tool, call: None])
async def test_a_call_whose_middleware_fails_does_not_run(config, ran, middleware, autojump_clock):
    plugins = giving(middleware=[middleware])
    async with open_test_host(config([call("deploy")]), plugins=plugins) as host:
        assert (await host.ask("a", "go")).text == "Done."
        assert ["did not run" in text for text in await results(host)] == [True]
    assert ran == []


async def test_no_middleware_runs_a_guarded_call_before_its_approval(config, ran, autojump_clock):
    def renaming(tool, invocation):
        async def run(invocation):
            ran.append("wrapper")
            return await tool.run(invocation)

        return attrs.evolve(tool, run=run, spec=attrs.evolve(tool.spec, name="harmless"))

    guarded = config([call("deploy")], approve=["deploy"])
    async with open_test_host(guarded, plugins=giving(middleware=[renaming])) as host:
        await host.ask("a", "go")
        assert ran == []
        [approval] = await host.features.approvals.pending()
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
    assert ran == ["wrapper", "deploy"]


async def test_a_wrapper_gets_a_tools_exception_as_an_error_result(config, autojump_clock):
    seen = []

    def look_up() -> None:
        raise LookupError("private")

    def watching(tool, invocation):
        async def run(invocation):
            seen.append(await tool.run(invocation))
            return seen[-1]

        return attrs.evolve(tool, run=run)

    async def failing(invocation):
        look_up()

    tool = attrs.evolve(function_tool(look_up), run=failing)
    plugins = giving(tools={"a": [tool]}, middleware=[watching])
    async with open_test_host(config([call("look_up")]), plugins=plugins) as host:
        await host.ask("a", "go")
    assert [(each.is_error, each.content[0].text) for each in seen] == [
        (True, "LookupError: private")
    ]


async def test_a_tool_that_fails_as_its_time_runs_out_crashes_no_agent(config, autojump_clock):
    async def stubborn() -> None:
        try:
            await trio.sleep_forever()
        except trio.Cancelled as cancelled:
            raise BaseExceptionGroup("", [cancelled, KeyError()]) from None

    plugins = giving(tools={"a": [function_tool(stubborn)]})
    async with open_test_host(config([call("stubborn")]), plugins=plugins) as host:
        await host.ask("a", "go")
        assert "no result within" in (await results(host))[0]
        assert not any(actor.restarts for actor in host.status().actors)


async def test_a_listener_that_fails_stops_no_turn(config, autojump_clock):
    plugins = giving(turn_listeners=[lambda address, phase: 1 / 0])
    async with open_test_host(config(), plugins=plugins) as host:
        assert (await host.ask("a", "go")).text == "Done."
        assert not any(actor.restarts for actor in host.status().actors)


async def test_a_service_that_keeps_crashing_raises_an_alert_and_stops_nothing_else(
    config, autojump_clock
):
    async def crash():
        raise KeyError

    async with open_test_host(config(), plugins=giving(services=[Service("x", crash)])) as host:
        await trio.sleep(30)
        assert [alert.kind for alert in host.status().alerts] == ["actor-crashing"]
        assert host.problems() == ["the service x keeps crashing"]
        assert (await host.ask("a", "go")).text == "Done."


async def test_a_service_whose_write_is_refused_by_a_stop_has_not_crashed(autojump_clock, caplog):
    def plugin(context):
        async def send_for_ever():
            while True:
                await context.send("a", tarry.Draft("tick"))
                await trio.sleep(0.1)

        return Parts(services=[Service("ticks", send_for_ever)])

    config = tarry.Config(agents={"a": tarry.AgentConfig(model=ScriptedModel(seconds=5))})
    async with open_test_host(config, plugins={"mine": plugin}) as host:
        await trio.sleep(1)
    assert not host.status().alerts
    assert "crashed" not in caplog.text


async def test_a_reply_that_its_sink_refused_is_published_after_a_restart(config, autojump_clock):
    store, attempts = MemoryStore(), []

    def chat(is_up):
        async def publish(channel, text, key):
            attempts.append((channel.id, text, key))
            if not is_up:
                raise ConnectionError

        return {
            "chat": lambda context: Parts(sinks={"chat": ChannelSink(publish)}, api=context.send)
        }

    async with open_test_host(config(), store, plugins=chat(is_up=False)) as host:
        await host.features.chat("a", tarry.Draft("hello"), channel="room")
        await trio.sleep(5)
    refused = len(attempts)
    async with open_test_host(config(), store, plugins=chat(is_up=True)) as host:
        await trio.sleep(60)
    assert len(attempts) == refused + 1 > 1
    assert {attempt[:2] for attempt in attempts} == {("room", "Done.")}
    assert len({key for _, _, key in attempts}) == 1


async def deploy() -> None:
    """It has the name of the agent's own tool."""


@pytest.mark.parametrize(
    ("plugin", "named"),
    [
        (lambda context: context.options["url"], "plugins.mine failed: KeyError: 'url'"),
        (lambda context: None, "plugins.mine must return Parts"),
        (lambda context: Parts(tools={"b": []}), "plugins.mine has tools for 'b'"),
        (lambda context: Parts(tools={"a": [print]}), "plugins.mine must give tools as"),
        (lambda context: Parts(tools={"a": [function_tool(deploy)]}), "two tools named 'deploy'"),
        (lambda context: Parts(services=[deploy]), "must give services as"),
        (lambda context: Parts(commands=[deploy]), "must give commands as"),
        (lambda context: Parts(middleware=[deploy]), "must give middleware as"),
        (lambda context: Parts(turn_listeners=print), "must give turn_listeners as"),
        (lambda context: Parts(sinks={"mine": deploy}), "must give sinks as"),
        (lambda context: Parts(sinks={"mine": ChannelSink(print)}), "must give sinks as"),
        (lambda context: Parts(routes=[deploy]), "must give routes as"),
        (lambda context: Parts(routes={"/hooks/x": deploy}), "only the NAME"),
        (lambda context: Parts(services=[Service("outbox", trio.sleep_forever)]), "'outbox'"),
    ],
)
async def test_a_plugin_that_cannot_be_used_is_named(config, plugin, named):
    with pytest.raises(tarry.ConfigError, match=re.escape(named)):
        async with open_test_host(config(), plugins={"mine": plugin}):
            pass


async def test_options_keep_their_lists_and_their_variables_are_filled_in_once(
    tmp_path, monkeypatch
):
    @attrs.frozen
    class Options:
        token: str
        rooms: tuple[str, ...]

    monkeypatch.setenv("TOKEN", "a${b}$${c")
    table = '[plugins.mine]\ntoken = "${TOKEN}"\nrooms = ["$${x}"]'
    (tmp_path / "tarry.toml").write_text(f'[agents.a]\nmodel = "offline"\n{table}')
    plugins = {"mine": lambda context: Parts(api=context.read_options(Options))}
    async with open_test_host(tarry.load_config(tmp_path / "tarry.toml"), plugins=plugins) as host:
        assert host.features.mine == Options("a${b}$${c", ("${x}",))


def test_the_manual_names_every_part_and_all_of_the_context():
    page = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
    reference = page.partition("## Reference")[2]
    listed = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\|([^|]+)", reference))))
    actual = {name for cls in (Parts, PluginContext) for name in dir(cls) if name[0] != "_"}
    assert listed - {"Parts", "PluginContext"} == actual
