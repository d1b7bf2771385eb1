"""What the host sends to each kind of server, what it learns, and what that costs."""

import re
from itertools import pairwise

import httpx2
import pytest
import trio

import tarry
from tarry.actors.ports import ToolSpec
from tarry.models import prices
from tarry.models.schemas import mended
from tarry.process.check import check
from tests.models.conftest import alerts
from tests.models.fakes import Call, Events, Refuse, Say, Think, chunk

STRANGE = Refuse(400, "Das geht nicht.")
WEEK_SECONDS = 7 * 86_400


async def note(text: str = "") -> str:
    return f"noted {text}"


def learnt(host):
    return host.status().models[0].learnt


def tool(name, schema=None):
    async def function(arguments):
        return "done"

    return tarry.SchemaTool(name, schema or {"type": "object"}, function)


async def test_a_lesson_is_shown_outlasts_a_restart_and_is_forgotten_in_time(
    openai, autojump_clock
):
    refusal = Refuse(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    openai.fake.rejects = lambda request: refusal if "max_tokens" in request.body else None
    for pause, requests in ((0, 2), (60, 3), (WEEK_SECONDS, 5)):
        await trio.sleep(pause)
        async with openai.host(max_output_tokens=500) as host:
            await trio.sleep(1)
            assert bool(learnt(host)) is bool(pause)
            await host.ask("a", "Hello")
            assert learnt(host) == ("max_completion_tokens",) and not alerts(host)
        assert len(openai.fake.requests) == requests


@pytest.mark.parametrize(
    "is_wrong",
    [
        lambda messages: any(len(each.get("tool_call_id", "x" * 9)) != 9 for each in messages),
        lambda messages: ("tool", "user") in pairwise(each["role"] for each in messages),
        lambda messages: any(
            "tool_calls" in it and not it.get("reasoning_content") for it in messages
        ),
    ],
)
async def test_a_form_is_found_for_a_server_whose_words_are_unknown(
    openai, autojump_clock, is_wrong
):
    async def slow() -> str:
        await trio.sleep(5)
        return "slept"

    openai.fake.rejects = lambda request: STRANGE if is_wrong(request.messages) else None
    openai.fake.will(Call("slow"))
    async with openai.host(tools=[slow]) as host:
        await host.send("a", "Go")
        await trio.sleep(1)
        assert (await host.ask("a", "And this?")).text == "Done."
        assert learnt(host) and not alerts(host)
    assert "And this?" in openai.fake.requests[-1].last and "slept" in openai.fake.requests[-1].text


async def test_a_rejection_that_passes_teaches_nothing(openai, autojump_clock):
    openai.fake.will(Call("note"), STRANGE)
    async with openai.host(tools=[note]) as host:
        await host.ask("a", "Go")
        assert not learnt(host)


async def test_an_entry_that_the_fallback_rejects_is_still_shown_to_the_first_model(
    openai, autojump_clock
):
    is_down = True

    def rejects(request):
        if request.body["model"] == "fake":
            return Refuse(503) if is_down else None
        return STRANGE if "poison" in request.text else None

    openai.fake.rejects = rejects
    async with openai.host(fallback_model="openai:other") as host:
        await host.ask("a", "poison")
        assert "entry-rejected" in alerts(host) and "poison" not in openai.fake.requests[-1].text
        is_down = False
        await trio.sleep(120)
        await host.ask("a", "Hello")
    assert "poison" in openai.fake.requests[-1].text


def test_a_schema_is_mended_into_one_object():
    by_id = {
        "properties": {"id": {"type": "integer"}, "of": {"const": 1}},
        "required": ["id", "of"],
    }
    by_tags = {"properties": {"tags": {"type": "array"}, "of": {"const": 2}}, "required": ["of"]}
    schema = {"$defs": {"ById": by_id}, "oneOf": [{"$ref": "#/$defs/ById"}, by_tags]}
    spec = mended(ToolSpec("find", "Find it.", schema))
    assert spec.schema == {
        "$defs": {"ById": by_id},
        "type": "object",
        "properties": {
            "id": {"type": "integer"},
            "of": {"anyOf": [{"const": 1}, {"const": 2}]},
            "tags": {"type": "array", "items": {}},
        },
        "required": ["of"],
    }
    assert spec.description.endswith('["id","of"] or ["of"]')
    assert mended(ToolSpec("loop", "", {"$ref": "#/a", "a": {"$ref": "#/a"}})).schema["type"]


async def test_a_tool_that_is_rejected_is_set_aside_by_name_until_it_changes(world, autojump_clock):
    world.fake.rejects = lambda request: STRANGE if b"poison" in request.raw else None
    tools = [tool(f"t{number}") for number in range(9)]
    for mark, kinds in (("poison", ["tools-set-aside"]), ("mended", [])):
        odd = tool("odd", {"type": "object", "description": mark})
        async with world.host(tools=[*tools[:5], odd, *tools[5:]]) as host:
            assert (await host.ask("a", "Hello")).text == "Done."
            await host.ask("a:2", "Hello")
            assert alerts(host) == kinds
            assert all(each.data["tools"] == ["odd"] for each in host.status().alerts)
        assert len(world.fake.requests[-1].tools) == 12 - len(kinds)


async def test_the_most_tools_that_a_server_takes_is_found(world, autojump_clock):
    world.fake.rejects = lambda request: STRANGE if len(request.tools) > 20 else None
    async with world.host(tools=[tool(f"t{number}") for number in range(30)]) as host:
        assert (await host.ask("a", "Hello")).text == "Done."
        assert alerts(host) == ["tools-set-aside"] and learnt(host) == ("most_tools 20",)


async def test_a_server_that_cuts_its_prompt_gets_one_that_fits(openai, autojump_clock):
    fake = openai.fake
    fake.default = lambda request: Say(["Done."], input_tokens=min(4_096, fake.tokens(request)))
    async with openai.host() as host:
        for address in ("a", "a:2"):
            for number in range(17):
                await host.send(address, f"Note {number}: {'some plain words ' * 235}", wake=False)
            assert (await host.ask(address, "Well?")).text == "Done."
            assert fake.tokens(fake.requests[-1]) < 4_096 and "Well?" in fake.requests[-1].last
        assert alerts(host) == ["context-overflow"] and learnt(host) == ("context_tokens 4096",)


async def test_text_that_takes_few_tokens_is_not_taken_for_a_cut_prompt(openai, autojump_clock):
    openai.fake.default = Say(["Done."], input_tokens=2_000)
    async with openai.host() as host:
        await host.ask("a", f"{'-' * 60}{' ' * 30}\n" * 700)
        assert not alerts(host)


async def test_options_of_chat_are_translated_for_responses(responses, autojump_clock):
    schema = {"name": "verdict", "schema": {"type": "object"}}
    options = {
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": schema},
        "tool_choice": {"type": "function", "function": {"name": "note"}},
        "seed": 1,
    }
    async with responses.host(tools=[note], options=options) as host:
        await host.ask("a", "Hello")
    body = responses.fake.requests[0].body
    assert body["reasoning"] == {"effort": "low"} and "seed" not in body
    assert body["text"] == {"format": {"type": "json_schema", **schema}}
    assert body["tool_choice"] == {"type": "function", "name": "note"}


@pytest.mark.parametrize(("options", "api"), [({}, "responses"), ({"seed": 1}, "chat")])
async def test_openais_own_url_gets_responses_unless_an_option_needs_chat(openai, options, api):
    async with openai.host(base_url=None, api_key="key", options=options) as host:
        assert host.status().models[0].api == api


async def test_headers_are_sent_and_stay_with_their_server(world, autojump_clock):
    world.fake.will(Refuse(503, "No team sre-secret-1 here, with tok-secret-2"))
    fallback = {"fallback_model": world.agent().model, "fallback_base_url": "http://spare.test/v1"}
    async with world.host(
        headers={"X-Team": "sre-secret-1", "Authorization": "Bearer tok-secret-2"}, **fallback
    ) as host:
        await host.ask("a", "Hello")
        assert "-secret-" not in host.wiring.agents["a"].router.routes[0].breaker.state.reason
    assert [it.http.headers.get("x-team") for it in world.fake.requests] == ["sre-secret-1", None]


@pytest.mark.parametrize("headers", [{"x y": "1"}, {"x": "1\r\nz: 2"}, {"Content-Length": "1"}])
def test_a_header_that_would_break_a_request_is_refused(headers):
    with pytest.raises(tarry.ConfigError, match="headers"):
        tarry.AgentConfig(model="openai:m", headers=headers)


async def test_all_cache_breakpoints_have_the_configs_lifetime(anthropic, autojump_clock):
    options = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    async with anthropic.host(system="Be brief.", options=options) as host:
        await host.ask("a", "First")
        await host.send_many("a", [tarry.Draft(f"note {n}", wake=False) for n in range(30)])
        await host.ask("a", "Second")
    raw = anthropic.fake.requests[-1].raw
    assert raw.count(b'"cache_control"') == raw.count(b'"ttl":"1h"') == 3


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (429, {"message": "No.", "code": "credit_balance_exhausted"}, "credit_balance"),
        (429, {"message": "No.", "code": "project_spend_limit_exceeded"}, "spend_limit"),
        (429, {"message": "Provider error", "metadata": {"raw": "insufficient_quota"}}, "quota"),
    ],
)
async def test_an_account_without_credit_is_reported_at_once(
    openai, autojump_clock, status, error, cause
):
    openai.fake.will(httpx2.Response(status, json={"error": error}))
    async with openai.host() as host:
        await host.ask("a", "Hello")
        (alert,) = host.status().alerts
    assert alert.kind == "model-refused" and cause in alert.reason


@pytest.mark.parametrize(
    "more", [{"completion_tokens_details": {"reasoning_tokens": 5_000}}, {"total_tokens": 5_110}]
)
async def test_reasoning_counts_though_the_output_leaves_it_out(openai, autojump_clock, more):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, **more}
    openai.fake.will(Events([chunk("stop", content="Done."), {"usage": usage}, "[DONE]"]))
    async with openai.host() as host:
        await host.ask("a", "Hello")
        assert host.status().spend[0]["tokens"] == 5_110


def test_tiers_speeds_and_long_cache_writes_cost_what_the_price_list_says():
    from genai_prices import Usage, calc_price

    from tarry.messages.history import Usage as Tokens

    cases = [
        ("openai", "gpt-5.6-terra", {"service_tier": "flex"}, 0),
        ("anthropic", "claude-opus-5-6", {"speed": "fast"}, 0),
        ("anthropic", "claude-opus-5-6", {}, 600),
    ]
    for provider, model, context, long_lived in cases:
        ours = Tokens(5_000, 900, 1_000, long_lived, long_lived, **context)
        counts = {"input_tokens": 5_000, "output_tokens": 900, "cache_read_tokens": 1_000}
        counts |= dict.fromkeys(("cache_write_tokens", "cache_write_1h_tokens"), long_lived)
        listed = calc_price(Usage(**counts), model, provider_id=provider, price_context=context)
        rates = prices.look_up(provider, model, "https://proxy.test")
        assert rates.usd(ours) == pytest.approx(float(listed.total_price))
        assert rates.usd(ours) != rates.usd(Tokens(5_000, 900, 1_000, long_lived))


async def test_a_call_that_passes_its_deadline_costs_its_reservation(anthropic, autojump_clock):
    anthropic.fake.will([Think("Hm.", seconds=float("inf"))])
    async with anthropic.host(max_output_tokens=9_000) as host:
        await host.ask("a", "Why?")
    assert [call["output"] for call in anthropic.calls()] == [9_000, 7]


@pytest.mark.parametrize("crashes", [True, False])
async def test_a_call_that_is_lost_to_a_crash_costs_its_reservation(world, autojump_clock, crashes):
    world.fake.will(Say(["Half a"], breaks="stall"))
    keys = {"host": tarry.HostConfig(stop_seconds=0), "max_output_tokens": 9_000}
    with trio.move_on_after(5):
        async with world.host(**keys) as host:
            await host.send("a", "Why?", id="1")
            await trio.sleep(10 if crashes else 1)
    async with world.host(**keys) as host:
        await host.wait_for_reply("a", "1")
    first, second = world.calls()
    assert (first["outcome"], second["outcome"]) == ("lost" if crashes else "cancelled", "answered")
    assert (first["output"] == 9_000) is crashes


@pytest.mark.parametrize(
    ("rejects", "words"),
    [
        (lambda request: Refuse(401, "Bad key"), "Bad key.* Check api_key"),
        (lambda request: Refuse(404, "No such model"), "No such model.* Check model"),
        (lambda request: STRANGE, "Das geht nicht.* Check options"),
        (lambda request: STRANGE if request.tools else None, "takes no tools"),
        (lambda request: STRANGE if "odd" in request.tools else None, "rejects the tool odd"),
    ],
)
async def test_check_can_make_a_call_and_says_what_to_mend(world, tmp_path, rejects, words):
    config = tarry.Config(folder=tmp_path, agents={"a": world.agent(tools=[note, tool("odd")])})
    world.fake.rejects = rejects
    assert (await check(config, for_restart=False))["ok"] and not world.fake.requests
    (problem,) = (await check(config, for_restart=False, calls_models=True))["problems"]
    assert re.search(words, problem)
    world.fake.rejects, before = lambda request: None, len(world.fake.requests)
    report = await check(config, for_restart=False, calls_models=True)
    (request,) = world.fake.requests[before:]
    assert report["ok"] and "answers" in report["notes"][0] and "odd" in request.tools


async def test_one_broken_image_teaches_nothing_about_images(openai, autojump_clock):
    refusal = Refuse(400, "You uploaded an unsupported image. Failed to load multimodal data.")
    openai.fake.rejects = lambda request: refusal if "QkFE" in request.text else None
    async with openai.host() as host:
        for data in ("QkFE", "R09PRA=="):
            await host.ask("a", content=[tarry.Image("image/png", data)])
        assert not learnt(host) and "R09PRA==" in openai.fake.requests[-1].text


async def test_a_limit_on_output_is_learnt_though_the_error_names_the_context(
    openai, autojump_clock
):
    words = "`max_tokens` must be less than or equal to `8192`, less than the `context_window`"
    openai.fake.rejects = lambda it: Refuse(400, words) if it.body["max_tokens"] > 8_192 else None
    async with openai.host(max_output_tokens=16_000) as host:
        await host.ask("a", "Hello")
        assert learnt(host) == ("most_output_tokens 8192",)


async def test_one_low_count_after_high_ones_does_not_shrink_the_context(openai, autojump_clock):
    openai.fake.will("One.", Say(["Two."], input_tokens=1_100))
    async with openai.host() as host:
        for _ in range(2):
            await host.ask("a", "some plain words " * 2_000)
        assert not alerts(host) and not learnt(host)


async def test_a_turn_that_was_parked_at_a_crash_is_charged_no_lost_call(world, autojump_clock):
    world.fake.default = Refuse(401)
    for _ in range(3):
        with trio.move_on_after(3):
            async with world.host() as host:
                await host.ask("a", "Hello", id="1")
    assert {call["outcome"] for call in world.calls()} == {"auth"}
