"""No history is rejected for ever."""

import pytest
import trio

from tarry import Image, Text
from tests.models.conftest import alerts, state
from tests.models.fakes import Call, Events, Refuse, Think, chunk

STRANGE = Refuse(400, "Der Inhalt gefällt uns nicht.")


def rejecting(word):
    return lambda request: STRANGE if word in request.text else None


async def note(text: str = "") -> str:
    return f"noted {text}"


async def test_a_crash_between_two_results_keeps_one_and_marks_the_other(world, autojump_clock):
    async def slow() -> str:
        await trio.sleep_forever()

    world.fake.will([Call("note", {"text": "first"}), Call("slow", id="2")])
    with trio.move_on_after(5):
        async with world.host(tools=[note, slow]) as host:
            await host.ask("a", "Go", id="1")
    async with world.host(tools=[note, slow]) as host:
        assert (await host.wait_for_reply("a", "1")).text == "Done."
    text = world.fake.requests[-1].text
    assert "noted first" in text and "Outcome unknown" in text


THOUGHTFUL = [Think("First…"), "Well.", Think("Second…"), Call("note")]


async def test_thinking_is_replayed_exactly_and_dropped_whole_at_a_compaction(
    anthropic, autojump_clock
):
    fake = anthropic.fake
    fake.default = lambda request: "Done." if "tool_result" in request.last else THOUGHTFUL
    async with anthropic.host(tools=[note], context_tokens=4_000) as host:
        for _ in range(12):
            await host.ask("a", "words " * 50)
    kinds = [block["type"] for block in fake.requests[1].messages[1]["content"]]
    assert kinds == ["thinking", "text", "thinking", "tool_use"]
    after_summary = fake.requests[[each.is_summary for each in fake.requests].index(True) + 1]
    assert "Well." in after_summary.text and "First…" not in after_summary.text


async def test_a_signature_error_is_retried_once_without_the_old_thinking(
    anthropic, autojump_clock
):
    fake = anthropic.fake
    fake.will(THOUGHTFUL)
    async with anthropic.host(tools=[note], system="Old.") as host:
        await host.ask("a", "One")
    for _ in range(2):
        async with anthropic.host(tools=[note], system="New.") as host:
            assert (await host.ask("a", "Two")).text == "Done."
    assert "signature" in fake.invalid.pop() and len(fake.requests) == 5
    assert "First…" not in fake.requests[-1].text and "Well." in fake.requests[-1].text


async def test_thinking_is_not_sent_to_another_model(anthropic, autojump_clock):
    anthropic.fake.will(THOUGHTFUL)
    async with anthropic.host(tools=[note]) as host:
        await host.ask("a", "One")
    async with anthropic.host(tools=[note], model="anthropic:other") as host:
        await host.ask("a", "Two")
    assert "First…" not in anthropic.fake.requests[-1].text


@pytest.mark.parametrize("place", [0, 7, 15])
async def test_an_entry_rejected_in_unknown_words_is_found_masked_and_reported(
    world, autojump_clock, place
):
    async with world.host() as host:
        for n in range(15):
            await host.ask("a", "poison" if n == place else f"message {n}.")
        world.fake.rejects, before = rejecting("poison"), len(world.fake.requests)
        assert (await host.ask("a", "poison" if place == 15 else "message 15.")).text == "Done."
        (alert,) = host.status().alerts
        assert (alert.kind, alert.data) == ("entry-rejected", {"seq": 2 * place + 1})
        assert (await host.history("a"))[2 * place].text == "poison"
    assert len(world.fake.requests) - before < 14
    before = len(world.fake.requests)
    async with world.host() as host:
        await host.ask("a", "Later")
    (request,) = world.fake.requests[before:]
    assert "is not shown" in request.text
    assert all(f"message {n}." in request.text for n in range(16) if n != place)


async def test_a_rejected_call_and_its_rejected_result_keep_their_pairing(world, autojump_clock):
    world.fake.will(Call("note", {"text": "poison"}))
    world.fake.rejects = rejecting("poison")
    async with world.host(tools=[note]) as host:
        assert (await host.ask("a", "Go")).text == "Done."
        assert [alert.data["seq"] for alert in host.status().alerts] == [2, 3]


async def test_a_server_that_takes_no_calls_back_still_gets_their_results(world, autojump_clock):
    world.fake.will(Call("note", {"text": "this"}))
    world.fake.rejects = rejecting('"name": "note"')
    async with world.host(tools=[note]) as host:
        assert (await host.ask("a", "Go")).text == "Done."
        assert alerts(host) == ["entry-rejected"]
    assert "noted this" in world.fake.requests[-1].last


async def test_a_rejected_image_goes_and_its_text_and_other_images_stay(world, autojump_clock):
    world.fake.rejects = rejecting("QkFE")
    async with world.host() as host:
        await host.send("a", content=[Image("image/png", "R09PRA==")], wake=False)
        await host.ask("a", content=[Text("See this"), Image("image/png", "QkFE")])
        assert alerts(host) == ["entry-rejected"]
    text = world.fake.requests[-1].text
    assert "See this" in text and "R09PRA==" in text and "image is not shown" in text


@pytest.mark.parametrize("times", [1, 2, 3, 6])
async def test_a_rejection_that_passes_blames_no_entry(world, autojump_clock, times):
    async with world.host() as host:
        await host.ask("a", "One")
        world.fake.will(*[STRANGE] * times)
        await host.ask("a", "Two")
        assert "entry-rejected" not in alerts(host)
    assert "One" in world.fake.requests[-1].text and "Two" in world.fake.requests[-1].text


async def test_a_rejection_of_every_request_holds_the_work_and_changes_nothing(
    world, autojump_clock
):
    world.fake.default = STRANGE
    async with world.host() as host:
        await host.send("a", "Hello", id="1")
        await trio.sleep(600)
        assert alerts(host) == ["model-refused"] and STRANGE.message in state(host).why
        assert len(world.fake.requests) < 40
        world.fake.default = "Back."
        assert (await host.wait_for_reply("a", "1")).text == "Back."
    assert "Hello" in world.fake.requests[-1].text


async def test_an_overflow_compacts_and_retries(world, autojump_clock):
    world.fake.window_tokens = 3_000
    async with world.host(max_output_tokens=100) as host:
        for n in range(40):
            assert (await host.ask("a", f"{n} " + "words " * 60)).text == "Done."
        assert alerts(host) == ["context-overflow"]
    assert set(world.fake.invalid) == {world.fake.too_long} and len(world.fake.invalid) < 4
    world.fake.invalid.clear()
    assert "What happened, in short." in world.fake.requests[-1].text


async def test_an_overflow_in_unknown_words_compacts_and_masks_nothing(world, autojump_clock):
    world.fake.rejects = lambda request: STRANGE if len(request.raw) > 9_000 else None
    async with world.host() as host:
        for n in range(30):
            assert (await host.ask("a", f"{n} " + "words " * 60)).text == "Done."
        assert alerts(host) == ["context-overflow"]


@pytest.mark.parametrize(
    "refusal",
    [
        Refuse(400, "request (7457 tokens) exceeds the available context size (4096 tokens)"),
        Refuse(413),
        Refuse(429, "Request too large for this model on tokens per min"),
    ],
)
async def test_an_overflow_of_a_short_history_compacts_it_too(world, autojump_clock, refusal):
    async with world.host() as host:
        await host.ask("a", "One")
        world.fake.will(refusal)
        await host.ask("a", "Two")
    assert trio.current_time() < 1 and "left out" in world.fake.requests[-1].text


async def test_an_overflow_that_no_history_causes_does_not_shred_the_context(world, autojump_clock):
    async with world.host() as host:
        for _ in range(20):
            await host.ask("a", "words " * 100)
        world.fake.default = Refuse(400, world.fake.too_long)
        await host.send("a", "More")
        await trio.sleep(600)
        assert [entry.role for entry in await host.history("a")].count("summary") == 1
        assert alerts(host) == ["context-overflow", "model-refused"]


async def test_a_message_that_the_provider_will_not_answer_does_not_silence_later_ones(
    world, autojump_clock
):
    stopped = {
        "anthropic": [{"type": "message_delta", "delta": {"stop_reason": "refusal"}}],
        "openai": [chunk("content_filter")],
    }[world.fake.provider]
    world.fake.rejects = lambda request: Events(stopped) if "poison" in request.text else None
    async with world.host() as host:
        await host.ask("a", "poison")
        assert (await host.ask("a", "Hello")).text == "Done."
        assert alerts(host) == ["entry-rejected"]


async def test_an_agent_without_tools_works_on_a_server_that_takes_none(world, autojump_clock):
    refusal = Refuse(500, "tools param requires --jinja flag")
    world.fake.rejects = lambda request: refusal if request.tools else None
    async with world.host(context_tokens=2_000) as host:
        await host.ask("a", "Hello")
        assert len(world.fake.requests) == 1
        for _ in range(20):
            assert (await host.ask("a", "words " * 50)).text == "Done."
        assert alerts(host) == []
    assert any(request.is_summary for request in world.fake.requests)
