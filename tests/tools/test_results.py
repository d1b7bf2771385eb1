"""What the model is given for each kind of result."""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import enum
import itertools
import json
import sqlite3
import tracemalloc
import types
from contextlib import closing
from pathlib import Path
from typing import Any

import attrs
import msgspec
import pydantic
import pydantic.v1
import pytest
import trio

from tarry import Image, Text
from tarry.actors.ports import ToolOutput
from tarry.messages import limits
from tarry.tools.results import await_output, needs_loop, to_output

PICTURE = Image("image/png", "AAAA")
Point = collections.namedtuple("Point", "x y")


def value_of(result):
    output = to_output(result)
    assert not output.is_error, output
    return json.loads(output.content[0].text)


def problem_of(output):
    assert output.is_error and output.content[0].text.startswith("The tool ran, but")
    return output.content[0].text


class User(pydantic.BaseModel):
    name: str = "ada"
    password: str = pydantic.Field("hunter2", exclude=True)
    token: pydantic.SecretStr = pydantic.SecretStr("hunter2")


@pydantic.dataclasses.dataclass
class Account:
    name: str = "ada"
    password: str = pydantic.Field("hunter2", exclude=True)


class OldUser(pydantic.v1.BaseModel):
    name: str = "ada"
    password: str = pydantic.v1.Field("hunter2", exclude=True)


class Card(pydantic.BaseModel):
    name: str = "ada"
    number: str = "hunter2"

    @pydantic.field_serializer("number", when_used="json")
    def hide(self, number):
        return "hidden"


class ModelBox(pydantic.BaseModel):
    item: Any


@dataclasses.dataclass
class Box:
    item: Any


@attrs.define
class AttrsBox:
    item: Any
    _private: int = 0


class StructBox(msgspec.Struct, tag=True, rename="camel", omit_defaults=True):
    the_item: Any
    count: int = 0
    tags: list = []
    unset: Any = msgspec.UNSET


class Listed(msgspec.Struct, tag=True, array_like=True):
    item: Any


class Array:
    def tolist(self):
        return [[1, 2]]


class Unknown:
    pass


class Broken:
    def __str__(self):
        raise KeyError("oops")


class Echo:
    def __str__(self):
        return repr(self)


@pytest.mark.parametrize("model", [User(), Account(), OldUser(), Card()], ids=type)
@pytest.mark.parametrize(
    "place",
    [lambda it: it, lambda it: {"a": [it]}, lambda it: iter([it]), Box, AttrsBox, StructBox],
)
def test_what_a_model_hides_stays_hidden_at_any_depth(model, place):
    text = json.dumps(value_of(place(model)))
    assert '"name": "ada"' in text and "hunter2" not in text


@pytest.mark.parametrize(
    "result",
    [
        None,
        [True, 1.5, "é\n", (), {}],
        {1: 2, datetime.date(2027, 1, 2): 3},
        [datetime.datetime(2027, 1, 2, tzinfo=datetime.UTC), datetime.timedelta(1)],
        [decimal.Decimal("1.10"), b"ab", enum.Enum("Colour", "RED").RED, {1}],
        [Box(1), AttrsBox(1), StructBox(1), StructBox(1, 2, [3], 4), Listed(1)],
        ["a", PICTURE],
        ['"é\n' * 50_000],
    ],
    ids=type,
)
def test_what_msgspec_can_encode_has_the_same_json(result):
    assert value_of(result) == json.loads(msgspec.json.encode(result))


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ((n for n in "ab"), ["a", "b"]),
        (iter(()), []),
        ({"lazy": map(str, range(2))}, {"lazy": ["0", "1"]}),
        (Point(1, 2), {"x": 1, "y": 2}),
        (types.MappingProxyType({"a": collections.deque([1])}), {"a": [1]}),
        (types.SimpleNamespace(a={"b": 1}.keys()), {"a": ["b"]}),
        (Array(), [[1, 2]]),
        (ModelBox(item=[Array(), range(2)]), {"item": [[[1, 2]], [0, 1]]}),
        ([Path("/a"), pydantic.SecretStr("hunter2"), 1j], ["/a", "**********", "1j"]),
        ([1 << 70, float("nan"), "\ud800"], [str(1 << 70), "nan", "\ufffd"]),
        ({(1, 2): 3, None: 4}, {"[1,2]": 3, "None": 4}),
    ],
)
def test_other_results_give_their_values(result, value):
    assert value_of(result) == value


@pytest.mark.parametrize("factory", [None, sqlite3.Row])
def test_rows_are_objects(factory):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = factory
        query, rows = "select 1 as id, 2 as id, 'a' as name", [{"id": 1, "id_2": 2, "name": "a"}]
        assert value_of(database.execute(query)) == rows
        assert value_of({"rows": database.execute(query)}) == {"rows": rows}
        assert value_of(database.execute("create table t (a)")) == []
        if factory:
            assert value_of(database.execute(query).fetchall()) == rows


def test_yielded_blocks_stay_blocks():
    items = iter([Text("a"), 1, 2, PICTURE])
    assert to_output(items).content == (Text("a"), Text("[1,2]"), PICTURE)


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (Unknown(), "Unknown has no JSON form"),
        ({"a": [Unknown()]}, "Unknown"),
        ({Unknown(): 1}, "Unknown"),
        (iter([Unknown()]), "Unknown"),
        (ModelBox(item=Unknown()), "Unknown"),
        (Echo(), "Echo"),
        (len, "builtin_function"),
        (Broken(), "Broken could not be encoded (KeyError"),
        (cycle(), "list contains itself"),
        (ModelBox(item=cycle()), "ModelBox"),
        (ModelBox(item=[itertools.count()]), "must hold a list"),
        (json.loads("[" * 65 + "]" * 65), "more than 64 levels"),
        (Image("image/png", b"raw"), "base64"),
        (iter([Image("image/png", b"raw")]), "base64"),
        (ToolOutput(("text",)), "only text, image and"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_encoded_is_an_error_and_never_a_repr(result, words):
    problem = problem_of(to_output(result))
    assert words in problem and " at 0x" not in problem


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(limits, "RESULT_BYTES", 100_000)


@pytest.mark.parametrize(
    "make",
    [
        lambda: "x" * 100_001,
        lambda: "é" * 50_001,
        lambda: ["\0" * 5_000_000],
        lambda: [b"x" * 5_000_000],
        lambda: [["x" * 1000] * 1000] * 1000,
        lambda: [Text("x" * 60_000), Image("image/png", "A" * 60_000)],
        lambda: ToolOutput.of("x" * 100_001),
        lambda: itertools.repeat(""),
        lambda: itertools.repeat(Text("")),
        lambda: itertools.cycle([Text(""), ""]),
        lambda: {"a": ([] for _ in itertools.count())},
        lambda: range(10**12),
        lambda: ModelBox(item=["x" * 1000] * 10_000),
    ],
)
def test_a_result_past_the_limit_is_refused_without_being_built(small_limit, make):
    result = make()
    to_output([1])  # The JSON library loads on first use.
    tracemalloc.start()
    try:
        output = to_output(result)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "limit of 100,000 bytes" in problem_of(output)
    assert peak_bytes < 2_000_000


def test_a_result_at_the_limit_is_whole(small_limit):
    assert to_output("é" * 50_000).content == (Text("é" * 50_000),)
    assert value_of(["x" * 99_996]) == value_of(iter(["x" * 99_996])) == ["x" * 99_996]


def test_a_generator_is_closed_at_the_limit_and_its_exception_is_its_own(small_limit):
    def endless():
        while True:
            yield "x" * 1000

    def failing():
        yield 1
        raise TypeError("mine")

    items = endless()
    assert to_output(items).is_error and items.gi_frame is None
    for result in (failing(), {"a": failing()}):
        with pytest.raises(TypeError, match="mine"):
            to_output(result)


@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "aio"])
def test_async_generators_are_read_on_either_loop(small_limit, run):
    async def yielding(items):
        for item in items:
            yield item

    async def returning(result):
        return result

    async def main():
        assert needs_loop(yielding([])) and not needs_loop(iter([]))
        assert await await_output(yielding([1, "a"])) == ToolOutput.of('[1,"a"]')
        assert (await await_output(returning(yielding([PICTURE])))).content == (PICTURE,)
        assert await await_output(returning(n for n in [1])) == ToolOutput.of("[1]")
        endless = yielding(itertools.repeat(""))
        assert "limit" in problem_of(await await_output(endless)) and endless.ag_frame is None
        with pytest.raises(ZeroDivisionError):
            await await_output(yielding(1 / n for n in [0]))

    run(main)


async def cancelling(cancel):
    cancel()
    while True:
        yield ""


async def test_trio_cancels_a_generator_that_never_waits():
    with trio.CancelScope() as scope:
        await await_output(items := cancelling(scope.cancel))
    assert scope.cancelled_caught and items.ag_frame is None


def test_asyncio_cancels_a_generator_that_never_waits():
    async def main():
        with pytest.raises(asyncio.CancelledError):
            await await_output(cancelling(asyncio.current_task().cancel))

    asyncio.run(main())
