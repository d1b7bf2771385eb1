import pytest
import trio

import tarry
from tarry.messages.history import Usage
from tarry.store import tasks
from tarry.testing import ScriptedModel, call, open_test_host
from tests.offloading.helpers import DropRows, Room, results, writes_from
from tests.work.helpers import CHAT, crashing, texts

TASK = "  Find the *order*.\n"
GIVE = call("delegate", agent="helper", task=TASK)


@tarry.background
async def crawl() -> str:
    await trio.sleep(500)
    return "Crawled."


async def refund() -> str:
    return "Refunded."


def setup(boss, helper, *, of_helper=None, **of_boss):
    options = {"tools": [crawl, refund], "approve": ["refund"], **(of_helper or {})}
    agents = {
        "boss": tarry.AgentConfig(model=boss, may_delegate=["helper"], **of_boss),
        "helper": tarry.AgentConfig(model=helper, may_delegate=["helper"], **options),
    }
    return tarry.Config(agents=agents)


async def answers(host, address="boss"):
    """Each without the name of its child."""
    return [it.text.split(" ", 2)[2] for it in await writes_from(host, address, "task")]


async def children(host, address="boss"):
    return await host.wiring.reader.read(tasks.children, address)


def costing(tokens, *content):
    return tarry.Message("assistant", content, usage=Usage(tokens))


async def test_tasks_run_side_by_side_and_answer_the_channel_that_asked(store, autojump_clock):
    boss, room = ScriptedModel([GIVE, GIVE], "Asked.", default="Got it."), Room()
    helper = ScriptedModel(default="Order 7.", seconds=100)
    settings = setup(boss, helper, of_helper={"reply_url": CHAT, "wake": "never"})
    async with open_test_host(settings, store, plugins={"room": room}) as host:
        await room.say("boss", "Go.")
        await trio.sleep(1)
        open_tasks = await host.command("task.list")
        assert [task.agent for task in open_tasks] == ["boss", "boss"]
        await trio.sleep(101)
        assert await answers(host) == ["answered]\nOrder 7."] * 2
        assert await host.command("task.list") == []
        for task in open_tasks:
            first = (await host.history(task.child))[0]
            assert (first.text, first.message.origins) == (TASK, ("chat:strangers",))
    assert set(room.posts) == {("lobby", "Asked."), ("lobby", "Got it.")}
    assert store.posts == []


async def test_the_answer_carries_what_the_child_has_read(store, autojump_clock):
    room = Room()
    settings = setup(ScriptedModel(GIVE), ScriptedModel(seconds=10))
    async with open_test_host(settings, store, plugins={"room": room}) as host:
        await host.ask("boss", "Go.")
        await room.say(*await children(host), "Psst.")
        await trio.sleep(30)
        (answer,) = await writes_from(host, "boss", "task")
    assert answer.message.origins == ("chat:strangers",)


async def test_the_answer_comes_once_through_crashes(store, autojump_clock):
    settings = setup(ScriptedModel(GIVE), ScriptedModel(default="Order 7.", seconds=10))
    async with crashing(settings, store) as host:
        await host.ask("boss", "Go.")
    for seconds in (5, 11, 11):
        async with crashing(settings, store) as host:
            await trio.sleep(seconds)
            told = await answers(host)
    assert told == ["answered]\nOrder 7."]


@pytest.mark.parametrize("step", [call("crawl"), GIVE])
async def test_a_child_that_waits_has_not_answered(store, autojump_clock, step):
    def answer(messages):
        return {"job": "All done.", "task": "All done."}.get(messages[-1].source, "Waiting.")

    settings = setup(ScriptedModel(GIVE), ScriptedModel(step, default=answer, seconds=20))
    async with open_test_host(settings, store) as host:
        await host.ask("boss", "Go.")
        await trio.sleep(1_000)
        assert await answers(host) == ["answered]\nAll done."]


async def test_a_childs_request_for_approval_reaches_whoever_asked(store, autojump_clock):
    room, helper = Room(), ScriptedModel(call("refund"), "Waiting.", "Refunded it.")
    settings = setup(ScriptedModel(GIVE), helper)
    async with open_test_host(settings, store, plugins={"room": room}) as host:
        await room.say("boss", "Go.")
        await trio.sleep(100)
        (approval,) = await host.features.approvals.pending()
        assert sum(approval.id in text for _, text in room.posts) == 1
        assert await answers(host) == []
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
        assert await answers(host) == ["answered]\nRefunded it."]


async def test_without_a_channel_the_request_goes_to_the_delegators_url(store, autojump_clock):
    settings = setup(ScriptedModel(GIVE), ScriptedModel(call("refund"), "Hush."), reply_url=CHAT)
    async with open_test_host(settings, store) as host:
        await host.ask("boss", "Go.")
        await trio.sleep(10)
    assert sum("refund" in text for text in texts(store)) == 1
    assert "Hush." not in texts(store)


async def test_a_cancel_of_an_idle_delegator_reaches_all_below_it(store, autojump_clock):
    boss = ScriptedModel(GIVE)
    helper = ScriptedModel([GIVE, call("crawl"), call("refund")], seconds=10)
    async with open_test_host(setup(boss, helper), store) as host:
        await host.ask("boss", "Go.")
        await trio.sleep(15)
        assert len(await host.command("task.list")) == 2
        requests = len(boss.requests), len(helper.requests)
        assert await host.cancel("boss")
        await trio.sleep(1)
        assert await host.command("task.list") == await host.command("job.list") == []
        assert await host.features.approvals.pending() == []
        await trio.sleep(1_000)
        assert await answers(host) == ["failed, as it was cancelled]"]
        assert (len(boss.requests), len(helper.requests)) == requests


async def test_a_cancel_of_the_child_wakes_the_delegator(store, autojump_clock):
    settings = setup(ScriptedModel(GIVE, "Asked.", "A pity."), ScriptedModel(seconds=10))
    async with open_test_host(settings, store) as host:
        await host.ask("boss", "Go.")
        await host.cancel(*await children(host))
        await trio.sleep(20)
        assert await answers(host) == ["failed, as it was cancelled]"]
        assert (await host.history("boss"))[-1].text == "A pity."


@pytest.mark.parametrize(("erased", "told"), [(0, []), (1, ["failed, as its address was erased]"])])
async def test_a_task_whose_row_has_gone(store, autojump_clock, erased, told):
    settings = setup(ScriptedModel(GIVE), ScriptedModel(seconds=10))
    async with open_test_host(settings, store) as host:
        await host.ask("boss", "Go.")
        await host.wiring.writer.commit(DropRows(tasks, ["boss", *await children(host)][erased]))
        await trio.sleep(30)
        assert (await answers(host), await children(host)) == (told, [])


async def test_depth_and_number_are_bounded(store, autojump_clock):
    helper = ScriptedModel(default=lambda messages: GIVE if len(messages) == 1 else "No.")
    settings = setup(ScriptedModel([GIVE] * 5), helper, max_tasks=3, max_task_depth=1)
    async with open_test_host(settings, store) as host:
        await host.ask("boss", "Go.")
        await trio.sleep(1)
        given = await children(host)
        assert len(given) == 3
        assert ["max_task_depth" in text for text in await results(host, given[0])] == [True]
        told = await answers(host) + await results(host, "boss")
        assert sum("open already" in text for text in told) == 2


async def test_a_delegator_that_loops_on_answers_ends(store, autojump_clock):
    boss = ScriptedModel(default=lambda messages: GIVE if messages[-1].role == "user" else "So.")
    async with open_test_host(setup(boss, ScriptedModel(seconds=1), max_hops=3), store) as host:
        await host.ask("boss", "Go.")
        await trio.sleep(100)
        assert len(await children(host)) == 3


async def test_a_tasks_tokens_include_those_below_it(store, autojump_clock):
    helper = ScriptedModel(costing(10, GIVE), default=costing(30_000, call("search_history")))
    settings = setup(ScriptedModel(GIVE), helper, max_task_tokens=100_000)
    async with open_test_host(settings, store) as host:
        await host.ask("boss", "Go.")
        await trio.sleep(100)
        assert await answers(host) == [
            "failed, as its next call would pass max_task_tokens (100,000)]"
        ]
    assert len(helper.requests) <= 6


async def test_tasks_count_against_the_delegators_own_cap(store, autojump_clock):
    boss = ScriptedModel(GIVE)
    helper = ScriptedModel(default=costing(30_000, call("search_history")), seconds=1)
    settings = setup(boss, helper, daily_tokens_per_address=50_000)
    async with open_test_host(settings, store) as host:
        await host.ask("boss:stranger", "Go.")
        await trio.sleep(100)
        (told,) = await answers(host, "boss:stranger")
        assert "daily_tokens_per_address" in told
        assert (len(boss.requests), len(helper.requests)) == (2, 2)
        assert (await host.ask("boss:other", "Hi.")).text == "Done."


async def test_bad_input_is_refused(store, autojump_clock):
    wrong = [call("delegate", agent="boss", task="Do."), call("delegate", agent="helper", task=" ")]
    async with open_test_host(setup(ScriptedModel(wrong), ScriptedModel()), store) as host:
        await host.ask("boss", "Go.")
        assert ["not delegated" in text for text in await results(host, "boss")] == [True, True]
    alone = tarry.Config(agents={"a": tarry.AgentConfig(model="offline", may_delegate=["b"])})
    with pytest.raises(tarry.ConfigError, match="may_delegate names 'b'"):
        async with open_test_host(alone, store):
            pass


async def test_a_chain_of_jobs_ends_at_max_hops(store, autojump_clock):
    def crawl_again(messages):
        return "Waiting." if messages[-1].role == "tool" else call("crawl")

    settings = setup(ScriptedModel(default=crawl_again), ScriptedModel(), tools=[crawl], max_hops=3)
    async with open_test_host(settings, store) as host:
        await host.ask("boss", "Go.")
        await trio.sleep(3_000)
        assert len(await writes_from(host, "boss", "job")) == 3
        assert "which is the limit" in (await host.history("boss"))[-2].text


async def test_an_undone_reply_is_not_the_answer(store, autojump_clock):
    settings = setup(ScriptedModel(GIVE), ScriptedModel(call("refund"), "Wrong."))
    async with open_test_host(settings, store) as host:
        await host.ask("boss", "Go.")
        await trio.sleep(2)
        await host.undo(*await children(host))
        await trio.sleep(30)
        assert await answers(host) == ["failed, as it ended without an answer]"]


async def test_the_tasks_of_a_muted_fork_post_no_requests_for_approval(store, autojump_clock):
    boss, helper = ScriptedModel("Hi.", GIVE), ScriptedModel(call("refund"))
    settings = setup(boss, helper, reply_url=CHAT, of_helper={"reply_url": CHAT})
    async with open_test_host(settings, store) as host:
        await host.ask("boss", "Hello.")
        await host.fork("boss", "boss:try")
        await host.ask("boss:try", "Go.")
        await trio.sleep(5)
        assert len(await host.features.approvals.pending()) == 1
    assert texts(store) == ["Hi."]
