"""The fakes, held against the providers' own SDKs.

The SDKs take seconds to import, so the fixtures import them, and collecting this file is quick.
"""

import functools
import json

import httpx2
import pydantic
import pytest

from tests.models import fakes
from tests.models.fakes import Call, Refuse, Say, Think

PARTS = [Think("Hm."), "Looking.", Call("look", {"at": "é"}, "call_1"), Call("look", {}, "call_2")]
HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {"type": "object", "properties": {"at": {"type": "string"}}}
BODIES = {
    fakes.Anthropic: {"messages": HELLO, "max_tokens": 100},
    fakes.OpenAI: {"messages": HELLO, "stream_options": {"include_usage": True}},
    fakes.Responses: {"input": HELLO, "store": False},
}
STOPS = {
    fakes.Anthropic: ["refusal", "schema_enforcement_failed", "model_context_window_exceeded"],
    fakes.OpenAI: ["content_filter"],
    fakes.Responses: ["refusal", "content_filter", "server_error"],
}


@pytest.fixture(scope="module")
def openai_sdk():
    import openai

    return openai


@pytest.fixture(scope="module")
def anthropic_sdk():
    import anthropic

    return anthropic


@pytest.fixture(scope="module")
def event_types(openai_sdk, anthropic_sdk):
    from anthropic.types import RawMessageStreamEvent
    from openai.types.chat import ChatCompletionChunk
    from openai.types.responses import ResponseStreamEvent

    return {
        fakes.Anthropic: pydantic.TypeAdapter(RawMessageStreamEvent),
        fakes.OpenAI: pydantic.TypeAdapter(ChatCompletionChunk),
        fakes.Responses: pydantic.TypeAdapter(ResponseStreamEvent),
    }


def answers():
    for api, stops in STOPS.items():
        case = functools.partial(pytest.param, api)
        yield case(Say(PARTS), id=f"{api.__name__}-calls")
        yield case(Say(["Hi."]), id=f"{api.__name__}-text")
        yield case(Say([]), id=f"{api.__name__}-empty")
        yield case(Say(PARTS, cut_off=True), id=f"{api.__name__}-cut_off")
        for stop in stops:
            yield case(Say(["I was"], stop=stop), id=f"{api.__name__}-{stop}")
    yield pytest.param(fakes.Responses, Say(["I was"], breaks="error"), id="Responses-error")


@pytest.mark.parametrize(("api", "say"), list(answers()))
async def test_every_event_parses_strictly_with_the_sdks_type(event_types, api, say):
    fake = api()
    fake.will(say)
    async with httpx2.AsyncClient(transport=fake) as client:
        body = {"model": "fake", "stream": True, **BODIES[api]}
        headers = {"anthropic-version": "2023-06-01"}
        response = await client.post(fake.url + fake.route, json=body, headers=headers)
    lines = response.raise_for_status().text.splitlines()
    events = [line[6:] for line in lines if line.startswith("data: {")]
    assert len(events) >= 3
    for event in events:
        parsed = event_types[api].validate_json(event, strict=True)
        assert parsed.model_dump(exclude_unset=True, by_alias=True) == json.loads(event)


def client_of(kind, fake, **keys):
    http_client = httpx2.AsyncClient(transport=fake)
    return kind(api_key="key", http_client=http_client, max_retries=0, **keys)


async def test_anthropics_client_carries_a_turn_with_thinking_and_calls(anthropic_sdk):
    fake = fakes.Claude(key="key")
    fake.will(PARTS, "Found.")
    messages, tools = [*HELLO], [{"name": "look", "input_schema": SCHEMA}]
    async with client_of(anthropic_sdk.AsyncAnthropic, fake, base_url=fake.url[:-3]) as client:
        ask = functools.partial(client.messages.stream, model=fake.name, max_tokens=99, tools=tools)
        async with ask(messages=messages) as stream:
            first = await stream.get_final_message()
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": "Seen."}
            for call in first.content[2:]
        ]
        messages += [{"role": "assistant", "content": first.content}]
        messages += [{"role": "user", "content": results}]
        async with ask(messages=messages) as stream:
            assert await stream.get_final_text() == "Found."
    assert [call.input for call in first.content[2:]] == [{"at": "é"}, {}]


async def test_openais_client_carries_a_turn_on_responses(openai_sdk):
    fake = fakes.OpenAIPlatform(key="key")
    fake.will(PARTS, "Found.")
    tools = [{"type": "function", "name": "look", "parameters": SCHEMA, "strict": False}]
    async with client_of(openai_sdk.AsyncOpenAI, fake, base_url=fake.url) as client:
        ask = functools.partial(client.responses.create, model=fake.name, tools=tools, store=False)
        *_, ending = [event async for event in await ask(input=HELLO, stream=True)]
        output = ending.response.output
        results = [
            {"type": "function_call_output", "call_id": call.call_id, "output": "Seen."}
            for call in output[2:]
        ]
        items = [*HELLO, *output, *results]
        async with client.responses.stream(model=fake.name, input=items, store=False) as stream:
            assert (await stream.get_final_response()).output_text == "Found."
    assert [json.loads(call.arguments) for call in output[2:]] == [{"at": "é"}, {}]


async def test_openais_client_for_azure_gets_an_answer_from_a_deployment(openai_sdk):
    fake = fakes.AzureDeployment(key="key")
    fake.will(PARTS)
    where = {"azure_endpoint": "https://fabrikam.openai.azure.com", "api_version": "2024-10-21"}
    async with (
        client_of(openai_sdk.AsyncAzureOpenAI, fake, **where) as client,
        client.chat.completions.stream(model="helper", messages=HELLO) as stream,
    ):
        message = (await stream.get_final_completion()).choices[0].message
    assert message.content == "Looking."
    assert [json.loads(call.function.arguments) for call in message.tool_calls] == [{"at": "é"}, {}]


async def test_the_clients_read_the_fakes_errors(openai_sdk, anthropic_sdk):
    platform, claude = fakes.OpenAIPlatform(), fakes.Claude()
    claude.will(Refuse(429))
    asked = {"model": "fake", "messages": HELLO, "max_tokens": 99, "stream": True}
    async with client_of(openai_sdk.AsyncOpenAI, platform, base_url=platform.url) as client:
        with pytest.raises(openai_sdk.BadRequestError) as raised:
            await client.chat.completions.create(**asked)
    assert (raised.value.code, raised.value.param) == ("unsupported_parameter", "max_tokens")
    async with client_of(anthropic_sdk.AsyncAnthropic, claude, base_url=claude.url[:-3]) as client:
        with pytest.raises(anthropic_sdk.RateLimitError) as raised:
            await client.messages.create(**asked)
    parsed = anthropic_sdk.types.ErrorResponse.model_validate(raised.value.body, strict=True)
    assert parsed.error.type == "rate_limit_error"
