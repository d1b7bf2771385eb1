"""Tools that bring their own schema, and the marks on each kind of callable."""

import functools
import types

import pytest

from tarry import ConfigError
from tarry.messages.errors import InvalidInputError
from tarry.tools.functions import inspect_function
from tarry.tools.marks import SchemaTool, idempotent, on_asyncio
from tests.tools.calling import bound
from tests.tools.test_functions import result_of

SCHEMA = {
    "type": "object",
    "properties": {"n": {"$ref": "#/$defs/small"}},
    "required": ["n"],
    "$defs": {"small": {"type": "integer", "maximum": 100}},
}


def double(arguments):
    return arguments["n"] * 2


class Client:
    async def double(self, arguments):
        return double(arguments)


@pytest.mark.parametrize("function", [double, Client().double])
async def test_a_schema_tool_runs_only_with_arguments_that_fit(function):
    tool = SchemaTool("twice", SCHEMA, function, description="Double it.")
    spec = inspect_function(tool).spec
    assert (spec.name, spec.description, spec.schema) == ("twice", "Double it.", SCHEMA)
    assert (await result_of(tool, '{"n": 2}')).text == "4"
    refused = await result_of(tool, '{"n": 101}')
    assert "did not run" in refused.text and "maximum of 100 - at `$.n`" in refused.text


def test_a_long_value_is_not_repeated_whole():
    with pytest.raises(InvalidInputError, match="not of type 'integer'") as caught:
        bound(SchemaTool("twice", SCHEMA, double), n="x" * 100_000)
    assert len(str(caught.value)) < 1_100


@pytest.mark.parametrize(
    ("schema", "function", "words"),
    [
        ({"type": "thing"}, double, "not valid"),
        ({"properties": {"n": {"pattern": "("}}}, double, "not valid"),
        ({"type": "array"}, double, 'the type "object"'),
        ({"default": object()}, double, "not JSON"),
        (Client, double, "must be a dictionary"),
        ({"properties": {"n": {"$ref": "#/$defs/gone"}}}, double, "not part of it"),
        ({"properties": {"n": {"$ref": "urn:elsewhere"}}}, double, "Nothing is fetched"),
        (SCHEMA, lambda n, m: 0, "one dictionary"),
        (SCHEMA, "double", "one dictionary"),
    ],
)
def test_a_schema_tool_is_checked_as_it_loads(schema, function, words):
    with pytest.raises(ConfigError, match=f"'twice'.*{words}"):
        inspect_function(SchemaTool("twice", schema, function))


def test_a_reference_to_another_document_is_not_read(tmp_path):
    (tmp_path / "n.json").write_text("{}")
    with pytest.raises(ConfigError, match="Nothing is fetched"):
        inspect_function(SchemaTool("t", {"$ref": (tmp_path / "n.json").as_uri()}, double))


def test_marking_a_bound_method_leaves_other_instances_alone():
    marked = inspect_function(idempotent(on_asyncio(Client().double)))
    assert (marked.spec.name, marked.runs_on, marked.idempotent) == ("double", "asyncio", True)
    assert list(marked.spec.schema["properties"]) == ["arguments"]
    other = inspect_function(Client().double)
    assert (other.runs_on, other.idempotent) == ("trio", False)


def test_marks_are_found_on_every_kind_of_tool():
    async def stream(arguments):
        yield 1

    class Callable:
        @on_asyncio
        async def __call__(self): ...

    assert inspect_function(stream).runs_on == "trio"
    for tool in (
        Callable(),
        on_asyncio(functools.partial(stream, arguments=1)),
        functools.partial(on_asyncio(Client().double), arguments=1),
        SchemaTool("t", {}, on_asyncio(Client().double)),
        on_asyncio(SchemaTool("t", {}, Client().double)),
    ):
        assert inspect_function(tool).runs_on == "asyncio"
    assert inspect_function(SchemaTool("t", {}, double, idempotent=True)).idempotent


def test_a_plain_function_cannot_be_on_asyncio():
    with pytest.raises(ConfigError, match="is not async"):
        inspect_function(on_asyncio(lambda: 0))


@pytest.mark.parametrize(
    ("attributes", "maker"),
    [
        (["params_json_schema", "on_invoke_tool"], "the OpenAI Agents SDK"),
        (["args_schema", "invoke", "ainvoke"], "LangChain"),
        (["description"], "another framework"),
    ],
)
def test_another_frameworks_tool_is_told_of_schema_tool(attributes, maker):
    tool = types.SimpleNamespace(name="search", **dict.fromkeys(attributes))
    with pytest.raises(ConfigError, match=f"'search' was made for {maker}.*tarry.SchemaTool"):
        inspect_function(tool)
