"""Undo, redo, hide, fork, pause, say and nudge, on both stores."""

from contextlib import asynccontextmanager

import pytest
import trio

import tarry
from tarry.store.audit import audit
from tarry.testing import ScriptedModel, call, open_test_host
from tests.faults import Machine
from tests.work.helpers import CHAT, config, crashing, new_store, texts

A, SMALL = "oncall", {"context_tokens": 3_000, "max_output_tokens": 100}


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    if request.param == "sqlite":
        return new_store()
    from tarry.store.postgres import PostgresBackend

    backend = PostgresBackend(request.getfixturevalue("postgres_url"))
    backend.shared = False  # Leases need the real clock.
    return new_store(backend=backend)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def model():
    def summarize_or_echo(messages):
        words = " ".join(word for word in messages[-1].text.split() if word.isupper())
        return f"said {words}"

    return ScriptedModel(default=summarize_or_echo)


@pytest.fixture
def hosting(store, model, ran):
    async def deploy() -> str:
        ran.append("deploy")
        return "deployed"

    @asynccontextmanager
    async def open_one(opener=open_test_host, **keys):
        settings = config(model, tools=[deploy], reply_url=CHAT, reminders=True, **keys)
        async with opener(settings, store) as host:
            yield host
        assert audit(store.backend).problems == []

    return open_one


async def shown(host, model, address=A):
    """All that the model is shown for one more question, which every provider has to take."""
    await host.ask(address, "next")
    request, open_calls = model.requests[-1], set()
    assert "assistant" not in (request[0].role, request[-1].role)
    for before, message in zip([None, *request], request, strict=False):
        assert not (before and before.role == message.role == "assistant")
        if message.role == "tool":
            open_calls.remove(message.call_id)
        else:
            assert not open_calls
            open_calls = {each.id for each in message.calls}
    return " | ".join(message.text for message in request)


async def recalled(host, model, word, seqs, address=A):
    reads = [call("read_entry", seq=seq) for seq in seqs]
    model.script += [[call("search_history", query=word), *reads], "Looked."]
    await host.ask(address, "look")
    return " ".join(message.text for message in model.requests[-1] if message.role == "tool")


async def test_undo_takes_the_turn_and_leaves_the_question(hosting, model, ran, autojump_clock):
    model.script += ["fine", call("deploy"), "WRONG"]
    async with hosting(crashing) as host:
        await host.ask(A, "one")
        await host.ask(A, "two")
        before = await host.history(A)
        change = await host.undo(A)
        assert (change.count, change.first, change.last_visible.text) == (1, 4, "two")
        assert await host.history(A) == before
    async with hosting() as host:
        assert await shown(host, model) == "one | fine | two | next"
        assert "WRONG" not in await recalled(host, model, "wrong", [6])
    assert ran == ["deploy"]


async def test_redo_puts_turns_back_until_something_else_happens(hosting, model, autojump_clock):
    async with hosting() as host:
        for text in "ABC":
            await host.ask(A, text)
        assert (await host.undo(A)).count == 1
        assert (await host.undo(A, 5)).count == 2
        with pytest.raises(tarry.ConflictError, match="no turn to undo"):
            await host.undo(A)
        assert (await host.redo(A, 2)).last_visible.text == "C"
        assert await shown(host, model) == "A | said A | B | said B | C | next"
        with pytest.raises(tarry.ConflictError, match="no turn to redo"):
            await host.redo(A)


async def test_undo_withdraws_what_its_turn_left_waiting(
    hosting, model, ran, store, autojump_clock
):
    waiting = [call("deploy"), call("set_reminder", text="ping", in_seconds=600)]
    model.script += [call("set_reminder", text="KEPT", in_seconds=600), "fine", waiting, "WRONG"]
    async with hosting(approve=["deploy"]) as host:
        await host.ask(A, "one")
        await trio.sleep(1)
        store.poster.errors[CHAT] = iter([503] * 3)
        await host.ask(A, "two")
        [approval] = await host.features.approvals.pending()
        await host.undo(A)
        with pytest.raises(tarry.ConflictError):
            await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(700)
    assert (ran, texts(store)) == ([], ["fine", "said KEPT"])


async def test_an_undo_in_the_commit_that_ends_the_turn_is_refused(nursery, autojump_clock):
    """It would otherwise succeed, and leave the turn's reply on its way."""
    machine = Machine(nursery)
    agent = tarry.AgentConfig(model=ScriptedModel(seconds=1), reply_url=CHAT)
    async with open_test_host(tarry.Config(agents={A: agent}), machine) as host:
        await host.send(A, "one")
        await trio.sleep(0.9)
        machine.stalls["commit"] = 0.5, 0
        nursery.start_soon(host.pause, f"{A}:other")  # The next commit waits behind this one.
        await trio.sleep(0.3)
        with pytest.raises(tarry.ConflictError, match="Try again"):
            await host.undo(A)
        assert (await host.undo(A)).count == 1


@pytest.mark.parametrize("seqs", [(2, 2), (3, 3), (4, 3), (1, 3), (1, 1), (5, 6)])
async def test_hide_parts_no_call_from_its_result(hosting, model, seqs, autojump_clock):
    model.script += [[call("deploy"), call("deploy")], "done"]
    async with hosting() as host:
        await host.ask(A, "one")
        await host.ask(A, "two")
        change = await host.hide(A, *seqs)
        text = await shown(host, model)
    assert change.count == change.through - change.first + 1
    assert ("deployed" in text) == (seqs in [(1, 1), (5, 6)])


async def test_no_summary_or_old_search_shows_what_is_hidden(hosting, model, autojump_clock):
    async with hosting(**SMALL) as host:
        await host.send(A, "EARLY", wake=False)
        for number in range(36):
            await host.ask(A, ("SECRET " if number == 18 else "") + "and so on " * 30)
            if number == 18:
                assert "SECRET" in await recalled(host, model, "secret", [38])
        history = await host.history(A)
        first = next(entry.seq for entry in history if "SECRET" in entry.text)
        assert any(it.role == "summary" and "SECRET" in it.text for it in history)
        await host.hide(A, first, first + 1 + (history[first].role == "summary"))
        del model.requests[:]
        assert "EARLY" in await shown(host, model)
        quoting = [entry.seq for entry in history if "SECRET" in entry.text]
        await recalled(host, model, "secret", quoting)
    assert not any("SECRET" in message.text for request in model.requests for message in request)


async def test_nothing_is_changed_in_a_turn(hosting, model, autojump_clock):
    async with hosting() as host:
        await host.ask(A, "one")
        model.seconds = 5
        await host.send(A, "two")
        for action in (host.undo(A), host.redo(A), host.hide(A, 1, 1), host.say(A, "hi")):
            with pytest.raises(tarry.ConflictError, match="in a turn"):
                await action
        assert "one | said " in await shown(host, model)


async def test_a_fork_goes_its_own_way_and_posts_nothing(
    hosting, model, ran, store, autojump_clock
):
    model.script += [call("deploy"), "ONE", "TWO"]
    async with hosting(crashing) as host:
        await host.ask(A, "one")
        await host.ask(A, "two")
        assert (await host.fork(A, "oncall:a", 4)).at == 4
        assert (await host.fork(A, "oncall:open", 2)).at == 1
        await host.hide(A, 1, 6)
        await trio.sleep(1)
    async with hosting() as host:
        assert await shown(host, model, "oncall:a") == "one |  | deployed | ONE | next"
        await host.fork("oncall:a", "oncall:b", posts=True)
        assert "ONE" in await recalled(host, model, "one", [], "oncall:b")
        assert [it.seq for it in await host.history("oncall:b", after=2, limit=5)] == [*range(3, 8)]
        assert (await host.undo("oncall:b", 3)).last_visible.text == "look"
        for to in (A, "oncall:a"):
            with pytest.raises(tarry.ConflictError, match="in use"):
                await host.fork(A, to)
    assert (ran, texts(store)) == (["deploy"], ["ONE", "TWO", "Looked."])


async def test_a_fork_keeps_the_marks_of_its_point(hosting, model, ran, autojump_clock):
    git = tarry.WebhookConfig(agent=A, scheme="bearer", secret="s", trusted_tools=[])
    async with hosting(webhooks={"git": git}) as host:
        await host.features.webhooks["git"].receive({"authorization": "Bearer s"}, b"stranger")
        await host.wait_for_reply(A, (await host.history(A))[0].write_id)
        await host.ask(A, "GONE")
        await host.hide(A, 1, 3)
        await host.reset(A)
        await host.fork(A, "oncall:before", 2)
        await host.fork(A, "oncall:after")
        assert "stranger" not in await shown(host, model, "oncall:before")
        for address in ("oncall:before", "oncall:after"):
            model.script.append(call("deploy"))
            await host.ask(address, "go")
        assert [each.agent for each in await host.features.approvals.pending()] == ["oncall:before"]
    assert ran == ["deploy"]


async def test_a_fork_from_before_a_summary_does_not_see_it(hosting, model, autojump_clock):
    async with hosting(**SMALL) as host:
        for number in range(30):
            await host.ask(A, f"{'LATE' if number > 14 else 'EARLY'} " + "and so on " * 30)
        at = next(entry.seq for entry in await host.history(A) if "LATE" in entry.text) - 1
        await host.fork(A, "oncall:a", at)
        text = await shown(host, model, "oncall:a")
    assert "EARLY" in text and "LATE" not in text


async def test_a_person_takes_over_and_hands_back(hosting, model, store, autojump_clock):
    async with hosting(crashing) as host:
        assert (await host.pause(A)).paused
        asked = await host.send(A, "ONE")
        await host.send(A, "TWO")
        await trio.sleep(100)
    async with hosting() as host:
        await trio.sleep(100)
        assert (model.requests, host.status().addresses[0].why) == ([], "it is paused")
        for _ in range(2):
            await host.say(A, "A person here.", id="first")
        assert (await host.wait_for_reply(A, asked.id)).text == "A person here."
        await host.unpause(A)
        await trio.sleep(100)
        assert model.requests == []
        await host.pause(A)
        later = await host.send(A, "THREE")
        await host.unpause(A)
        assert (await host.wait_for_reply(A, later.id)).text == "said THREE"
    assert [it.role for it in model.requests[0]] == ["user", "user", "notice", "assistant", "user"]
    assert texts(store) == ["A person here.", "said THREE"]


async def test_a_call_approved_in_a_pause_runs_after_a_say(hosting, model, ran, autojump_clock):
    model.script.append(call("deploy"))
    async with hosting(approve=["deploy"]) as host:
        await host.ask(A, "go")
        await host.pause(A)
        [approval] = await host.features.approvals.pending()
        await host.features.approvals.decide(approval.id, "approve")
        await trio.sleep(1)
        with pytest.raises(tarry.ConflictError, match="approved call"):
            await host.hide(A, 1, (await host.history(A))[-1].seq)
        await host.say(A, "I have allowed it.")
        await host.unpause(A)
        await trio.sleep(1)
    assert ran == ["deploy"]


async def test_a_nudge_takes_a_turn_with_no_new_entry(hosting, model, store, autojump_clock):
    model.seconds = 1
    async with hosting() as host:
        await host.ask(A, "ONE")
        await host.undo(A)
        await host.nudge(A)
        await trio.sleep(0.5)
        assert (await host.nudge(A)).in_turn
        await trio.sleep(10)
        assert [entry.role for entry in await host.history(A)] == ["user", *["assistant"] * 3]
        await shown(host, model)
    assert [request[-1].role for request in model.requests] == ["user", "user", "notice", "user"]


async def test_undo_passes_over_what_a_person_has_said(hosting, model, autojump_clock):
    async with hosting() as host:
        await host.ask(A, "WRONG")
        await host.say(A, "A correction.")
        await host.undo(A)
        text = await shown(host, model)
    assert "A correction." in text and "said WRONG" not in text


async def test_undo_takes_back_a_reminder_that_has_fired_unread(hosting, model, autojump_clock):
    model.script.append(call("set_reminder", text="GONE", in_seconds=5))
    async with hosting() as host:
        await host.ask(A, "one")
        await host.pause(A)
        await trio.sleep(10)
        await host.undo(A)
        await host.unpause(A)
        assert await shown(host, model) == "one | next"


async def test_a_summary_can_be_hidden(hosting, model, autojump_clock):
    async with hosting(**SMALL) as host:
        for _ in range(30):
            await host.ask(A, "and so on " * 30)
        summary = [entry for entry in await host.history(A) if entry.role == "summary"][-1]
        await host.hide(A, summary.seq, summary.seq)
        await shown(host, model)
        summaries = [entry for entry in await host.history(A) if entry.role == "summary"]
    assert model.requests[-1][0] == summaries[-1].message and summaries[-1].seq > summary.seq


async def test_a_say_that_is_sent_again_does_not_outlive_an_erasure(autojump_clock):
    store = new_store()
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await host.say(A, "Private.", id="k")
        await trio.sleep(1)
        await host.erase(A)
        await host.say(A, "Private.", id="k")
        assert await host.history(A) == []
    assert texts(store) == ["Private."]
