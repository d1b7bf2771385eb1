"""Features that are newer than the released store work on its own addresses and their data."""

from contextlib import asynccontextmanager, closing

import attrs
import pytest
import trio

import tarry
from tarry.messages.errors import ConflictError
from tarry.models.offline import OfflineConversation, OfflineModel
from tarry.plugin import PostError
from tarry.store.audit import audit
from tarry.store.folder import Folder
from tarry.testing.memory import MemoryPoster
from tests.erasing.test_erasing import files_with, tables_with
from tests.released import agent
from tests.remembering.test_notes import use

DAY = 86_400
# For each address, these are one of its write's ids, and texts that no other address has.
RELEASED = {
    "a:approved": ("released00000b", ['"v2"', "7d8e8901d1325c59"]),
    "a:debounced": ("question", ["chatter"]),
    "a:edits": ("wrong", ["odd ", '"wrong"', '"typo"']),
    "a:open": ("queued", ["deploy", '"queued"']),
    "a:recovered": ("second", ['"second"']),
    "a:reminder": ("released000003", ["Look."]),
    "a:undelivered": ("question", ["hello"]),
    "a:waiting": ("released000007", ['"v1"', "a2c311a69c4e7292"]),
}


class WatchedModel(OfflineModel):
    """The offline model, which also keeps each request as one text."""

    def __init__(self):
        self.requests = []

    def start(self):
        return WatchedConversation(self.requests)


class WatchedConversation(OfflineConversation):
    def __init__(self, requests):
        super().__init__()
        self._requests, self._texts = requests, []

    def append(self, message, header=""):
        super().append(message, header)
        self._texts += [message.text, *[call.name for call in message.calls]]

    async def complete(self, system, tools, on_text):
        self._requests.append("\n".join([system, *self._texts]))
        return await super().complete(system, tools, on_text)


class Chat(MemoryPoster):
    """It refuses at first, since even a quiesced host posts the replies that wait."""

    is_down = True

    async def post(self, url, body, headers):
        if self.is_down:
            raise PostError("HTTP 503")
        await super().post(url, body, headers)


class Upgrade:
    """Today's host on the released data. It starts quiesced, and leaves a sound store."""

    def __init__(self, backend, folder):
        self.backend, self.folder = backend, folder
        self.ran, self.chat, self.model = [], Chat(), WatchedModel()

    @asynccontextmanager
    async def open(self, seconds_later=10, **options):
        today = attrs.evolve(agent.config(self.ran).agents["a"], model=self.model, **options)
        agents = {"a": today, "b": tarry.AgentConfig(model="offline")}
        config = tarry.Config(agents=agents, folder=self.folder.parent)
        start = agent.WRITTEN_AT + seconds_later
        platform = agent.platform(self.backend, self.folder, self.chat, "today", start)
        async with tarry.open_host(config, platform=platform) as self.host:
            with trio.fail_after(120):
                yield self.host
        assert audit(self.backend, Folder(self.folder)).problems == []

    async def resume(self):
        self.chat.is_down = False
        await self.host.resume()
        await trio.sleep(5)

    def posted(self, address):
        return [post.body["text"] for post in self.chat.posts if post.body["agent"] == address]

    async def names(self):
        return [each.address for each in await self.host.addresses()]

    async def next_request(self, address):
        await self.host.ask(address, "Next")
        return self.model.requests[-1]


@pytest.fixture
def upgrade(backend, folder):
    return Upgrade(backend, folder)


async def test_listing_exporting_and_importing(upgrade, autojump_clock):
    async with upgrade.open() as host:
        pages = [await host.addresses(limit=3)]
        while len(pages[-1]) == 3:
            pages.append(await host.addresses(after=pages[-1][-1].address, limit=3))
        listed = {each.address: each for page in pages for each in page}
        assert ([len(page) for page in pages], list(listed)) == ([3, 3, 2], list(RELEASED))
        sizes = [(it.entries, it.queued) for it in listed.values()]
        assert sizes == [(4, 1), (1, 0), (3, 0), (2, 1), (0, 2), (4, 0), (2, 0), (4, 0)]
        assert listed["a:edits"].last_activity_at == "2027-01-15T08:00:00.000Z"
        assert [it.address for it in await host.addresses("a:re")] == ["a:recovered", "a:reminder"]

        edits = (await host.export("a:edits")).messages
        assert [it["seq"] for it in edits] == [3, 4, 5]
        assert [it["content"] for it in edits[:2]] == ["new", "odd \0 text 😀"]
        markdown = (await host.export("a:reminder", "markdown")).markdown
        assert all(it in markdown for it in ("set_reminder", "Look.", "released000005 is set"))

        for address in ("a:edits", "a:reminder", "a:waiting"):
            await host.import_history(f"{address}-copy", (await host.export(address)).messages)
            original, copy = await host.history(address), await host.history(f"{address}-copy")
            assert [(it.role, it.text) for it in copy] == [(it.role, it.text) for it in original]
        await host.import_history("a:open-copy", (await host.export("a:open")).messages)
        assert any("unknown" in it.text for it in await host.history("a:open-copy"))
        for address in ("a:edits", "a:recovered"):
            with pytest.raises(ConflictError):
                await host.import_history(address, edits)
        await upgrade.resume()
        assert not any(post.body["agent"].endswith("-copy") for post in upgrade.chat.posts)
        assert upgrade.ran == ["rollback v2"]
        assert "new\nodd" in await upgrade.next_request("a:edits-copy")


async def test_reset_settings_and_a_hand_over(upgrade, autojump_clock):
    async with upgrade.open() as host:
        with pytest.raises(ConflictError, match="in a turn"):
            await host.reset("a:open")
        assert await host.reset("a:edits") == 5
        await host.settings("a:undelivered", context="Answer in French.")
        await host.pause("a:recovered")
        await host.pause("a:approved")
        await upgrade.resume()
        assert "odd" not in await upgrade.next_request("a:edits")
        assert "French" not in upgrade.model.requests[-1]
        request = await upgrade.next_request("a:undelivered")
        assert "Answer in French." in request and "hello" in request

        assert (upgrade.ran, upgrade.posted("a:recovered")) == ([], [])
        await host.say("a:recovered", "A person here.")
        await host.unpause("a:recovered")
        await host.unpause("a:approved")
        await trio.sleep(5)
        assert (upgrade.ran, upgrade.posted("a:recovered")) == (["rollback v2"], ["A person here."])
        request = await upgrade.next_request("a:recovered")
        assert "first\nsecond" in request and "A person here." in request


async def test_undo_withdraws_a_released_turns_approval_reminder_and_reply(upgrade, autojump_clock):
    undone = ["a:approved", "a:edits", "a:reminder", "a:undelivered", "a:waiting"]
    async with upgrade.open(seconds_later=590) as host:
        for address in undone:
            await host.undo(address)
        assert await host.features.approvals.pending() == []
        await upgrade.resume()
        await trio.sleep(70)
        assert upgrade.ran == []
        assert {it: upgrade.posted(it) for it in undone} == {it: [] for it in undone}
        assert len(await host.history("a:reminder")) == 4
        request = await upgrade.next_request("a:reminder")
        assert "/tool set_reminder" in request and "released000005" not in request


async def test_each_address_is_erased_with_its_waiting_work(upgrade, autojump_clock):
    async with upgrade.open() as host:
        for address, (write_id, texts) in RELEASED.items():
            for text in texts:
                assert files_with(upgrade.folder, text) or await tables_with(host, text)
            await host.erase(address)
            assert (await host.send(address, texts[0], id=write_id)).duplicate
            for text in (address, *texts):
                assert (files_with(upgrade.folder, text), await tables_with(host, text)) == ([], [])
            assert await upgrade.names() == [name for name in RELEASED if name > address]
        await upgrade.resume()
        await trio.sleep(70)
        assert (upgrade.ran, upgrade.chat.posts, upgrade.model.requests) == ([], [], [])


async def test_keep_days_goes_by_released_dates_and_spares_waiting_work(upgrade, autojump_clock):
    """The host looks every 10 s. Everything was stored in the first second."""
    async with upgrade.open(seconds_later=75, keep_days=100 / DAY) as host:
        await upgrade.resume()
        await trio.sleep(20)
        assert await upgrade.names() == list(RELEASED)
        await trio.sleep(10)
        # The others have had a turn since the upgrade, or wait for a reminder or an approval.
        assert set(RELEASED) - set(await upgrade.names()) == {"a:edits", "a:undelivered"}
        assert upgrade.posted("a:undelivered") == ["[offline model] hello"]
        assert files_with(upgrade.folder, "a:edits") == await tables_with(host, "a:edits") == []


async def test_keep_days_spares_undelivered_replies(upgrade, autojump_clock):
    async with upgrade.open(seconds_later=200, keep_days=100 / DAY) as host:
        await host.resume()
        await trio.sleep(25)
        assert await upgrade.names() == list(RELEASED)


async def test_keep_days_counts_a_retraction_that_came_after_the_history(upgrade, autojump_clock):
    with closing(upgrade.backend.connect(write=True)) as db:
        db.begin(write=True)
        db.query("UPDATE entries SET at = at + 150 WHERE id = 'oops'")
        db.commit()
    async with upgrade.open(seconds_later=200, keep_days=100 / DAY):
        await upgrade.resume()
        await trio.sleep(20)
        assert set(RELEASED) - set(await upgrade.names()) == {"a:undelivered"}


async def test_notes_prompt_files_and_skills(upgrade, tmp_path, autojump_clock):
    (persona := tmp_path / "persona.md").write_text("Be a goose.")
    (skill := tmp_path / "skills/geese").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Counts geese.\n---\nCount the legs.")
    async with upgrade.open(memory="agent", system_files=["persona.md"], skills="skills") as host:
        await upgrade.resume()
        request = await upgrade.next_request("a:undelivered")
        assert all(it in request for it in ("Be a goose.", "geese: Counts geese.", "hello"))
        persona.write_text("Be a swan.")
        assert "Be a swan." in await upgrade.next_request("a:undelivered")
        assert "Count the legs." in await use(host, "a:reminder", "load_skill", name="geese")

        await use(host, "a:edits", "write_note", name="flock", text="Nine geese.")
        assert [note.address for note in await host.features.memory.page("a")] == ["a:edits"]
        assert "Nine geese." in await use(host, "a:waiting", "search_notes", query="flock")
        await host.erase("a:edits")
        assert await host.features.memory.page("a") == []


async def test_a_job_and_a_delegated_task(upgrade, autojump_clock):
    @tarry.background
    async def reindex() -> str:
        await trio.sleep(10)
        return "Indexed."

    async def writes_with(address, text):
        return [it for it in await host.history(address) if it.write_id and text in it.text]

    tools = [*agent.config(upgrade.ran).agents["a"].tools, reindex]
    async with upgrade.open(tools=tools, may_delegate=["b"]) as host:
        await upgrade.resume()
        await use(host, "a:edits", "reindex")
        assert [job.agent for job in await host.features.jobs.list()] == ["a:edits"]
        await use(host, "a:open", "delegate", agent="b", task="Count the geese.")
        await trio.sleep(15)
        assert len(await writes_with("a:edits", "Indexed.")) == 1
        assert len(await writes_with("a:open", "[offline model] Count the geese.")) == 1
        assert "Indexed." in upgrade.posted("a:edits")[-1]
        [child] = await host.addresses("b:")
        assert (await host.erase("a:open")).erased == ("a:open", child.address)
