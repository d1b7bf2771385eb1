"""An answer is a reply only if it ended well, and whoever asked is told if it did not."""

import pytest
import trio
import trio.testing

from tarry.actors.agent.answers import is_call_as_text, is_silence
from tarry.actors.ports import ToolSpec
from tests.models.conftest import alerts
from tests.models.fakes import Call, Events, Refuse, Say, Think, chunk

URL = "https://chat.test/replies"


@pytest.fixture(params=["anthropic", "openai", "responses"])
def api(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def lookup(ran):
    async def lookup(page: int = 0) -> str:
        ran.append(page)
        return "Nothing yet."

    return lookup


def refusal(world, *parts):
    return Say(
        list(parts), stop="refusal" if world.fake.provider == "anthropic" else "content_filter"
    )


def limit_of(request):
    body = request.body
    return body.get("max_tokens") or body.get("max_output_tokens") or 0


async def posts(world):
    await trio.sleep(5)
    return [post.body["text"] for post in world.store.posts]


async def test_a_refused_answer_is_discarded_with_its_calls(api, autojump_clock, lookup, ran):
    api.fake.will(refusal(api, "Here is how to", Call("lookup")))
    async with api.host(tools=[lookup], reply_url=URL) as host:
        reply = await host.ask("a", "How?", id="1")
        assert (reply.ending, (await host.receipt("a", "1")).ending) == ("refused", "refused")
        assert await posts(api) == ["[The model refused to answer.]"]
        assert not (reply.text or ran or alerts(host)) and len(api.fake.requests) == 1
        assert (await host.ask("a", "And now?")).text == "Done."
    assert "How?" in api.fake.requests[-1].text and "Here is" not in api.fake.requests[-1].text
    assert [call["outcome"] for call in api.calls()] == ["refused", "answered"]


@pytest.mark.parametrize(("second", "ending"), [("Sure.", "replied"), (Refuse(503), "refused")])
async def test_a_refusal_goes_to_the_fallback(api, autojump_clock, second, ending):
    api.fake.will(refusal(api), second)
    async with api.host(fallback_model=f"{api.fake.provider}:other") as host:
        assert (await host.ask("a", "How?")).ending == ending
    assert [request.body["model"] for request in api.fake.requests] == ["fake", "other"]


async def test_calls_that_broke_their_schema_do_not_run(anthropic, autojump_clock, lookup, ran):
    anthropic.fake.will(Say([Call("lookup")], stop="schema_enforcement_failed"))
    async with anthropic.host(tools=[lookup]) as host:
        assert (await host.ask("a", "Go")).ending == "refused" and not ran


async def test_an_answer_that_thinking_has_used_up_is_asked_for_with_more_room(api, autojump_clock):
    api.fake.will(Say([Think("Hm.")], cut_off=True), "The answer.")
    async with api.host(max_output_tokens=2_000) as host:
        assert (await host.ask("a", "Why?")).text == "The answer."
        await host.ask("a", "And?")
    assert list(map(limit_of, api.fake.requests)) == [2_000, 8_000, 2_000]
    assert len(api.calls()) == 3


@pytest.mark.parametrize("second", [Say(["Half a"], cut_off=True), Refuse(400, "Zu viel.")])
async def test_an_answer_that_stays_cut_off_says_so(api, autojump_clock, second):
    api.fake.will(Say(["Half a"], cut_off=True), second)
    async with api.host(reply_url=URL) as host:
        reply = await host.ask("a", "Why?")
        assert await posts(api) == [reply.text]
    assert reply.ending == "cut_off" and reply.text.startswith("Half a\n\n[The answer was cut off")
    assert len(api.fake.requests) == 2


async def test_a_limit_that_the_user_has_set_holds_for_the_visible_answer(api, autojump_clock):
    api.fake.will(Say(["word " * 100], cut_off=True))
    async with api.host(max_output_tokens=100) as host:
        assert (await host.ask("a", "Why?")).ending == "cut_off"
    assert len(api.fake.requests) == 1


async def test_the_answer_after_a_call_that_was_cut_off_has_more_room(api, autojump_clock, lookup):
    api.fake.will(Say([Call("lookup", '{"pa')], cut_off=True))
    async with api.host(tools=[lookup], max_output_tokens=1_000) as host:
        await host.ask("a", "Go")
    assert list(map(limit_of, api.fake.requests)) == [1_000, 4_000]


async def test_an_ending_that_is_not_known_to_be_good_is_no_answer(api, autojump_clock):
    api.fake.will(Say(["Half a"], stop="network_error"), "Whole.")
    async with api.host() as host:
        assert (await host.ask("a", "Why?")).text == "Whole."


async def test_a_server_that_gives_endings_is_not_believed_without_one(openai, autojump_clock):
    bare = Events([chunk(content="Bare."), "[DONE]"])
    openai.fake.will(bare, "One.", bare, "Two.", bare, bare, bare)
    async with openai.host() as host:
        assert [(await host.ask("a", "Go")).text for _ in range(4)] == [
            "Bare.",
            "One.",
            "Two.",
            "Bare.",
        ]


@pytest.mark.parametrize("world_name", ["anthropic", "responses"])
def test_long_thinking_is_not_taken_for_a_stall(request, world_name):
    world = request.getfixturevalue(world_name)
    world.fake.will([Think("Hm.", seconds=900), "At last."])

    async def ask():
        async with world.host() as host:
            return (await host.ask("a", "Why?")).text

    assert trio.run(ask, clock=trio.testing.MockClock(autojump_threshold=0)) == "At last."
    assert len(world.fake.requests) == 1


async def streamed_and_posted(world, pieces):
    world.fake.will(Events([*[chunk(content=each) for each in pieces], chunk("stop"), "[DONE]"]))
    async with world.host() as host:
        with host.events("turn:text", "turn:reply") as events:
            await host.send("a", "Why?")
            streamed = ""
            async for event in events:
                if event.name == "turn:reply":
                    break
                streamed += event.data["text"]
    return streamed, event.data.text


@pytest.mark.parametrize(
    ("pieces", "answer"),
    [
        (["<thi", "nk>Secret.</th", "ink>", "\n\nBecause."], "Because."),
        (list("\n<thinking>a</thinking> <think>b</think>Because."), "Because."),
        (["[THINK]a[/THINK]<b>Because</b>"], "<b>Because</b>"),
        (
            ["Write `<think>` and `</think>`\nto think."],
            "Write `<think>` and `</think>`\nto think.",
        ),
        (["It ends with </think>\nStrip it."], "It ends with </think>\nStrip it."),
        (["<", "thin"], "<thin"),
        (["<think>No end"], ""),
    ],
)
async def test_leading_reasoning_is_neither_posted_nor_streamed(
    openai, autojump_clock, pieces, answer
):
    assert await streamed_and_posted(openai, pieces) == (answer, answer)


async def test_reasoning_that_the_prompt_has_opened_is_not_posted(openai, autojump_clock):
    pieces = ["Secret.", "\n</think>\n\n", "Because."]
    assert (await streamed_and_posted(openai, pieces))[1] == "Because."
    assert await streamed_and_posted(openai, pieces) == ("Because.", "Because.")
    assert await streamed_and_posted(openai, ["At ", "once."]) == ("At once.", "At once.")


async def test_a_summary_is_measured_without_its_reasoning(openai, autojump_clock):
    openai.fake.summary = f"<think>{'Let me see. ' * 210}</think>Always answer in French."
    async with openai.host(context_tokens=8_000, options={"response_format": {}}) as host:
        for _ in range(30):
            await host.ask("a", "words " * 150)
        assert not alerts(host)
    assert "in French" in openai.fake.requests[-1].text
    assert {each.is_summary: "response_format" in each.body for each in openai.fake.requests} == {
        True: False,
        False: True,
    }


async def test_trimming_with_no_summary_raises_an_alert(openai, autojump_clock):
    openai.fake.summary = ""
    async with openai.host(context_tokens=2_000) as host:
        for _ in range(8):
            await host.ask("a", "words " * 100)
        assert set(alerts(host)) == {"summary-failed"}


async def test_what_was_said_beside_calls_is_the_reply_if_nothing_follows(
    api, autojump_clock, lookup
):
    api.fake.will(["It is 42.", Call("lookup")], "")
    async with api.host(tools=[lookup], reply_url=URL) as host:
        assert (await host.ask("a", "What is it?")).text == "It is 42."
        assert await posts(api) == ["It is 42."]


@pytest.mark.parametrize(("then", "posted"), [("It is 42.", ["It is 42."]), ("NO_REPLY", [])])
async def test_a_model_is_told_once_that_its_earlier_text_was_not_posted(
    api, autojump_clock, lookup, then, posted
):
    api.fake.will(["It is 42.", Call("lookup")], "NO_REPLY", then)
    async with api.host(tools=[lookup], reply_url=URL) as host:
        await host.ask("a", "What is it?")
        assert await posts(api) == posted
    assert len(api.fake.requests) == 3 and "has not been posted" in api.fake.requests[-1].last


@pytest.mark.parametrize(
    "text",
    [
        *(
            "NO_REPLY",
            "## NO_REPLY",
            "All fine: NO_REPLY",
            "**NO_REPLY**",
            "`NO_REPLY`.",
            '"NO_REPLY"\r\n',
            "```\nNO_REPLY\n```",
        ),
        *("Nothing to add.\n\nNO_REPLY", "NO_REPLY\n(It is not for me.)", "Not for me. NO_REPLY"),
    ],
)
def test_the_word_for_silence_is_known_however_it_is_dressed(text):
    assert is_silence(text)


@pytest.mark.parametrize(
    "text",
    [
        "I answer NO_REPLY to stay quiet.",
        "Set:\n```\nNO_REPLY\n```",
        "Use NO_REPLY_TO.",
        "States:\n- SENT\n- NO_REPLY",
        "Bots may say:\nNO_REPLY\nPage Ada now.",
    ],
)
def test_an_answer_about_that_word_is_an_answer(text):
    assert not is_silence(text)


@pytest.mark.parametrize(
    ("text", "is_call"),
    [
        ('Let me look.\n<tool_call>\n{"name": "lookup", "arguments": {}}\n</tool_call>', True),
        ('[TOOL_CALLS]lookup{"page": 1}', True),
        ("<function=lookup><parameter=page>1</parameter></function>", True),
        ('```json\n{"name": "lookup", "arguments": {"page": 1}}\n```', True),
        ("[lookup(page=1)]", True),
        ("Let me see.\n```tool_code\nprint(default_api.lookup(page=1))\n```", True),
        ("Qwen wraps each call in a <tool_call> tag.", False),
        ('{"name": "ada", "arguments": ["for", "against"]}', False),
        ('Qwen writes `<tool_call>{"name": …}`, as in:\n```\n<tool_call>{}\n```', False),
    ],
)
def test_a_call_written_as_text_is_told_from_talk_about_one(text, is_call):
    assert is_call_as_text(text, [ToolSpec("lookup", "", {})]) is is_call


@pytest.mark.parametrize("times", [1, 3])
async def test_a_call_written_as_text_is_neither_run_nor_posted(
    api, autojump_clock, lookup, ran, times
):
    api.fake.will(*['<tool_call>{"name": "lookup", "arguments": {}}</tool_call>'] * times)
    async with api.host(tools=[lookup], reply_url=URL) as host:
        reply = await host.ask("a", "Go")
        (posted,) = await posts(api)
        assert (reply.ending, alerts(host)) == (
            ("replied", []) if times == 1 else ("stopped", ["calls-as-text"])
        )
    assert not ran and "<tool_call>" not in posted
    assert "written as text" in api.fake.requests[1].last


async def test_a_call_that_repeats_is_warned_of_and_stopped_across_a_crash(
    api, autojump_clock, lookup, ran
):
    api.fake.default = Say([Call("lookup")], seconds=0.1)
    with trio.CancelScope() as power:
        async with api.host(tools=[lookup], reply_url=URL) as host:
            await host.send("a", "Go", id="1")
            while len(ran) < 8:
                await trio.sleep(0.3)
            power.cancel()
            await trio.sleep(0)
    async with api.host(tools=[lookup], reply_url=URL) as host:
        assert (await host.wait_for_reply("a", "1")).ending == "stopped"
        (posted,) = await posts(api)
    assert len(ran) == 15 and "same result 15 times" in posted
    assert "same call several times" in api.fake.requests[3].last
    assert api.fake.requests[-1].text.count("same call several times") == 2


async def test_one_call_between_others_that_differ_is_no_loop(api, autojump_clock, lookup):
    api.fake.will(*[Call("lookup", {"page": page * (page % 2)}) for page in range(40)])
    async with api.host(tools=[lookup]) as host:
        assert (await host.ask("a", "Go")).text == "Done."
    assert "same call" not in api.fake.requests[-1].text


async def test_what_is_said_beside_a_call_after_that_notice_is_the_reply(
    api, autojump_clock, lookup
):
    api.fake.will(["Hm.", Call("lookup")], "NO_REPLY", ["It is 42.", Call("lookup")], "")
    async with api.host(tools=[lookup]) as host:
        assert (await host.ask("a", "What is it?")).text == "It is 42."


async def test_a_complete_answer_that_fills_its_limit_is_cut_off(responses, autojump_clock):
    output = [{"type": "message", "content": [{"text": "word " * 20}]}]
    response = {"output": output, "usage": {"input_tokens": 9, "output_tokens": 20}}
    responses.fake.will(Events([{"type": "response.completed", "response": response}]))
    async with responses.host(max_output_tokens=20) as host:
        assert (await host.ask("a", "Why?")).ending == "cut_off"
