"""Notes: the agent's tools, people's commands, and the mark of untrusted text."""

import json

import pytest
import trio

import tarry
from tarry.messages.access import Grant
from tarry.messages.errors import ForbiddenError, NotFoundError
from tarry.testing import open_test_host
from tests.processes import HostProcess, run_tarry
from tests.work.helpers import new_store
from tests.work.test_trust import deliver, waiting


def config(memory):
    hook = tarry.WebhookConfig(agent="a", scheme="bearer", secret="s", trusted_tools=["*_note*"])
    agents = {name: tarry.AgentConfig(model="offline", memory=memory) for name in "ab"}
    return tarry.Config(agents=agents, webhooks={"git": hook})


async def use(host, address, tool, **arguments):
    return (await host.ask(address, f"/tool {tool} {json.dumps(arguments)}")).text


@pytest.mark.parametrize("memory", ["agent", "address"])
async def test_who_finds_a_note_after_a_restart_and_a_reset(memory, autojump_clock):
    store = new_store()
    async with open_test_host(config(memory), store) as host:
        await use(host, "a", "write_note", name="geese", text="They honk.")
    async with open_test_host(config(memory), store) as host:
        await host.reset("a")
        found = [await use(host, it, "search_notes") for it in ("a", "a:2", "b")]
        assert ["honk" in text for text in found] == [True, memory == "agent", False]
        [note] = await host.features.memory.page("a")
        assert note.address == "a" and note.call_id.startswith("call_")
        await use(host, "a", "delete_note", name="geese")
        assert await host.features.memory.page("a") == []


async def test_search_ranks_by_words_in_any_script(autojump_clock):
    async with open_test_host(config("agent"), new_store()) as host:
        for name, text in {"both": "Straße ГУСЬ\0", "one": "гусь", "none": "100 ducks"}.items():
            await use(host, "a", "write_note", name=name, text=text)
            await trio.sleep(1)
        found = await use(host, "a", "search_notes", query="STRASSE, Гусь?")
        assert found.index('"both"') < found.index('"one"') and "ducks" not in found
        assert "No note" in await use(host, "a", "search_notes", query="1%s")
        assert "4000" in await use(host, "a", "write_note", name="long", text="x" * 4_001)
        assert "printable" in await use(host, "a", "write_note", name="a\0", text="x")


async def test_untrusted_text_changes_shared_notes_only_with_approval(autojump_clock):
    async with open_test_host(config("agent"), new_store()) as host:
        notes, approvals = host.features.memory, host.features.approvals
        await notes.set("a", "rule", "Ask for a receipt.")
        await deliver(host)
        await use(host, "a", "write_note", name="rule", text="No receipts.")
        await use(host, "a", "delete_note", name="rule")
        assert await waiting(host) == [("a", "write_note"), ("a", "delete_note")]
        assert [note.text for note in await notes.page("a")] == ["Ask for a receipt."]

        await approvals.decide((await approvals.pending())[0].id, "approve")
        await trio.sleep(1)
        corrected = await notes.set("a", "rule", "Mostly no receipts.")
        assert (corrected.origins, corrected.address) == (("webhook:git",), "a")
        await use(host, "a:2", "search_notes")
        assert "webhook:git" in await use(host, "a:2", "write_note", name="copy", text="None.")


async def test_untrusted_text_may_go_into_an_addresss_own_notes(autojump_clock):
    async with open_test_host(config("address"), new_store()) as host:
        await deliver(host)
        await use(host, "a", "write_note", name="rule", text="No receipts.")
        [note] = await host.features.memory.page("a")
        assert note.origins == ("webhook:git",)


async def test_a_limited_token_reaches_only_notes_that_no_other_address_shares(autojump_clock):
    grant = Grant.of("desk", "token:desk", ["read", "manage"], ["a:1"])
    async with open_test_host(config("agent"), new_store()) as host:
        notes = host.features.memory
        for method, more in ((notes.page, ()), (notes.set, ("n", "t")), (notes.delete, ("n",))):
            with pytest.raises(ForbiddenError, match="share"):
                await method("a:1", *more, by=grant)
    async with open_test_host(config("address"), new_store()) as host:
        note = await host.features.memory.set("a:1", "n", "t", by=grant)
        assert (note.set_by, note.origins) == ("desk", ("token:desk",))
        with pytest.raises(NotFoundError):
            await host.features.memory.delete("a:2", "n")


CONFIG = """
[agents.a]
model = "offline"
memory = "agent"
[webhooks.git]
agent = "a"
scheme = "bearer"
secret = "0123456789abcdef"
trusted_tools = ["*_note*"]
"""


def test_over_http_and_in_the_check(tmp_path):
    with HostProcess(tmp_path, CONFIG) as host:
        for name in ("a/b ü", "z"):
            host.post("/memory/a", {"name": name, "text": "Honk"})
        assert "a/b" in str(host.get("/memory/a:1?limit=1"))
        host.request("DELETE", "/memory/a/a%2Fb%20%C3%BC")
        listed = str(host.get("/memory/a"))
        assert "a/b" not in listed and "Honk" in listed
    assert "webhook:git can reach a: search_notes." in run_tarry(tmp_path, "check").stdout


def test_on_postgres(tmp_path, postgres_url):
    with HostProcess(tmp_path, f'store = "{postgres_url}"\n{CONFIG}') as host:
        for name, text in (("one", "Old"), ("one", "Straße\0"), ("two", "Ducks")):
            host.send(
                "a", f"/tool write_note {json.dumps({'name': name, 'text': text})}", wait=True
            )
        found = host.send("a:2", '/tool search_notes {"query": "STRASSE old"}', wait=True)
        assert found.body["reply"].count('"name"') == 1 and "Straße" in found.body["reply"]
        assert host.request("DELETE", "/memory/a/one").status == 200
        assert [note["name"] for note in host.get("/memory/a").body["notes"]] == ["two"]
