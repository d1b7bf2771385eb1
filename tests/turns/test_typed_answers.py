"""A typed ask gets an answer that fits its schema, or a clear error."""

import dataclasses
import datetime
from decimal import Decimal
from typing import Literal

import attrs
import pydantic
import pytest
import trio

import tarry
from tarry.testing import MemoryStore, ScriptedModel, call, open_test_host
from tarry.tools.typed_output import parse_output, schema_of
from tests.work.helpers import crashing, new_store

RIGHT = '{"refund": true, "reason": "late"}'


@dataclasses.dataclass
class Decision:
    refund: bool
    reason: Literal["late", "broken"]


@attrs.frozen
class Tree:
    day: datetime.date
    children: list["Tree"] = attrs.Factory(list)


class Invoice(pydantic.BaseModel):
    total: Decimal

    @pydantic.field_validator("total")
    @classmethod
    def _is_positive(cls, total):
        if total <= 0:
            raise ValueError("nothing is owed")
        return total


def host_with(model, store=None, **settings):
    config = tarry.Config(agents={"a": tarry.AgentConfig(model=model, **settings)})
    return open_test_host(config, store)


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (Decision, f"Here:\n```json\n{RIGHT}\n```", Decision(True, "late")),
        (Tree, '{"day": "2026-01-02"}', Tree(datetime.date(2026, 1, 2))),
        (Invoice, '{"total": "1.50"}', Invoice(total=Decimal("1.50"))),
        (list[int], "[1, 2]", [1, 2]),
    ],
)
async def test_the_output_has_the_type(kind, text, expected, autojump_clock):
    async with host_with(ScriptedModel(text)) as host:
        assert (await host.ask("a", "Well?", output=kind, id="1")).output == expected
        assert (await host.ask("a", "Well?", output=kind, id="1")).output == expected
        events = [event async for event in host.stream("a", "Well?", output=kind, id="1")]
        assert events[-1].output == expected
    assert parse_output(text, kind) == expected
    assert "$ref" not in schema_of(kind)


@pytest.mark.parametrize("wrong", ['{"refund": "yes"}', "NO_REPLY", "Sure!", ""])
async def test_a_wrong_answer_is_asked_for_again_and_never_posted(wrong, autojump_clock):
    model, store = ScriptedModel(wrong, RIGHT), MemoryStore()
    async with host_with(model, store, reply_url="http://replies.test") as host:
        events = [event async for event in host.stream("a", "Refund?", output=Decision)]
        await trio.sleep(10)
    shown = ""
    for event in events[:-1]:
        shown = "" if isinstance(event, tarry.TextVoid) else shown + event.text
    assert shown == RIGHT
    assert "What is wrong" in model.requests[1][-1].text
    assert [post.body["text"] for post in store.posts] == [RIGHT]


async def test_wrong_answers_are_counted_across_a_crash(autojump_clock):
    model, store = ScriptedModel(default="No.", seconds=100), new_store()
    async with crashing(tarry.Config(agents={"a": tarry.AgentConfig(model=model)}), store) as host:
        await host.send_many(
            "a", [tarry.Draft("Refund?", id="1", output_schema=schema_of(Decision))]
        )
        await trio.sleep(250)
    async with host_with(model, store) as host:
        with pytest.raises(tarry.InvalidOutputError, match="do not fit the schema") as caught:
            await host.ask("a", "Refund?", output=Decision, id="1")
        roles = [entry.role for entry in await host.history("a")]
    assert caught.value.reply.ending == "stopped"
    assert roles == ["user", *["assistant", "notice"] * 3, "notice"]


async def test_the_types_own_validator_has_the_last_word(autojump_clock):
    async with host_with(ScriptedModel('{"total": -1}')) as host:
        with pytest.raises(tarry.InvalidOutputError, match="nothing is owed") as caught:
            await host.ask("a", "How much?", output=Invoice)
    assert caught.value.reply.output == {"total": -1}


async def test_each_typed_ask_has_a_turn_of_its_own(autojump_clock):
    async def look() -> str:
        await trio.sleep(10)
        return "Seen."

    def echo(request):
        return next(it.text for it in reversed(request) if it.role == "user")

    numbers, flags = schema_of(list[int]), schema_of(list[bool])
    asks = [("[2]", numbers), ("[3]", numbers), ("plain", None), ("[true]", flags)]
    async with host_with(ScriptedModel(call("look"), default=echo), tools=[look]) as host:
        receipts = await host.send_many("a", [tarry.Draft("[1]", output_schema=numbers)])
        await trio.sleep(5)
        receipts += await host.send_many("a", [tarry.Draft(t, output_schema=s) for t, s in asks])
        replies = [await host.wait_for_reply("a", receipt.id) for receipt in receipts]
    assert [reply.output for reply in replies] == [[1], [2], [3], None, [True]]
    assert replies[3].text == "plain"


async def test_the_offline_model_makes_up_an_answer_or_echoes_json(autojump_clock):
    async with host_with("offline") as host:
        assert (await host.ask("a", "Well?", output=Decision)).output.refund is False
        assert (await host.ask("a", RIGHT, output=Decision, id="1")).output.refund is True
        assert (await host.ask("a", "Hi")).text == "[offline model] Hi"
        with pytest.raises(tarry.ConflictError):
            await host.ask("a", RIGHT, output=Tree, id="1")


async def test_the_command_takes_a_schema_and_gives_the_output(autojump_clock):
    async with host_with(ScriptedModel(RIGHT)) as host:
        fields = {"address": "a", "text": "Refund?", "output_schema": schema_of(Decision)}
        receipt = await host.command("message.send", **fields, wait=True)
        stored = await host.receipt("a", receipt.id)
    assert receipt.output == stored.output == {"refund": True, "reason": "late"}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"a": {"type": "text"}}}, "'text'"),
        ({"$ref": "http://schemas.test/a.json"}, "Nothing is fetched"),
        ({"$ref": "#/default", "default": {"pattern": 1}}, "not a schema within it"),
        ({"$ref": "#"}, "circle"),
        ({"pattern": "(?=a)"}, "look-around"),
        ({"patternProperties": {"a": {}}}, "patternProperties"),
        ({"description": "x" * 40_000}, "limit is 32768"),
    ],
)
async def test_a_bad_schema_is_refused_with_its_cause(schema, cause, autojump_clock):
    async with host_with("offline") as host:
        with pytest.raises(tarry.InvalidInputError, match=cause):
            await host.ask("a", "Well?", output_schema=schema)
        assert await host.history("a") == []


async def test_a_pattern_that_backtracks_and_a_long_answer_are_checked():
    model = ScriptedModel(f'["{"a" * 200}!"]', str(["a"] * 2_000).replace("'", '"'))
    async with host_with(model) as host:
        reply = await host.ask("a", "Well?", output_schema={"items": {"pattern": "^(a+)+$"}})
    assert reply.output == ["a"] * 2_000


async def test_the_schema_is_told_again_once_a_summary_has_its_place(autojump_clock):
    async def look(page: int) -> str:
        return f"page {page} " * 400

    turns = []

    def answer(request):
        if request[0].text.startswith("<history>"):
            return "Some pages were read."
        turns.append(request)
        return call("look", page=len(turns)) if len(turns) < 12 else RIGHT

    async with host_with(ScriptedModel(default=answer), tools=[look], context_tokens=8_000) as host:
        assert (await host.ask("a", "Refund?", output=Decision)).output.refund
        with pytest.raises(tarry.InvalidInputError, match="limit is 2400"):
            await host.ask("a", "Well?", output_schema={"description": "x" * 3_000})
    assert turns[-1][0].role == "summary"
    assert all(any(message.output_schema for message in request) for request in turns)


async def test_the_turn_after_an_approval_is_not_held_to_the_schema(autojump_clock):
    async def refund() -> str:
        return "Sent."

    model = ScriptedModel(call("refund"), RIGHT, "The money is on its way.")
    async with host_with(model, tools=[refund], approve=["refund"]) as host:
        events = [event async for event in host.stream("a", "Refund?", output=Decision)]
        assert events[-1].output == Decision(True, "late")
        await host.features.approvals.decide(events[1].approval.id, "approve")
        await trio.sleep(10)
        last = (await host.history("a"))[-1]
    assert (last.text, last.message.ending) == ("The money is on its way.", "replied")


async def test_a_persons_answer_is_not_taken_for_typed_output(autojump_clock):
    async with host_with("offline") as host:
        await host.pause("a")
        draft = tarry.Draft("Refund?", id="1", output_schema=schema_of(Decision))
        await host.send_many("a", [draft])
        await host.say("a", "Yes, of course.")
        assert (await host.receipt("a", "1")).output is None
        with pytest.raises(tarry.InvalidOutputError, match="not a valid Decision"):
            await host.ask("a", "Refund?", output=Decision, id="1")
        await host.unpause("a")
        assert (await host.ask("a", "Hi")).ending == "replied"


@attrs.frozen
class Visit:
    start: datetime.datetime
    note: str
    breaks: dict[str, list[datetime.time | None]]
    next: "Visit | None" = None


async def test_a_time_that_its_class_would_refuse_is_asked_for_again(autojump_clock):
    def answer(start, pause):
        return f'{{"start": "{start}", "note": "x", "breaks": {{"a": [null, "{pause}"]}}}}'

    right = "2027-01-05T09:00:00Z"
    wrong = answer("next Tuesday", "12:00:00"), answer(right, "noon")
    model = ScriptedModel(*wrong, answer(right, "12:00:00"))
    async with open_test_host(tarry.Config(agents={"a": tarry.AgentConfig(model=model)})) as host:
        reply = await host.ask("a", "When?", output=Visit)
    assert (reply.output.start.day, reply.output.breaks["a"][1].hour) == (5, 12)
    assert len(model.requests) == 3
