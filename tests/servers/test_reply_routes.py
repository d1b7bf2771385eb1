"""A reply goes only where its question came from, under every wake rule."""

import attrs
import pytest
import trio

import tarry
from tarry.testing import MemoryStore, ScriptedModel, call, open_test_host
from tests.servers.fake import chat
from tests.work.helpers import CHAT

DEBOUNCE = [tarry.WakeRule(wake="debounce", quiet_seconds=10)]
RATE_LIMIT = [tarry.WakeRule(wake="rate_limit", interval_seconds=10)]
EVERY_RULE = pytest.mark.parametrize("wake", ["always", DEBOUNCE, RATE_LIMIT])


def published(server):
    """Where each echo went, and what it echoed."""
    return [
        (each.get("threadId", each["channelId"]), each["content"][0]["text"].split()[2:])
        for each in server.got("channels/publish")
    ]


@EVERY_RULE
async def test_each_channel_and_thread_gets_only_its_own_answers(server, wake, autojump_clock):
    places = ["private", "public", "thread"] * 4
    async with open_test_host(server.config("offline", wake=wake)) as host:
        await server.register("private", "public")
        for number, place in enumerate(places):
            where = (
                {"channel": "public", "threadId": place}
                if place == "thread"
                else {"channel": place}
            )
            await server.say(chat(str(number), place, **where))
            await trio.sleep(0.5)
        await trio.sleep(12)
        assert [entry.text for entry in await host.history("a") if entry.write_id] == places
    assert sorted(published(server)) == sorted((place, [place]) for place in places)


@EVERY_RULE
async def test_a_question_from_no_channel_is_answered_in_none(server, wake, autojump_clock):
    store = MemoryStore()
    async with open_test_host(
        server.config("offline", {"reply_url": CHAT}, wake=wake), store
    ) as host:
        await server.register("chat")
        await host.quiesce()
        await server.say(chat("1", "public"))
        await host.send("a", "secret")
        await server.say(chat("2", "public"))
        await host.resume()
        await trio.sleep(30)
    assert published(server) == [("chat", ["public"])] * 2
    assert [post.body["text"] for post in store.posts] == ["[offline model] secret"]


async def test_a_blocked_channel_keeps_its_timer_and_costs_no_commits(server, autojump_clock):
    async with open_test_host(server.config("offline", wake=DEBOUNCE)) as host:
        await server.register("one", "two")
        await server.say(chat("1", "one", "one"), chat("2", "two", "two"))
        await trio.sleep(1)
        commits = host.status().counters.commits
        await trio.sleep(8)
        assert (published(server), host.status().counters.commits) == ([], commits)
        await trio.sleep(2)
    assert published(server) == [("one", ["one"]), ("two", ["two"])]


async def test_retracting_the_write_in_the_way_lets_the_next_land(server, autojump_clock):
    async with open_test_host(server.config("offline", wake=DEBOUNCE)):
        await server.register("one", "two")
        await server.say(
            chat("1", "one", "one", eventId="e1", coalesce={"key": "k", "initial": True})
        )
        await server.say(chat("2", "two", "two"))
        await server.say(chat("1", "", "one", eventId="e2", coalesce={"key": "k", "retract": True}))
        await trio.sleep(11)
    assert published(server) == [("two", ["two"])]


async def test_the_channel_is_known_behind_thousands_of_later_writes(server, autojump_clock):
    async with open_test_host(server.config(wake=DEBOUNCE)) as host:
        await server.register("chat")
        await server.say(chat("1", "question"))
        await host.send_many("a", [tarry.Draft("x", wake=False)] * 4_100)
        await trio.sleep(11)
    assert len(server.got("channels/publish")) == 1


@pytest.mark.parametrize(("channel", "runs"), [("chat", 0), ("other", 1)])
async def test_only_the_turns_own_channel_holds_its_calls(server, channel, runs, autojump_clock):
    model = ScriptedModel(call("channel_publish", channel="chat", text="Announcement"), seconds=2)
    async with open_test_host(server.config(model)):
        await server.register("chat", "other")
        await server.say(chat("1", "Announce it"))
        await trio.sleep(1)
        await server.say(chat("2", "Wait", channel))
        await trio.sleep(10)
    sent = [each["content"][0]["text"] for each in server.got("channels/publish")]
    assert sent.count("Announcement") == runs


def with_added_agent(settings, first=False):
    agents = [("a", settings.agents["a"]), ("b", settings.agents["a"])]
    return attrs.evolve(settings, agents=dict(reversed(agents) if first else agents))


async def received(host, address):
    return [entry.text for entry in await host.history(address) if entry.write_id]


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("wake", ["always", "never"])
async def test_an_added_agent_gets_no_edit_of_an_event_that_it_never_had(
    server, wake, first, autojump_clock
):
    store, settings = MemoryStore(), server.config(wake=wake)
    async with open_test_host(settings, store):
        await server.push("1", "old", coalesce={"key": "old"})
        await trio.sleep(1)
    async with open_test_host(with_added_agent(settings, first), store) as host:
        answer = await server.push("2", "edit", coalesce={"key": "old"})
        assert answer["result"]["coalesce"]["priorEventId"] == "1"
        await server.push("3", "new", coalesce={"key": "new"})
        await trio.sleep(1)
        assert "edit" in await received(host, "a")
        await server.push("4", "deleted", coalesce={"key": "old", "retract": True})
        await trio.sleep(1)
        assert await received(host, "b") == ["new"]


async def test_an_added_agent_comes_to_hear_a_key_that_is_used_for_days(server, autojump_clock):
    store, settings = MemoryStore(), server.config()
    async with open_test_host(settings, store):
        await server.push("1", "sunny", coalesce={"key": "weather"})
        await trio.sleep(1)
    await trio.sleep(86_400)
    async with open_test_host(with_added_agent(settings), store) as host:
        await server.push("2", "rainy", coalesce={"key": "weather"})
        await trio.sleep(1)
        assert await received(host, "b") == ["rainy"]
