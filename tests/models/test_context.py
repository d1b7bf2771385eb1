"""A bounded context: compaction, excerpts, backlogs, and the way back to what has left it."""

import json
import re

import pytest
import trio

from tarry import AgentConfig, Config, Draft, HostConfig, ResumeBlockedError, open_host
from tarry.store import reads, search
from tests.models.conftest import alerts, state
from tests.models.fakes import Call, Refuse, Say

BUDGET = 4_000


def small(world, **keys):
    world.fake.window_tokens = BUDGET
    return world.host(context_tokens=BUDGET, **keys)


async def chat(host, turns):
    for n in range(turns):
        assert (await host.ask("a", f"message {n}: " + "words " * 50)).text == "Done."


async def last_result(host):
    return (await host.history("a", newest=True, limit=2))[0].text


async def test_older_history_is_summarized_before_the_budget_and_originals_stay(
    world, autojump_clock
):
    async with small(world) as host:
        await chat(host, 60)
        history = await host.history("a")
        assert 0 < state(host).context_tokens < BUDGET
    summaries = [request for request in world.fake.requests if request.is_summary]
    assert 2 <= len(summaries) <= 6
    assert "message 0:" in summaries[0].text and "What happened, in short." in summaries[1].text
    last = world.fake.turns[-1]
    assert "What happened, in short." in last.messages[0]["content"]
    assert "message 58:" in last.text and "message 0:" not in last.text
    assert sum(entry.role == "user" for entry in history) == 60


async def test_the_providers_counts_correct_an_estimate_that_is_too_low(world, autojump_clock):
    world.fake.bytes_per_token = 2
    async with small(world) as host:
        await chat(host, 60)
        assert alerts(host) == []


async def test_a_long_turn_is_compacted_between_rounds_and_keeps_its_task(world, autojump_clock):
    async def fetch(page: int) -> str:
        return "data " * 100

    pages = [[Call("fetch", {"page": n}), Call("fetch", {"page": -n}, "2")] for n in range(1, 26)]
    world.fake.will(*pages)
    async with small(world, tools=[fetch]) as host:
        assert (await host.ask("a", "Count the geese.")).text == "Done."
    assert sum(request.is_summary for request in world.fake.requests) > 2
    assert all("Count the geese." in request.text for request in world.fake.turns)


BAD_SUMMARIES = {
    "echo": lambda request: request.messages[0]["content"],
    "empty": "",
    "stall": Say(["A sum"], breaks="stall"),
    "error": Refuse(500),
    "rejected": Refuse(400),
}


@pytest.mark.parametrize("kind", BAD_SUMMARIES)
async def test_a_bad_summary_falls_back_to_marked_trimming(world, autojump_clock, kind):
    async with small(world) as host:
        await chat(host, 25)
        world.fake.summary = BAD_SUMMARIES[kind]
        await chat(host, 35)
        summaries = [entry for entry in await host.history("a") if entry.role == "summary"]
    assert 2 <= len(summaries) <= 5
    assert "trimmed with no summary" in summaries[-1].text
    assert "What happened, in short." in summaries[-1].text and len(summaries[-1].text) < 300


async def test_intake_goes_on_during_a_summary_and_nothing_is_lost(world, autojump_clock):
    world.fake.summary = Say(["In short."], seconds=10)
    async with small(world) as host:
        while not world.fake.requests or not world.fake.requests[-1].is_summary:
            await host.send("a", "words " * 50)
            await trio.sleep(1)
        began = trio.current_time()
        await host.send("a", "Follow-up one")
        await host.send("a", "Follow-up two", id="2")
        assert trio.current_time() == began and state(host).step == "summary"
        await host.wait_for_reply("a", "2")
    assert re.search("Follow-up one.*Follow-up two", world.fake.requests[-1].text)


async def test_results_that_overflow_together_share_a_budget_and_are_stored_whole(
    world, autojump_clock
):
    async def fetch() -> str:
        return "x" * int(BUDGET * 4 * 0.29)

    world.fake.will([Call("fetch", id=str(n)) for n in range(4)])
    async with small(world, tools=[fetch]) as host:
        assert (await host.ask("a", "Go")).text == "Done."
        results = [entry.text for entry in await host.history("a") if entry.role == "tool"]
    assert results == [await fetch()] * 4
    assert len(world.fake.requests) == 2 and world.fake.requests[1].text.count("read_entry") == 4


async def test_a_round_too_wide_for_the_context_is_summarized_whole(world, autojump_clock):
    async def fetch() -> str:
        return "data " * 100

    world.fake.will([Call("fetch", id=str(n)) for n in range(100)])
    async with small(world, tools=[fetch]) as host:
        assert (await host.ask("a", "Go")).text == "Done."


async def test_an_oversized_answer_and_call_are_replayed_as_an_excerpt(world, autojump_clock):
    async def save(text: str) -> int:
        return len(text)

    world.fake.will(["words " * 9_000, Call("save", {"text": "x" * 50_000})])
    async with small(world, tools=[save]) as host:
        await host.ask("a", "Go")
    assert "50000" in world.fake.requests[-1].last and "left out" in world.fake.requests[-1].text


async def test_an_oversized_write_can_be_paged_through_to_its_end(world, autojump_clock):
    whole = "".join(f"línea {n} 漢字\n" for n in range(900))

    def read_on(request):
        offset = re.search(r"offset=(\d+)", request.last)
        return Call("read_entry", {"seq": 1, "offset": int(offset[1])}) if offset else "Done."

    world.fake.default = read_on
    async with small(world) as host:
        await host.ask("a", whole)
        pages = [entry.text for entry in await host.history("a") if entry.role == "tool"]
    start = world.fake.requests[0].messages[0]["content"].partition("\n")[2].rpartition("\n[")[0]
    assert start + "".join(page.partition("\n[To read on")[0] for page in pages) == whole


async def test_the_agent_can_search_for_what_has_left_its_context(world, autojump_clock):
    async with small(world) as host:
        await host.ask("a", 'The ÜBER_code is "100%" purple')
        await host.ask("a:other", "The über_code is 100% green")
        await chat(host, 30)
        assert world.fake.requests[0].tools == []
        assert world.fake.turns[-1].tools == ["search_history", "read_entry"]
        for _ in range(2):
            world.fake.will(Call("search_history", {"query": "100% über_CODE"}))
            await host.ask("a", "What was it?")
            (hit,) = (await last_result(host)).splitlines()[1:]
            assert hit.startswith("seq=1 ") and "purple" in hit
        world.fake.will(Call("search_history", {"query": "role"}))
        await host.ask("a", "And this?")
        assert (await last_result(host)).endswith("none.")


async def test_a_search_goes_on_from_where_it_stopped(openai, autojump_clock):
    async with openai.host() as host:
        await host.send_many("a", [Draft(f"goose {n}.", wake=False) for n in range(25)])
        found, before = [], 0
        while before is not None:
            openai.fake.will(Call("search_history", {"query": "goose", "before": before}))
            await host.ask("a", "Search")
            result = await last_result(host)
            found += map(int, re.findall(r"goose (\d+)", result))
            before = int(more[1]) if (more := re.search(r"before=(\d+)", result)) else None
    assert found == list(reversed(range(25)))


async def test_the_history_tools_see_nothing_past_the_read_mark(openai, autojump_clock):
    async with openai.host() as host:
        await host.ask("a", "secret one")
        await host.send("a", "secret two", wake=False)
        assert len(await host.history("a")) == 3
    db = openai.store.backend.db
    assert search.scan(db, "a", ["secret"], 100).seqs == [1]
    assert search.entry(db, "a", 1) and search.entry(db, "a", 3) is None


async def test_a_backlog_waits_outside_and_is_read_in_batches_that_show_their_age(
    world, autojump_clock
):
    world.fake.default = Refuse(503)
    world.fake.window_tokens = 16_000
    async with world.host(context_tokens=16_000) as host:
        await host.send("a", "First")
        await trio.sleep(60)
        assert alerts(host) == ["model-unavailable"]
        receipts = await host.send_many("a", [Draft(f"event {n}.") for n in range(3_000)])
        await trio.sleep(600)
        assert state(host).queued == 3_000
        world.fake.default = "Done."
        await host.wait_for_reply("a", receipts[-1].id)
    seen = {n for request in world.fake.turns for n in re.findall(r"event (\d+)\.", request.text)}
    assert len(seen) == 3_000
    assert re.search(r"waited 1\d minutes", world.fake.turns[-1].last)


async def test_a_long_run_of_unread_entries_is_never_loaded_whole(
    world, autojump_clock, monkeypatch
):
    loaded, entry_from_row = [], reads.entry_from_row
    async with small(world) as host:
        await host.ask("a", "Remember the geese.")
        await host.send_many("a", [Draft(f"event {n}.", wake=False) for n in range(5_000)])
        monkeypatch.setattr(
            reads, "entry_from_row", lambda row: loaded.append(row[0]) or entry_from_row(row)
        )
        await host.ask("a", "What is new?")
    text = world.fake.requests[-1].text
    assert len(loaded) < 2_000
    assert "trimmed unread" in text and "event 4999." in text and "What is new?" in text
    assert "Remember the geese." in world.fake.requests[1].text


async def test_resume_is_blocked_while_the_smallest_request_cannot_fit(openai, autojump_clock):
    async with openai.host(system="words " * 2_000, context_tokens=2_000) as host:
        await host.quiesce()
        with pytest.raises(ResumeBlockedError, match="budget of 2000"):
            await host.resume()
        await host.resume(force=True)
        assert (await host.ask("a", "Hello")).text == "Done."
        assert alerts(host) == ["context-too-small"]


async def test_search_and_spend_work_on_postgresql(postgres_url, tmp_path):
    agents = {"a": AgentConfig(model="offline", daily_tokens=100_000)}
    config = Config(folder=tmp_path, host=HostConfig(store=postgres_url), agents=agents)
    async with open_host(config) as host:
        await host.ask("a", 'ÜBER_code "100%" a\0b\\')
        query = json.dumps({"query": 'über_CODE "100%" a\0b\\'})
        assert "seq=1 " in (await host.ask("a", f"/tool search_history {query}")).text
        spend = host.status().spend
    async with open_host(config) as host:
        while not host.status().spend[0]["tokens"]:
            await trio.sleep(0.01)
        assert host.status().spend == spend
