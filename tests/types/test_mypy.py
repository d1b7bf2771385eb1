"""What a user's `mypy --strict` says of programs that use Tarry, in one run of mypy."""

import inspect
import os
import re
import shutil
import subprocess
import sys
import textwrap
import tomllib
import typing
from pathlib import Path

import tarry
from tests.docs.pages import PAGES, ROOT, examples

# The examples may leave their functions unannotated, and mypy still checks what is in them.
SETTINGS = """
[mypy]
strict = True
cache_dir = /dev/null

[mypy-shown.*]
disable_error_code = no-untyped-def, no-untyped-call, empty-body
"""
# The manual's fragments take these names from the text around them.
FRAGMENT_NAMES = """
import hmac
from typing import Any
import attrs
import tarry
from tarry.plugin import *
host: tarry.Host
context: PluginContext
options: Any
text: str
source_id: str
"""


def install(site):
    """Lay the package out as its wheel does. mypy cannot follow an editable install's mapping."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    for package, folder in project["tool"]["setuptools"]["package-dir"].items():
        target = site.joinpath(*package.split("."))
        shutil.copytree(ROOT / folder, target, ignore=shutil.ignore_patterns("__pycache__"))


def write_examples(folder):
    folder.mkdir()
    (folder / "__init__.py").touch()
    for example in examples(*PAGES, language="python"):
        name = "".join(each if each.isalnum() else "_" for each in example.place)
        text = example.text
        if re.search(r"^from (agents|langchain_core)\b", text, re.MULTILINE):
            continue  # Those frameworks are not installed.
        if "import tarry" not in text:
            text = f"{FRAGMENT_NAMES}\nasync def fragment():\n{textwrap.indent(text, '    ')}"
        (folder / f"{name}.py").write_text(text)
    for path in (ROOT / "examples").rglob("*.py"):
        if re.search(r"^(import|from) tarry", path.read_text(), re.MULTILINE):
            shutil.copy(path, folder)


def wrong_arguments():
    """A program that gives a wrong type for each key of the config and each argument of `Host`."""
    lines = ["import tarry", "class Wrong: ...", "def use(host: tarry.Host, wrong: Wrong) -> None:"]

    def add_one_at_a_time(callee, parameters):
        """Of an overloaded function, mypy reports the whole call and not each argument."""
        for name in parameters:
            address = "" if name == "address" else "'a', "
            lines.append(
                f"    print({callee}({address}{name}=wrong))  # type: ignore[call-overload]"
            )

    def add(callee, function):
        parameters = dict(inspect.signature(function).parameters)
        parameters.pop("self", None)
        if typing.get_overloads(function):
            add_one_at_a_time(callee, parameters)
            return
        lines.append(f"    print({callee}(")
        for name, parameter in parameters.items():
            if parameter.kind is not parameter.VAR_KEYWORD:
                is_named = parameter.kind is parameter.KEYWORD_ONLY
                lines.append(f"{name + '=' if is_named else ''}wrong,  # type: ignore[arg-type]")
        lines.append("))")

    for name in tarry.__all__:
        if getattr(tarry, name).__module__.startswith("tarry.messages.config"):
            add(f"tarry.{name}", getattr(tarry, name))
    for name, method in inspect.getmembers(tarry.Host, inspect.isfunction):
        if not name.startswith("_"):
            add(f"host.{name}", method)
    return "\n".join(lines)


def test_mypy_finds_each_mistake_and_accepts_each_example(tmp_path):
    install(tmp_path / "site")
    project = tmp_path / "project"
    project.mkdir()
    (project / "mypy.ini").write_text(SETTINGS)
    (project / "wrong_arguments.py").write_text(wrong_arguments())
    shutil.copy(Path(__file__).with_name("user_program.py"), project)
    write_examples(project / "shown")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "."],
        cwd=project,
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
