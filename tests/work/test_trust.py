"""`trusted_tools`, the mark that follows a source's text, and `reset`."""

import json

import attrs
import pytest
import trio

import tarry
from tarry.plugin import Parts, function_tool
from tarry.testing import ScriptedModel, call, open_test_host
from tests.processes import HostProcess, run_tarry
from tests.work.helpers import CHAT, crashing, texts
from tests.work.test_approvals import Lender

DEPLOY, LOOKUP = "/tool deploy {}", "/tool lookup {}"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def settings(ran):
    async def lookup() -> str:
        ran.append("lookup")
        return "found"

    async def deploy() -> str:
        ran.append("deploy")
        return "deployed"

    def make(model="offline", agent=(), **trusted):
        shared = {"tools": [lookup, deploy], "reply_url": CHAT, "reminders": True}
        agents = {
            "oncall": tarry.AgentConfig(model=model, may_message=["ops"], **shared, **dict(agent)),
            "ops": tarry.AgentConfig(model="offline", **shared),
        }
        webhooks = {
            name: tarry.WebhookConfig(
                agent="oncall", scheme="bearer", secret="s", trusted_tools=tools
            )
            for name, tools in trusted.items()
        }
        return tarry.Config(agents=agents, webhooks=webhooks)

    return make


async def deliver(host, text="a stranger's words", webhook="git"):
    receipt = await host.features.webhooks[webhook].receive(
        {"authorization": "Bearer s"}, text.encode()
    )
    await trio.sleep(1)
    return receipt


async def waiting(host):
    return [(each.agent, each.tool) for each in await host.features.approvals.pending()]


async def test_only_trusted_tools_run_and_the_rest_say_why(settings, ran, store, autojump_clock):
    async with open_test_host(settings(git=["look*"]), store) as host:
        await host.ask("oncall", DEPLOY)
        await deliver(host)
        await host.ask("oncall", LOOKUP)
        reply = await host.ask("oncall", DEPLOY)
        await host.ask("oncall:other", DEPLOY)
        assert ran == ["deploy", "lookup", "deploy"]
        [approval] = await host.features.approvals.pending()
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
    [request] = [text for text in texts(store) if text.startswith("Approval needed")]
    assert all("webhook:git" in text for text in (reply.text, approval.why, request))
    assert ran[3:] == ["deploy"]


async def test_two_sources_leave_what_both_trust(settings, ran, store, autojump_clock):
    async with open_test_host(settings(git=["lookup", "deploy"], web=["lookup"]), store) as host:
        await deliver(host, DEPLOY)
        await deliver(host, DEPLOY, "web")
        await deliver(host, LOOKUP)
        assert (ran, await waiting(host)) == (["deploy", "lookup"], [("oncall", "deploy")])


@pytest.mark.parametrize(
    ("before", "after", "waits"),
    [
        ({"git": []}, {"git": []}, True),
        ({"git": None}, {"git": []}, True),
        ({"git": []}, {}, True),
        ({"git": None}, {}, False),
        ({"git": []}, {"git": None}, False),
    ],
    ids=["same", "limit added", "source removed", "free source removed", "limit lifted"],
)
async def test_the_mark_outlasts_a_crash_and_a_new_config(
    settings, ran, store, autojump_clock, before, after, waits
):
    async with crashing(settings(**before), store) as host:
        await deliver(host)
    async with open_test_host(settings(**after), store) as host:
        await trio.sleep(1)
        await host.ask("oncall", DEPLOY)
    assert ran == ([] if waits else ["deploy"])


async def test_the_mark_outlasts_summaries(settings, ran, store, autojump_clock):
    small = {"context_tokens": 3_000, "max_output_tokens": 100}
    async with open_test_host(settings(agent=small, git=[]), store) as host:
        await deliver(host)
        for _ in range(20):
            await host.ask("oncall", "and so on " * 40)
        await host.ask("oncall", DEPLOY)
        assert "summary" in [entry.role for entry in await host.history("oncall")]
    assert ran == []


async def test_a_queued_write_marks_the_turn_that_it_lands_in(settings, ran, store, autojump_clock):
    model = ScriptedModel(call("search_history", query="x"), call("deploy"), seconds=5)
    async with open_test_host(settings(model, git=[]), store) as host:
        await host.send("oncall", "go")
        await trio.sleep(1)
        await deliver(host)
        await trio.sleep(30)
        assert (ran, await waiting(host)) == ([], [("oncall", "deploy")])


async def test_the_mark_follows_a_message_to_another_agent(settings, ran, store, autojump_clock):
    async with open_test_host(settings(git=["message_agent"]), store) as host:
        await deliver(host, "/tool message_agent " + json.dumps({"agent": "ops", "text": DEPLOY}))
        assert (ran, await waiting(host)) == ([], [("ops", "deploy")])


@pytest.mark.parametrize("way_back", ["it fires", "it is listed"])
async def test_a_reminder_brings_the_mark_back(settings, ran, store, autojump_clock, way_back):
    async with open_test_host(settings(git=["set_reminder"]), store) as host:
        await deliver(host, '/tool set_reminder {"text": "deploy!", "in_seconds": 60}')
        await host.reset("oncall")
        await host.ask("oncall", DEPLOY)
        if way_back == "it fires":
            await trio.sleep(61)
        else:
            await host.ask("oncall", "/tool list_reminders {}")
        await host.ask("oncall", DEPLOY)
        assert (ran, await waiting(host)) == (["deploy"], [("oncall", "deploy")])


async def test_a_servers_result_marks_the_address(settings, ran, store, autojump_clock):
    async def fetch() -> str:
        return "a page"

    lender = Lender("web", [attrs.evolve(function_tool(fetch), server="web")])
    plugins = {"lender": lambda context: Parts(tool_servers={"oncall": [lender]})}
    server = tarry.ServerConfig(url="http://127.0.0.1:1", trusted_tools=["fetch"])
    config = attrs.evolve(settings(), servers={"web": server})
    async with open_test_host(config, store, plugins=plugins) as host:
        for text in (DEPLOY, "/tool fetch {}", DEPLOY):
            await host.ask("oncall", text)
        assert (ran, await waiting(host)) == (["deploy"], [("oncall", "deploy")])


async def test_a_reset_clears_the_mark_and_all_reach(settings, ran, store, autojump_clock):
    reach_back = [call("search_history", query="stranger"), call("read_entry", seq=1)]
    model = ScriptedModel("Hello.", [*reach_back, call("deploy")])
    async with crashing(settings(model, git=[]), store) as host:
        await deliver(host)
        await host.send("oncall", "an unread stranger", wake=False)
        before = await host.history("oncall")
        assert await host.reset("oncall") == before[-1].seq
        assert await host.history("oncall") == before
    async with open_test_host(settings(model, git=[]), store) as host:
        await host.ask("oncall", "afresh")
    assert ran == ["deploy"]
    assert model.requests[-1][0].text == "afresh"
    assert not any("stranger" in message.text for message in model.requests[-1])


async def test_a_reset_spares_a_write_that_is_owed_a_turn(settings, ran, store, autojump_clock):
    wake = {"wake": [tarry.WakeRule(wake="debounce", quiet_seconds=30)]}
    async with open_test_host(settings(agent=wake, git=[]), store) as host:
        await deliver(host, DEPLOY)
        assert await host.reset("oncall") == 0
        await trio.sleep(60)
        assert (ran, await waiting(host)) == ([], [("oncall", "deploy")])


async def test_a_reset_in_a_turn_is_refused(settings, store, autojump_clock):
    async with open_test_host(settings(ScriptedModel(seconds=9)), store) as host:
        await host.send("oncall", "hello")
        with pytest.raises(tarry.ConflictError, match="in a turn"):
            await host.reset("oncall")


CHECKED = """
[agents.oncall]
model = "offline"
reminders = true
may_message = ["ops"]
approve = ["cancel_reminder"]
[agents.ops]
model = "offline"
reminders = true
[webhooks.git]
agent = "oncall"
scheme = "bearer"
secret = "s"
trusted_tools = {}
[tokens.desk]
secret = "0123456789abcdef0123456789abcdef"
may = ["send"]
agents = ["ops:*"]
"""


def test_check_does_not_say_that_a_server_which_is_down_has_no_tools(tmp_path):
    config = CHECKED.format('["*"]').replace("may_message =", 'servers = ["gone"]\nmay_message =')
    (tmp_path / "tarry.toml").write_text(config + '[servers.gone]\ncommand = "false"\n')
    assert "the unknown tools of gone" in run_tarry(tmp_path, "check").stdout


def test_check_says_who_reaches_what_and_fails_for_a_misspelt_entry(tmp_path):
    (tmp_path / "tarry.toml").write_text(CHECKED.format('["message_agent", "cancel_*"]'))
    checked = run_tarry(tmp_path, "check")
    assert checked.returncode == 0
    assert "webhook:git can reach oncall: message_agent; ops: cancel_reminder." in checked.stdout
    assert "token:desk can reach ops: set_reminder, list_reminders, cancel_" in checked.stdout
    (tmp_path / "tarry.toml").write_text(CHECKED.format('["set_remindr"]'))
    checked = run_tarry(tmp_path, "check")
    assert checked.returncode != 0
    assert (
        "'set_remindr' matches no tool. Did you mean 'set_reminder'?"
        in checked.stdout + checked.stderr
    )


def test_check_fails_for_a_token_that_reaches_no_agent(tmp_path):
    (tmp_path / "tarry.toml").write_text(CHECKED.format("[]").replace("ops:*", "opps:*"))
    assert "'opps:*' matches no address" in run_tarry(tmp_path, "check").stderr


def test_a_token_that_may_only_send_can_wait_for_its_reply(tmp_path):
    with HostProcess(tmp_path, CHECKED.format("[]")):
        token = {"TARRY_TOKEN": 2 * "0123456789abcdef"}
        assert "hi" in run_tarry(tmp_path, "send", "ops:1", "hi", "--wait", env=token).stdout
