"""Python functions as tools, called through the offline model."""

import dataclasses
import datetime
import functools
import json
import re
import subprocess
import sys
from typing import Annotated, Literal

import msgspec
import pytest
import trio

from tarry import AgentConfig, Config, ConfigError
from tarry.actors.ports import Invocation
from tarry.testing import open_test_host
from tarry.tools.functions import load_function
from tarry.tools.python import function_tool


def offline(*tools, **keys):
    return open_test_host(Config(agents={"a": AgentConfig(model="offline", tools=tools, **keys)}))


async def result_of(tool, arguments="{}", **keys):
    async with offline(tool, **keys) as host:
        await host.ask("a", f"/tool {function_tool(tool).spec.name} {arguments}")
        return (await host.history("a"))[2].message


@dataclasses.dataclass
class Window:
    start: datetime.date
    days: int = 1


async def report(
    service: Annotated[str, msgspec.Meta(description="Its name")],
    window: "Window | None" = None,
    level: Literal["info", "error"] = "info",
) -> dict:
    """Report on a service."""
    return {"service": service, "window": window, "level": level}


def test_a_schema_comes_from_the_annotations_and_the_docstring():
    spec = function_tool(report).spec
    assert (spec.name, spec.description) == ("report", "Report on a service.")
    assert spec.schema["required"] == ["service"]
    assert spec.schema["properties"]["service"] == {"type": "string", "description": "Its name"}
    assert sorted(spec.schema["properties"]["level"]["enum"]) == ["error", "info"]
    assert spec.schema["$defs"]["Window"]["required"] == ["start"]


async def test_arguments_become_their_types_and_a_result_becomes_json():
    window = {"start": "2027-01-02", "days": 3}
    result = await result_of(report, json.dumps({"service": "db", "window": window}))
    assert json.loads(result.text) == {"service": "db", "window": window, "level": "info"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("{}", "missing required field `service`"),
        ('{"service": 5}', "Expected `str`"),
        ('{"service": "db", "colour": 1}', "unknown field `colour`"),
        ('{"service": "db", "level": "loud"}', "'loud'"),
        ('{"service": ', "malformed JSON"),
        ("[1]", "not a JSON object"),
    ],
)
async def test_wrong_arguments_are_explained_and_the_tool_does_not_run(arguments, words):
    result = await result_of(report, arguments)
    assert result.is_error and "did not run" in result.text and words in result.text


def plainly_wrapped(function):
    return functools.wraps(function)(lambda **arguments: function(**arguments))


def add(a: int, b: int = 2) -> int:
    return a + b


async def add_later(a: int) -> int:
    return a + 2


class Adder:
    async def __call__(self, a: int) -> int:
        return a + 2


@pytest.mark.parametrize(
    "tool", [add, add_later, Adder(), functools.partial(add, b=2), plainly_wrapped(add_later)]
)
async def test_every_kind_of_callable_is_a_tool(tool):
    assert (await result_of(tool, '{"a": 1}')).text == "3"


async def test_a_tool_may_ask_for_its_invocation():
    async def where(invocation: Invocation) -> str:
        return invocation.address

    assert function_tool(where).spec.schema["properties"] == {}
    assert (await result_of(where)).text == "a"


@pytest.mark.parametrize("error", [ValueError("no such host"), SystemExit("no such host")])
async def test_an_exception_is_an_error_result(error):
    def fail():
        raise error

    result = await result_of(fail)
    assert result.is_error and result.text == f"{type(error).__name__}: no such host"


async def test_a_tool_that_outlasts_its_deadline_has_an_unknown_outcome(autojump_clock):
    async def hang():
        await trio.sleep_forever()

    assert "Outcome unknown" in (await result_of(hang, tool_timeout_seconds=5)).text


def test_a_tool_is_loaded_from_the_configs_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "geese_tools.py").write_text("COUNT = 3\ndef count(): return COUNT\n")
    assert load_function("geese_tools:count", tmp_path)() == 3
    for reference in ("geese_tools", "geese_tools:cuont", "geese_tools:COUNT", "no_module:count"):
        with pytest.raises(ConfigError, match=reference):
            load_function(reference, tmp_path)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write a module `herd_tools`, and give the error from loading a reference."""
    monkeypatch.setattr(sys, "path", sys.path[:])

    def load(source, reference="herd_tools:count"):
        (tmp_path / "herd_tools.py").write_text(source)
        with pytest.raises(ConfigError) as caught:
            load_function(reference, tmp_path)
        return str(caught.value)

    yield load
    sys.modules.pop("herd_tools", None)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("import herd", "No module named 'herd'"),
        ("def (", "SyntaxError"),
        ("import tarry; tarry.AgentConfig(model='?')", "ConfigError"),
        ("try: __import__('importlib').import_module('herd')\nexcept ImportError: 1 / 0", "herd"),
    ],
)
def test_a_module_that_fails_to_import_shows_only_its_own_frames(load, line, words):
    text = load(f"\n{line}\n")
    files = [each for each in text.splitlines() if each.startswith("  File ")]
    assert words in text and 'herd_tools.py", line 2' in text
    assert "herd_tools.py" in files[0]
    assert not re.search(r'importlib|/(config|tools)/\w+\.py"', "".join(files))


@pytest.mark.parametrize(
    ("reference", "meant"),
    [
        ("herd_tools:cuont", "count"),
        ("herd_tool:count", "herd_tools"),
        ("herd_tools.py:count", "herd_tools"),
    ],
)
def test_a_misspelt_reference_gets_one_line_with_a_hint(load, reference, meant):
    text = load("def count(): ...", reference)
    assert "\n" not in text and text.endswith(f"Did you mean {meant!r}?")


def test_a_plain_tool_loads_no_large_library():
    script = """
import re
import subprocess
import sys
from tarry.tools.functions import inspect_function
from tarry.tools.results import to_output
def add(a: int, b: list[int] = [1]):
    "Add them."
inspect_function(add), to_output({"a": [{1}]})
print({"pydantic", "jsonschema", "docstring_parser"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def read_entry(seq: int): ...


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([lambda *values: 0], "'values' cannot be passed by name"),
        ([add, add], "two tools named 'add'"),
        ([read_entry], "built-in"),
    ],
)
async def test_tools_that_cannot_work_stop_the_host_from_opening(tools, words):
    with pytest.raises(ConfigError, match=words):
        async with offline(*tools):
            pass


async def test_the_offline_model_says_what_it_is_echoes_and_calls_tools():
    async with offline(add_later) as host:
        assert (await host.ask("a", "Hello", sender="ada")).text == "[offline model] Hello"
        assert (await host.ask("a", '/tool add_later {"a": 5}')).text == "[offline model] 7"
        assert "There is no tool 'sub'" in (await host.ask("a", "/tool sub")).text


async def test_the_offline_model_lives_within_a_small_context():
    async with offline(context_tokens=2_000) as host:
        for n in range(50):
            assert (await host.ask("a", f"{n} " * 40)).text == "[offline model] " + f"{n} " * 40
        assert host.status().addresses[0].context_tokens < 2_000
