"""`host.stream`: the events of the one turn that reads a write."""

from itertools import count

import pytest
import trio

import tarry as api
from tarry.actors.writer import Writer as StoreWriter
from tarry.api.streams import Position
from tarry.messages.history import Message, Text
from tarry.messages.silence import may_be_silence
from tarry.testing import MemoryStore, ScriptedModel, call, open_test_host


class Writer:
    """A model that writes its answers in pieces, a second apart. One may be an error or a call."""

    name = "writer"

    def __init__(self, *answers):
        self.answers = list(answers)

    def start(self):
        return self

    def append(self, message, header=""):
        pass

    async def aclose(self):
        pass

    async def complete(self, system, tools, on_text):
        pieces = self.answers.pop(0)
        for piece in pieces:
            await trio.sleep(1)
            if isinstance(piece, Exception):
                raise piece
            if isinstance(piece, str):
                on_text(piece)
        await trio.sleep(1)
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        calls = [piece for piece in pieces if not isinstance(piece, str)]
        return Message("assistant", (*([Text(text)] if text else []), *calls))


async def disk_use() -> str:
    """Say how full the disk is."""
    await trio.sleep(1)
    return "91%"


def open_host(model, store=None, **keys):
    agent = api.AgentConfig(model=model, tools=[disk_use], **keys)
    return open_test_host(api.Config(agents={"a": agent}), store)


def brief(event):
    match event:
        case api.TextDelta(text):
            return text
        case api.TextVoid():
            return "<void>"
        case api.ToolStarted(made):
            return f"<start {made.name}>"
        case api.ToolEnded():
            return f"<end {event.text[:16]}>"
        case api.ApprovalRequested(approval):
            return f"<approve {approval.tool}>"
    return f"<{event.ending} {event.text}>"


async def briefs(events):
    return [brief(event) async for event in events]


WITH_A_CALL = ["Let me ", "look.", call("disk_use")], ["It is ", "full."]
ITS_EVENTS = [
    "Let me ",
    "look.",
    "<start disk_use>",
    "<end 91%>",
    "It is ",
    "full.",
    "<replied It is full.>",
]


async def test_it_gives_text_and_calls_as_they_happen_and_the_reply_last(autojump_clock):
    async with open_host(Writer(*WITH_A_CALL)) as host:
        seen = [(brief(event), trio.current_time()) async for event in host.stream("a", "Disk?")]
    assert [what for what, _ in seen] == ITS_EVENTS
    times = [at for _, at in seen]
    assert times == sorted(set(times))


async def test_it_gives_nothing_of_the_turn_before(autojump_clock):
    model = Writer(["An ", "earlier ", "answer."], ["Mine."])
    async with open_host(model) as host:
        await host.send("a", "First")
        await trio.sleep(1.5)
        events = await briefs(host.stream("a", "Second"))
    assert events == ["Mine.", "<replied Mine.>"]


async def test_a_write_that_lands_in_a_turn_gets_the_rest_of_it(autojump_clock):
    async with open_host(Writer(*WITH_A_CALL)) as host:
        await host.send("a", "Disk?")
        await trio.sleep(1.5)
        assert await briefs(host.stream("a", "And hurry")) == ITS_EVENTS[4:]


async def test_a_retried_call_voids_its_text(autojump_clock):
    model = Writer(["It is ", "empty", ConnectionError("cut")], ["It is ", "full."])
    async with open_host(model) as host:
        events = await briefs(host.stream("a", "Disk?"))
    assert events == ["It is ", "empty", "<void>", "It is ", "full.", "<replied It is full.>"]


async def test_the_word_for_silence_is_not_shown(autojump_clock):
    async with open_host(Writer(["NO_", "REPLY"], ["NO", "PE"])) as host:
        assert await briefs(host.stream("a", "Thanks")) == ["<silent >"]
        assert await briefs(host.stream("a", "Full?")) == ["NOPE", "<replied NOPE>"]


async def test_an_approval_comes_before_the_result_that_mentions_it(autojump_clock):
    model = ScriptedModel(call("disk_use"), "I have asked.")
    async with open_host(model, approve=["disk_use"]) as host:
        assert await briefs(host.stream("a", "Disk?")) == [
            "<start disk_use>",
            "<approve disk_use>",
            "<end The call has not>",
            "I have asked.",
            "<replied I have asked.>",
        ]


async def test_a_cancelled_turn_voids_its_text(autojump_clock):
    async with open_host(Writer(["It is ", "full."])) as host:
        events = host.stream("a", "Disk?")
        assert brief(await anext(events)) == "It is "
        await host.cancel("a")
        assert await briefs(events) == ["<void>", "<cancelled >"]


async def test_a_reader_that_stops_holds_up_nothing_and_later_gets_everything(autojump_clock):
    async with open_host(Writer(*WITH_A_CALL)) as host:
        events = host.stream("a", "Disk?", id="q")
        first = brief(await anext(events))
        assert (await host.wait_for_reply("a", "q")).text == "It is full."
        assert "".join([first, *await briefs(events)]) == "".join(ITS_EVENTS)


async def test_a_cancelled_step_loses_no_event(autojump_clock):
    async with open_host(Writer(*WITH_A_CALL)) as host:
        events, seen = host.stream("a", "Disk?"), []
        while not seen or not seen[-1].startswith("<replied"):
            with trio.move_on_after(0.3):
                seen.append(brief(await anext(events)))
        assert seen == ITS_EVENTS
        assert [entry.role for entry in await host.history("a")].count("user") == 1


async def test_the_same_id_replays_the_turn_and_other_content_is_refused(autojump_clock):
    async with open_host(Writer(*WITH_A_CALL, ["Later."])) as host:
        await host.ask("a", "Disk?", id="q")
        await host.ask("a", "Next")
        assert "".join(await briefs(host.stream("a", "Disk?", id="q"))) == "".join(ITS_EVENTS)
        with pytest.raises(api.ConflictError):
            await briefs(host.stream("a", "Memory?", id="q"))


@pytest.mark.parametrize("taken", range(1, len(ITS_EVENTS) + 1))
@pytest.mark.parametrize("seconds_away", [0, 1.5, 60])
async def test_a_position_gives_just_the_rest(taken, seconds_away, autojump_clock):
    async with open_host(Writer(*WITH_A_CALL)) as host:
        await host.send("a", "Disk?", id="q")
        events = host.wiring.streams.follow("a", "q")
        first = [brief(await anext(events)) for _ in range(taken)]
        await trio.sleep(seconds_away)
        rest = host.wiring.streams.follow("a", "q", Position.parse(str(events.position)))
        assert "".join(first + await briefs(rest)) == "".join(ITS_EVENTS)


async def test_after_a_restart_text_that_the_model_does_not_repeat_is_void(autojump_clock):
    store = MemoryStore()
    async with open_host(Writer(["It is ", "empty", *["."] * 500]), store) as host:
        await host.send("a", "Disk?", id="q")
        events = host.wiring.streams.follow("a", "q")
        assert [brief(await anext(events)) for _ in range(2)] == ["It is ", "empty"]
    position = events.position
    with pytest.raises(api.HostStoppedError):
        await briefs(events)
    async with open_host(Writer(["It is full."]), store) as host:
        rest = await briefs(host.wiring.streams.follow("a", "q", position))
    assert rest == ["<void>", "It is full.", "<replied It is full.>"]


async def test_a_stream_waits_through_a_quiesce(autojump_clock, nursery):
    async def resume_later():
        await trio.sleep(3600)
        await host.resume()

    async with open_host(Writer(*WITH_A_CALL)) as host:
        await host.quiesce()
        nursery.start_soon(resume_later)
        assert await briefs(host.stream("a", "Disk?")) == ITS_EVENTS


async def test_a_stream_ends_with_an_error_if_its_address_is_erased(autojump_clock):
    async with open_host(Writer(["It is ", "full."])) as host:
        events = host.stream("a:ann", "Disk?")
        await anext(events)
        await host.erase("a:ann")
        with pytest.raises(api.TarryError), trio.fail_after(600):
            await briefs(events)


async def test_a_call_that_is_asked_for_twice_gives_one_approval_for_each_result(autojump_clock):
    model = ScriptedModel(call("disk_use"), call("disk_use"), "I have asked.")
    async with open_host(model, approve=["disk_use"]) as host:
        await host.ask("a", "Disk?", id="q")
        events = await briefs(host.stream("a", "Disk?", id="q"))
    assert events[:-2] == ["<start disk_use>", "<approve disk_use>", "<end The call has not>"] * 2


async def test_text_is_live_though_the_newest_write_was_retracted(autojump_clock):
    async with open_host(Writer(["It is ", "full."])) as host:
        await host.pause("a")
        await host.send("a", "Disk?", id="q")
        await host.send("a", "Never mind", coalesce=api.Coalesce("k"))
        await trio.sleep(1)
        await host.send("a", coalesce=api.Coalesce("k", retract=True))
        await host.unpause("a")
        events = await briefs(host.stream("a", "Disk?", id="q"))
    assert events == ["It is ", "full.", "<replied It is full.>"]


async def test_text_is_not_repeated_while_the_turn_has_yet_to_hear_of_its_commit(
    autojump_clock, monkeypatch
):
    async def slow_to_answer(writer, operation):
        result = await commit(writer, operation)
        await trio.sleep(10)
        return result

    commit = StoreWriter.commit
    async with open_host(Writer(*WITH_A_CALL)) as host:
        monkeypatch.setattr(StoreWriter, "commit", slow_to_answer)
        await host.send("a", "Disk?", id="q")
        while len(await host.history("a")) < 2:
            await trio.sleep(1)
        events = await briefs(host.wiring.streams.follow("a", "q"))
    assert events == ["Let me look.", *ITS_EVENTS[2:]]


async def test_a_long_answer_that_is_held_back_is_not_read_again_for_each_piece(
    autojump_clock, monkeypatch
):
    def note_length(text):
        lengths.append(len(text))
        return may_be_silence(text)

    lengths, pieces = [], ["NO_REPLY means", *[" that"] * 200]
    monkeypatch.setattr("tarry.api.streams.may_be_silence", note_length)
    async with open_host(Writer(pieces)) as host:
        assert (await briefs(host.stream("a", "What is it?")))[0] == "".join(pieces)
    assert max(lengths) < 200


async def test_a_turn_of_several_pages_with_summaries_is_given_whole(autojump_clock):
    async def look(page: int) -> str:
        return f"page {page} " * 40

    def answer(request):
        if request[0].text.startswith("<history>"):
            return Message("assistant", (Text("Some pages were"),), ending="cut_off")
        page = next(pages)
        return call("look", page=page) if page < 110 else "Done."

    pages = count()
    model = ScriptedModel(default=answer)
    agent = api.AgentConfig(model=model, tools=[look], context_tokens=8_000, max_steps=200)
    async with open_test_host(api.Config(agents={"a": agent})) as host:
        live = await briefs(host.stream("a", "Read", id="q"))
        assert await briefs(host.stream("a", "Read", id="q")) == live
        assert "summary" in [entry.role for entry in await host.history("a")]
    assert live[:-2:2] == ["<start look>"] * 110
    assert live[-2:] == ["Done.", "<replied Done.>"]


async def test_an_id_used_again_while_the_store_is_away_gives_nothing_of_the_first_turn(
    rig, nursery, autojump_clock
):
    async def mend_soon():
        await trio.sleep(5)
        rig.mend()

    async with rig.open() as host:
        first = await host.ask("a", "first", id="1")
        rig.break_store()
        nursery.start_soon(mend_soon)
        with pytest.raises(api.ConflictError, match="other content"):
            await anext(host.stream("a", "second", id="1"))
        rig.break_store()
        nursery.start_soon(mend_soon)
        assert [event async for event in host.stream("a", "first", id="1")][-1] == first


async def test_a_watcher_may_wait_again_after_a_cancelled_wait(autojump_clock):
    async with open_host(Writer(["Done."])) as host:
        with host.events("turn:reply") as events:
            with trio.move_on_after(1):
                await anext(events)
            await host.send("a", "Disk?")
            assert (await anext(events)).data.text == "Done."
