"""The examples of docs/tool-types.md, with small stand-ins for the other frameworks."""

import asyncio
import json
import sys
import types

import pytest

from tarry.tools.functions import inspect_function, load_function
from tarry.tools.results import await_output
from tests.docs.pages import DOCS, examples
from tests.tools.calling import bound
from tests.tools.test_functions import result_of

PAGE = DOCS / "tool-types.md"
REFUND, OPENAI, LANGCHAIN = (each.text for each in examples(PAGE, language="python"))
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


class StandIn:
    """It has the attributes of both frameworks' tools that the examples use."""

    params_json_schema = SCHEMA

    def __init__(self, function):
        self.function, self.name, self.description = function, function.__name__, function.__doc__

    async def on_invoke_tool(self, context, text):
        return await self.function(**json.loads(text))

    async def ainvoke(self, arguments):
        return await asyncio.to_thread(self.function, **arguments)


MODULES = {
    "agents": {"function_tool": lambda failure_error_function: StandIn},
    "agents.tool_context": {"ToolContext": lambda context, **details: None},
    "langchain_core.tools": {"tool": StandIn},
    "langchain_core.utils.function_calling": {
        "convert_to_openai_function": lambda tool: {"parameters": SCHEMA}
    },
}


async def test_the_refund_is_refused_in_the_words_shown():
    exec(REFUND, names := {"__name__": "refunds"})
    arguments = {"order": {"number": 1, "reason": "late"}, "cents": 99999}
    (shown,) = examples(PAGE, language="text")
    assert (await result_of(names["refund"], json.dumps(arguments))).text == shown.text.strip()


@pytest.mark.parametrize("source", [OPENAI, LANGCHAIN], ids=["openai", "langchain"])
def test_another_frameworks_tool_runs(source, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    for name, members in MODULES.items():
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(**members))
    (tmp_path / "borrowed_tools.py").write_text(source)
    tool = load_function("borrowed_tools:weather", tmp_path)
    del sys.modules["borrowed_tools"]
    assert inspect_function(tool).runs_on == "asyncio"
    output = asyncio.run(await_output(bound(tool, city="Oslo")()))
    assert output.content[0].text == "Sunny in Oslo"
