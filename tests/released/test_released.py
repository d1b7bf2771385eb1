"""What the released Tarry stored opens whole, and all the work in it finishes."""

import sqlite3
from contextlib import closing

import attrs
import trio

import tarry
from tarry.store.audit import audit
from tarry.store.folder import Folder
from tarry.store.sqlite import SqliteBackend
from tarry.testing.memory import MemoryPoster
from tests.released import agent


async def test_it_opens_whole_and_everything_finishes(backend, folder, autojump_clock):
    assert audit(backend, Folder(folder)).problems == []
    ran, chat = [], MemoryPoster()
    platform = agent.platform(backend, folder, chat, "today", start=agent.WRITTEN_AT + 10)
    async with tarry.open_host(agent.config(ran), platform=platform) as host:

        async def texts(address):
            return [entry.text for entry in await host.history(address) if entry.write_id]

        async def state(address, id):
            return (await host.receipt(address, id)).state

        assert host.host_mode().quiesced
        await host.resume()
        await trio.sleep(20)
        assert ran == ["rollback v2"]
        assert "Outcome unknown" in (await host.receipt("a:open", "question")).reply
        assert await state("a:open", "queued") == await state("a:recovered", "second") == "read"
        assert await texts("a:recovered") == ["first", "second"]
        assert await texts("a:edits") == ["new", "odd \0 text 😀"]
        assert [await state("a:edits", id) for id in ("old", "wrong")] == ["replaced", "retracted"]
        assert (await host.send("a:edits", "new", id="new")).duplicate
        assert await state("a:debounced", "question") != "read"

        [waiting] = await host.features.approvals.pending()
        await host.features.approvals.decide(waiting.id, "approve")
        await trio.sleep(30)
        assert ran == ["rollback v2", "rollback v1"]
        assert await state("a:debounced", "question") == "read"
        assert len(await texts("a:reminder")) == 1

        autojump_clock.jump(600)
        await trio.sleep(70)
        assert "Look." in (await texts("a:reminder"))[1]
        said = [post.body["text"] for post in chat.posts]
        assert said.count("[offline model] hello") == 1
        assert sum("Look." in text for text in said) == 1
        assert (host.problems(), list(host.status().alerts)) == ([], [])
        assert host.host_mode().deferred_writes == 0
    found = audit(backend, Folder(folder))
    assert (found.problems, found.recovery_writes, found.writes["queued"]) == ([], 0, 0)


async def test_a_call_that_was_approved_before_the_upgrade_can_be_stopped(
    backend, folder, autojump_clock
):
    ran = []
    platform = agent.platform(backend, folder, MemoryPoster(), "today", start=agent.WRITTEN_AT + 10)
    async with tarry.open_host(agent.config(ran), platform=platform) as host:
        _, approved = await host.features.approvals.pending()
        await host.features.approvals.decide(approved.id, "deny")
        await host.resume()
        await trio.sleep(20)
    assert (approved.agent, ran) == ("a:approved", [])
    assert audit(backend, Folder(folder)).problems == []


async def test_a_limit_holds_for_what_was_read_before_the_upgrade(folder, autojump_clock):
    with closing(sqlite3.connect(folder / "store.db")) as db, db:
        db.execute(
            "UPDATE entries SET body = json_set(body, '$.source', 'webhook:git') WHERE id = 'new'"
        )
    ran, backend = [], SqliteBackend(folder / "store.db")
    platform = agent.platform(backend, folder, MemoryPoster(), "today", start=agent.WRITTEN_AT + 10)
    git = tarry.WebhookConfig(agent="a", scheme="bearer", secret="s", trusted_tools=[])
    config = attrs.evolve(agent.config(ran), webhooks={"git": git})
    async with tarry.open_host(config, platform=platform) as host:
        await host.resume()
        await trio.sleep(20)
        assert "webhook:git" in (await host.ask("a:edits", "/tool deploy {}")).text


async def test_its_conversations_can_be_managed(backend, folder, autojump_clock):
    ran = []
    platform = agent.platform(backend, folder, MemoryPoster(), "today", start=agent.WRITTEN_AT + 10)
    async with tarry.open_host(agent.config(ran), platform=platform) as host:
        await host.undo("a:waiting")
        await host.undo("a:reminder")
        assert "a:waiting" not in [each.agent for each in await host.features.approvals.pending()]
        await host.redo("a:waiting")
        await host.fork("a:waiting", "a:fork")
        await host.hide("a:fork", 1, 1)
        await host.say("a:fork", "A person here.")
        await host.resume()
        await trio.sleep(700)
        assert "rollback" not in (await host.ask("a:fork", "hello")).text
        assert not any("[Reminder]" in entry.text for entry in await host.history("a:reminder"))
    assert audit(backend, Folder(folder)).problems == []
