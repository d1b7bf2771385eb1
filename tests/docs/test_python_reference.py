"""docs/python.md against the package, and the manual's Python examples."""

import ast
import inspect
import pkgutil
import re
import subprocess
import sys

import pytest

import tarry
import tarry.testing
from tarry.testing import open_test_host
from tests.docs.pages import DOCS, PAGES, examples, rows, sections

PAGE = DOCS / "python.md"
SCRIPTS = examples(PAGE, language="python")
ROWS = rows(sections(PAGE)["Host"])
METHODS = {re.search(r"(\w+)\(", row["Method"])[1]: row["Method"].strip("`") for row in ROWS}


def script_with(text):
    (script,) = (each.text for each in SCRIPTS if text in each.text)
    return script


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_page_shows_exactly_the_public_methods_of_host():
    methods = inspect.getmembers(tarry.Host, inspect.isfunction)
    assert set(METHODS) == {name for name, _ in methods if not name.startswith("_")}


@pytest.mark.parametrize("name", METHODS)
def test_a_method_is_shown_with_its_parameters_and_defaults(name):
    method, shown = getattr(tarry.Host, name), METHODS[name]
    assert shown.startswith("await ") == inspect.iscoroutinefunction(method)
    on_page = dict(re.findall(r"(\w+)=?([^,]*)", shown.partition("(")[2].removesuffix(")")))
    parameters = inspect.signature(method).parameters
    assert ["self", *on_page] == list(parameters)
    for parameter, default in on_page.items():
        assert not default or ast.literal_eval(default) == parameters[parameter].default


def test_the_page_shows_every_public_name():
    code = " ".join(re.findall(r"`+([^`]+)`+", PAGE.read_text()))
    assert {*tarry.__all__, *tarry.testing.__all__} - set(re.findall(r"\w+", code)) == set()


def test_every_class_that_the_page_names_is_public_and_takes_the_keyword_shown():
    public = {name: getattr(it, name) for it in (tarry, tarry.testing) for name in it.__all__}
    for name, keyword in re.findall(r"`([A-Z][a-z]\w+)(?:\((\w+)=\)|\(\))?`", PAGE.read_text()):
        assert name in public
        assert not keyword or keyword in inspect.signature(public[name]).parameters


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_the_python_examples_compile_and_their_names_exist(page):
    names = re.findall(r"`@?(tarry\.[\w.]+)[`(]", page.read_text())
    for example in examples(page, language="python"):
        flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        for node in ast.walk(compile(example.text, example.place, "exec", flags)):
            if isinstance(node, ast.ImportFrom):
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Attribute):
                names.append(ast.unparse(node))
    not_python = ("tarry.toml", "tarry.plugins")  # The second is a group of entry points.
    for name in names:
        if re.fullmatch(r"tarry\.[\w.]+", name) and name not in not_python:
            assert pkgutil.resolve_name(name) is not None


def test_the_first_example_prints_what_the_page_shows(tmp_path):
    (tmp_path / "example.py").write_text(script_with("# example.py"))
    (shown,) = examples(PAGE, language="console")
    assert shown.text == "$ python example.py\n" + python(tmp_path, "example.py")


def test_the_example_of_a_test_passes_outside_the_project(tmp_path):
    (tmp_path / "test_oncall.py").write_text(script_with("# test_oncall.py"))
    assert "1 passed" in python(tmp_path, "-m", "pytest", "-q")


def test_the_example_of_a_config_keeps_its_data_in_its_folder():
    names = {"tarry": tarry}
    exec(script_with("folder="), names)
    assert str(names["config"].data_dir) == "/srv/oncall/.tarry"


async def test_the_example_of_a_watcher_prints_the_answer(autojump_clock, capsys):
    code = compile(script_with("host.events"), PAGE.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    config = tarry.Config(agents={"oncall": tarry.AgentConfig(model="offline")})
    async with open_test_host(config) as host:
        await eval(code, {"host": host})
    assert capsys.readouterr().out == "[offline model] What changed?"


async def test_the_example_of_a_stream_prints_the_answer(autojump_clock, capsys):
    [script] = examples(DOCS / "streaming.md", language="python")
    code = compile(script.text, "streaming.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    config = tarry.Config(agents={"oncall": tarry.AgentConfig(model="offline")})
    async with open_test_host(config) as host:
        await eval(code, {"host": host, "tarry": tarry})
    assert capsys.readouterr().out == "[offline model] What changed?\n(replied)\n"
