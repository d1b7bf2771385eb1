"""Each real server works from a name, a URL and a key, and so does a proxy in front of it."""

import base64
import struct

import httpx2
import pytest
import trio

from tarry import Image, Text
from tarry.messages.history import Document
from tests.models import fakes
from tests.models.conftest import alerts
from tests.models.fakes import Call, Refuse, Think

PICTURE = Image("image/png", base64.b64encode(b"\x89PNG\r\n\x1a\n of a goose").decode())
REPORT = Document("application/pdf", base64.b64encode(b"%PDF-1.7 on geese").decode(), "geese.pdf")
# A proxy has its own form of URL, so it hides the difference between Azure's two.
PROXIED = [server for server in fakes.SERVERS if server is not fakes.AzureDeployment]
BLIND = (fakes.DeepSeek, fakes.Vllm, fakes.LlamaCpp)
READ_PDFS = (fakes.OpenAIPlatform, fakes.Anthropic, fakes.Gemini, fakes.Mistral, fakes.OpenRouter)
# At these servers, only a trial shows whether a model takes images or PDFs.
TRIALS = {
    fakes.DeepSeek: 1,
    fakes.Azure: 1,
    fakes.AzureDeployment: 1,
    fakes.Vllm: 2,
    fakes.LlamaCpp: 2,
}


async def look(place: str) -> str:
    await trio.sleep(10)
    return f"Geese in the {place}."


async def read(page: int) -> str:
    return f"Page {page}: " + "data " * 700


async def rollback(version: int) -> str:
    return f"Back at version {version}."


AGENT = {"tools": [look, read, rollback], "approve": ["rollback"], "context_tokens": 20_000}


async def converse(host, fake, address):
    """Goes through all that a server may trip on, and checks that the model saw each part."""

    async def ask(*content):
        with trio.fail_after(30):
            return (await host.ask(address, content=content)).text

    north, south = (Call("look", {"place": place}, place) for place in ("north", "south"))
    fake.will([Think("Both at once."), "Looking.", north, south], [Think("So."), "Two flocks."])
    await host.send(address, "Where are the geese?")
    await trio.sleep(5)
    assert await ask(Text("And how many?")) == "Two flocks."

    fake.will([Think("Risky."), Call("rollback", {"version": 3})], "I have asked.", "It is back.")
    assert await ask(Text("Roll back.")) == "I have asked."
    (approval,) = await host.features.approvals.pending()
    await host.features.approvals.decide(approval.id, "approve")
    await trio.sleep(5)
    assert (await host.history(address))[-1].text == "It is back."

    assert await ask(Text("See this picture."), PICTURE) == "Done."
    assert await ask(Text("Read this report."), REPORT) == "Done."
    shown = fake.requests[-1].text
    for text in (
        *("Where are the geese?", "Geese in the north.", "Geese in the south.", "And how many?"),
        *("Roll back.", "Back at version 3.", "See this picture.", "Read this report."),
    ):
        assert text in shown
    assert (PICTURE.data in shown) == (type(fake) not in BLIND)
    reads_pdfs = isinstance(fake, READ_PDFS) and not isinstance(fake, fakes.Azure)
    assert (REPORT.data if reads_pdfs else 'geese.pdf\\" is not shown') in shown

    fake.will(*[[Think("More."), Call("read", {"page": page})] for page in range(18)], "All read.")
    before = len(fake.requests)
    assert await ask(Text("Read every page.")) == "All read."
    assert any(request.is_summary for request in fake.requests[before + 1 :])
    assert "Read every page." in fake.requests[-1].text and fake.summary in fake.requests[-1].text
    assert alerts(host) == []


async def converse_twice(fleet, fake):
    """Returns what the server rejected before a restart. After it, nothing may be rejected."""
    async with fleet.host(fake, **AGENT) as host:
        await converse(host, fake, "a:first")
        (learnt,) = host.status().models
    assert bool(learnt.learnt) == bool(fake.invalid)
    rejected, fake.invalid = fake.invalid, []
    async with fleet.host(fake, **AGENT) as host:
        await converse(host, fake, "a:second")
        assert host.status().models == (learnt,)
    assert fake.invalid == []
    return rejected


@pytest.mark.parametrize("server", fakes.SERVERS)
async def test_a_server_at_its_own_url_needs_next_to_no_trial(fleet, autojump_clock, server):
    rejected = await converse_twice(fleet, fleet.add(server))
    assert len(rejected) <= TRIALS.get(server, 0), rejected


@pytest.mark.parametrize("server", PROXIED)
async def test_a_server_behind_a_proxy_is_learnt_from_its_rejections(fleet, autojump_clock, server):
    rejected = await converse_twice(fleet, fleet.add(server, is_behind_proxy=True))
    assert len(rejected) <= 5, rejected


@pytest.mark.parametrize("server", fakes.SERVERS)
async def test_each_servers_words_for_a_full_context_are_understood(fleet, autojump_clock, server):
    fake = fleet.add(server)
    fake.window_tokens = 9_000
    async with fleet.host(fake, context_tokens=20_000) as host:
        for _ in range(20):
            with trio.fail_after(30):
                assert (await host.ask("a", "word " * 500)).text == "Done."
        assert alerts(host) == ["context-overflow"]


@pytest.mark.parametrize("server", fakes.SERVERS)
async def test_an_alert_gives_the_cause_from_each_shape_of_error(fleet, autojump_clock, server):
    fake = fleet.add(server)
    fake.will(Refuse(403, "Your region is not served."))
    async with fleet.host(fake) as host:
        assert (await host.ask("a", "Hello")).text == "Done."
        (alert,) = host.status().alerts
    assert alert.kind == "model-refused" and "Your region is not served." in alert.reason


async def test_the_words_that_mistral_quotes_are_not_taken_for_its_own(fleet, autojump_clock):
    """Mistral rejects the reasoning of the server that had its name before, and quotes it."""
    old = fleet.add(fakes.DeepSeek, name="house")
    old.will([Think("The context window and the API key matter."), Call("look", {"place": "sky"})])
    async with fleet.host(old, **AGENT) as host:
        await host.ask("a", "Look up.")
    new = fleet.add(fakes.Mistral, is_behind_proxy=True, name="house")
    async with fleet.host(new, **AGENT) as host:
        assert (await host.ask("a", "And now?")).text == "Done."
        assert alerts(host) == []
    assert any("reasoning_content" in reason for reason in new.invalid)


@pytest.mark.parametrize("is_behind_proxy", [False, True])
@pytest.mark.parametrize("server", [fakes.Claude, fakes.OpenAIPlatform, fakes.Azure])
async def test_a_reasoning_model_works_with_the_options_of_an_older_one(
    fleet, autojump_clock, server, is_behind_proxy
):
    fake = fleet.add(server, is_behind_proxy=is_behind_proxy)
    older = {"options": {"temperature": 0.2}, "max_output_tokens": 2_000}
    async with fleet.host(fake, **AGENT, **older) as host:
        await converse(host, fake, "a")
        assert "without temperature" in host.status().models[0].learnt
    assert fake.requests[-1].most_output == 2_000


@pytest.mark.parametrize(
    "options",
    [
        {"thinking": {"type": "enabled", "budget_tokens": 1_024}},
        {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
    ],
    ids=["manual_thinking", "long_cache"],
)
async def test_anthropics_options_that_bind_the_history_work(fleet, autojump_clock, options):
    fake = fleet.add(fakes.Anthropic)
    async with fleet.host(fake, **AGENT, options=options, system="Be brief.") as host:
        await converse(host, fake, "a")
    assert all(options.items() <= request.body.items() for request in fake.turns)


@pytest.mark.parametrize("is_behind_proxy", [False, True])
@pytest.mark.parametrize("server", PROXIED)
async def test_loose_and_many_tools_leave_the_agent_able_to_answer(
    fleet, autojump_clock, server, is_behind_proxy
):
    def numbered(number):
        async def tool(rows: list) -> str:
            return f"{len(rows)} rows."

        tool.__name__ = f"tool_{number}"
        return tool

    fake = fleet.add(server, is_behind_proxy=is_behind_proxy)
    call = Call("tool_0", {"rows": [1, 2]})
    fake.default = lambda request: "Done." if "2 rows." in request.text else call
    async with fleet.host(fake, tools=[numbered(number) for number in range(140)]) as host:
        with trio.fail_after(30):
            assert (await host.ask("a", "Count these.")).text == "Done."
        assert len(alerts(host)) == (1 if fake.most_tools else 0)
    assert "2 rows." in fake.requests[-1].text and len(fake.requests[-1].tools) >= 128


def tool_of(api, schema, name="look"):
    return {
        fakes.Claude: {"name": name, "input_schema": schema},
        fakes.OpenAI: {"type": "function", "function": {"name": name, "parameters": schema}},
        fakes.Responses: {"type": "function", "name": name, "parameters": schema, "strict": False},
    }[api]


def invalid_requests():
    """These are faults that the host never makes, so no other test shows that they are caught."""
    either = {"type": "object", "anyOf": [{"required": ["a"]}]}
    loose = {"type": "object", "properties": {"rows": {"type": "array"}}}
    for api in (fakes.Claude, fakes.OpenAI, fakes.Responses):
        yield api, {"tools": [tool_of(api, either)]}, "at the top level"
    for api in (fakes.OpenAI, fakes.Responses):
        yield api, {"tools": [tool_of(api, loose)]}, "array schema missing items"
    short = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    long = {"type": "ephemeral", "ttl": "1h"}
    yield fakes.Claude, {"system": [short], "cache_control": long}, "must not come after"
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 2_001, 10)
    source = {
        "type": "base64",
        "media_type": "image/png",
        "data": base64.b64encode(header).decode(),
    }
    many = {"role": "user", "content": [{"type": "image", "source": source}] * 21}
    yield fakes.Claude, {"messages": [many]}, "many-image requests"
    yield fakes.Responses, {"store": True}, "must be false"
    yield fakes.Responses, {"max_tokens": 100}, "Unknown parameter"
    for item, words in (
        ({"type": "reasoning", "id": "rs_1_0", "summary": []}, "not persisted"),
        ({"type": "function_call_output", "call_id": "a", "output": "b"}, "No tool call found"),
    ):
        yield fakes.Responses, {"input": [item]}, words


@pytest.mark.parametrize(("api", "fields", "words"), list(invalid_requests()))
async def test_a_fake_rejects_what_its_provider_does(api, fields, words):
    fake, hello = api(), [{"role": "user", "content": "Hello"}]
    usual = {"input": hello, "store": False} if fake.api else {"messages": hello, "max_tokens": 99}
    async with httpx2.AsyncClient(transport=fake, headers={"anthropic-version": "1"}) as client:
        body = {"model": "fake", "stream": True, **usual, **fields}
        response = await client.post(fake.url + fake.route, json=body)
    assert response.is_client_error and words in response.json()["error"]["message"]
