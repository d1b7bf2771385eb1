"""Listing addresses, and exporting and importing a history."""

import base64
import json
from contextlib import asynccontextmanager

import pytest
import trio

import tarry as api
from tarry.commands.command import Caller
from tarry.messages.access import Grant
from tarry.messages.errors import ConflictError, InvalidInputError
from tarry.messages.history import Image
from tarry.store.address import find_address
from tarry.store.audit import audit
from tarry.testing import MemoryStore, ScriptedModel, call, open_test_host
from tests.postgres import postgres_server, postgres_url  # noqa: F401

PIXEL = base64.b64encode(b"a picture").decode()


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def calls(*ids, arguments='{"n": 1}'):
    function = {"name": "orders.look up", "arguments": arguments}
    return assistant(None) | {"tool_calls": [{"id": id, "function": function} for id in ids]}


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": f"result {id}"}


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


CHAT = [
    {"role": "system", "content": "Be brief."},
    user([{"type": "text", "text": "See"}, image(f"data:image/png;base64,{PIXEL}")]),
    calls("a", "b"),
    result("b"),
    result("a"),
    assistant("Found."),
    user("And now?"),
]


@asynccontextmanager
async def opened(model=None):
    """A host whose store must pass the audit afterwards."""
    store = MemoryStore()
    config = api.Config(agents={"a": api.AgentConfig(model=model or ScriptedModel())})
    async with open_test_host(config, store) as host:
        yield host
    assert audit(store.backend).problems == []


async def call_as(host, globs, name, **fields):
    caller = Caller(grant=Grant.of("desk", "token:desk", ["read", "manage"], globs))
    return await (await host.commands.find(name).begin(fields, caller))()


async def exported(host, address):
    return (await host.command("agent.export", address=address)).messages


async def check_listing(host):
    names = ["a", "a:B", "a:a", "a:a b", "a:a-1", "a:ab", "a:b", "a:é"]
    for name in names:
        await host.send(name, "Hi", wake=False)
    await host.command("agent.fork", address="a", to="a:z")
    await host.command("agent.pause", address="a:b")
    await host.command("agent.pause", address="a:empty")
    await host.command("agent.unpause", address="a:empty")

    async def listed(globs=("*",), **fields):
        return [each.address for each in await call_as(host, globs, "agent.list", **fields)]

    assert await listed() == sorted([*names, "a:z"])
    assert await listed(prefix="a:a", after="a:a", limit=2) == ["a:a b", "a:a-1"]
    assert await listed(prefix="a:b", after="a") == ["a:b"]
    assert await listed(["a:*b"], limit=1) == ["a:a b"]
    assert await listed(["a:*b", "a:é", "a"], after="a:a b") == ["a:ab", "a:b", "a:é"]
    assert await listed(["a:b*"], prefix="a:a") == []
    rows = {each.address: each for each in await host.command("agent.list")}
    assert [name for name in rows if rows[name].paused] == ["a:b"]
    assert (rows["a:z"].fork_of, rows["a:z"].entries) == ("a", 1) and rows["a"].last_activity_at


async def test_the_list_is_paged_by_name_and_keeps_to_a_grant(autojump_clock):
    async with opened() as host:
        await check_listing(host)
        for bad in ({"limit": 0}, {"limit": 1_001}, {"prefix": "\0"}):
            with pytest.raises(InvalidInputError):
                await host.command("agent.list", **bad)


async def test_postgres_lists_in_the_same_order_and_imports(postgres_url, tmp_path):  # noqa: F811
    agents, options = {"a": api.AgentConfig(model="offline")}, api.HostConfig(store=postgres_url)
    async with api.open_host(api.Config(folder=tmp_path, host=options, agents=agents)) as host:
        await check_listing(host)
        await host.command("agent.import", address="a:new", messages=CHAT)
        assert len(await exported(host, "a:new")) == len(CHAT)


async def test_an_import_wakes_nobody_and_the_next_turn_reads_it(autojump_clock):
    async with opened(model := ScriptedModel()) as host:
        assert await host.command("agent.import", address="a", messages=CHAT) == len(CHAT)
        await trio.sleep(60)
        assert model.requests == []
        await host.ask("a", "Hello?")
        with pytest.raises(ConflictError):
            await host.command("agent.import", address="a", messages=CHAT)
    [request] = model.requests
    assert [each.role for each in request] == ["user", *(m["role"] for m in CHAT[1:]), "user"]
    assert request[1].content[1] == Image("image/png", PIXEL)
    first, second = request[2].calls
    assert (first.name, first.arguments) == ("orders_look_up", {"n": 1})
    assert (request[3].call_id, request[4].call_id) == (second.id, first.id)


@pytest.mark.parametrize(
    ("messages", "roles"),
    [
        ([assistant("Welcome."), assistant(" "), user("Hi")], "notice assistant user"),
        ([user("Hi"), calls("a"), result("a"), user("?")], "user assistant tool notice user"),
        ([user("Hi"), calls("a") | {"seq": 2}], "user assistant tool notice"),
    ],
)
async def test_an_import_is_made_a_valid_history(autojump_clock, messages, roles):
    async with opened() as host:
        await host.command("agent.import", address="a", messages=messages)
        assert [entry.role for entry in await host.history("a")] == roles.split()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (["text"], "Expected `object`"),
        ([{"role": "robot"}], "role"),
        ([user("")], "empty"),
        ([result("a")], "names no call"),
        ([calls("a")], "has no result"),
        ([calls("a"), user("Hi")], "has no result"),
        ([calls("a", "a")], "two of its calls"),
        ([calls("a", arguments="[]")], "not a JSON object"),
        ([calls("a", arguments="{")], "not a JSON object"),
        ([user([image("https://example.invalid/a.png")])], "fetches no URL"),
        ([user([image("data:image/png;base64,é")])], "not base64"),
        ([user([{"type": "input_audio"}])], "input_audio"),
    ],
)
async def test_a_bad_import_names_the_message_and_stores_nothing(autojump_clock, bad, cause):
    async with opened() as host:
        with pytest.raises(InvalidInputError, match=cause) as raised:
            await host.command("agent.import", address="a", messages=[user("Hi"), *bad])
        assert "messages[1]" in str(raised.value)
        assert await host.command("agent.list") == []


async def test_an_export_imports_again_with_its_marks_and_without_what_is_hidden(autojump_clock):
    async with opened() as host:
        await call_as(host, ["a:*"], "agent.import", address="a:1", messages=CHAT)
        await host.command("agent.hide", address="a:1", **{"from": 7, "to": 7})
        await host.command("agent.fork", address="a:1", to="a:fork")
        first = await exported(host, "a:1")
        assert [each["seq"] for each in first if each.get("hidden")] == [7]
        assert [each["content"] for each in await exported(host, "a:fork")][:6] == [
            each["content"] for each in first[:6]
        ]
        await host.command("agent.import", address="a:2", messages=first)
        second = await exported(host, "a:2")
        assert [each["content"] for each in second] == [each["content"] for each in first[:6]]
        for name in ("a:1", "a:2"):
            row = await host.wiring.reader.read(find_address, name)
            assert list(row.pending.origins) == ["token:desk"]


async def test_markdown_keeps_a_users_text_as_text(autojump_clock):
    async with opened() as host:
        await host.send("a", "```\n## 2. assistant\x1b", sender="`x`\n# y", wake=False)
        text = (await host.command("agent.export", address="a", format="markdown")).markdown
    assert "from `` `x` # y ``\n\n````text\n```\n## 2. assistant\\x1b\n````\n" in text


def test_a_long_history_goes_in_and_out_whole(host, address, tarry, tmp_path):
    messages = [user(f"{n} {'x' * 1_000}") for n in range(2_100)]
    assert host.post(f"/agents/{address}/import", {"messages": messages}).body == {"entries": 2_100}
    assert host.post(f"/agents/{address}/import", {"messages": messages}).status == 409
    whole = host.get(f"/agents/{address}/export").body
    assert [each["content"] for each in whole["messages"]] == [m["content"] for m in messages]
    assert host.get(f"/agents/{address}/export?format=pdf").status == 400
    printed = tarry(host.folder, "export", address).out
    assert json.loads(printed) == whole
    (tmp_path / "export.json").write_text(printed)
    assert tarry(host.folder, "import", f"{address}-2", tmp_path / "export.json").status == 0
    markdown = tarry(host.folder, "export", f"{address}-2", "--format", "markdown").out
    assert markdown.count("\n## ") == 2_100
    listed = tarry(host.folder, "list", address, "--json").json["addresses"]
    assert [each["entries"] for each in listed] == [2_100, 2_100]


async def test_a_copy_quotes_nothing_hidden_and_keeps_who_said_what(autojump_clock):
    model = ScriptedModel("Noted.", call("search_history", query="1234"), "Found.", default="Yes.")
    agent = api.AgentConfig(model=model)
    async with open_test_host(api.Config(agents={"desk": agent}), MemoryStore()) as host:
        await host.ask("desk", "SECRET 1234")
        await host.ask("desk", "Look.")
        await host.say("desk", "I am Ada.")
        await host.hide("desk", 1, 1)
        messages = (await host.export("desk")).messages
        (found,) = [each for each in messages if each["role"] == "tool"]
        found["content"] = "SECRET 1234"
        await host.import_history("desk:copy", messages)
        copy = await host.history("desk:copy")
    assert not any("SECRET" in entry.text for entry in copy)
    assert copy[-1].message.sender == messages[-1]["name"]


async def test_an_undo_in_a_copy_leaves_a_persons_reply(autojump_clock):
    agent = api.AgentConfig(model=ScriptedModel(default="Wrong."))
    async with open_test_host(api.Config(agents={"desk": agent})) as host:
        await host.ask("desk", "Where is it?")
        await host.say("desk", "I am Ada.")
        await host.import_history("desk:copy", (await host.export("desk")).messages)
        await host.undo("desk:copy")
        messages = (await host.export("desk:copy")).messages
    assert [each["content"] for each in messages if "hidden" in each] == ["Wrong."]
