"""docs/config.md against the config's classes, and the manual's TOML against the loader."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import attrs
import pytest

import tarry
from tarry.messages.access import Right
from tarry.messages.config.agent import ModelLike, SchemaToolLike, ToolFunction
from tests.docs.pages import DOCS, PAGES, examples, rows, sections, without_links

SECTIONS = sections(DOCS / "config.md")
HEADINGS = {
    tarry.HostConfig: "`[host]`",
    tarry.AgentConfig: "`[agents.NAME]`",
    tarry.Price: "Prices",
    tarry.ServerConfig: "`[servers.NAME]`",
    tarry.CoalescingConfig: "`[servers.NAME.coalescing]`",
    tarry.WebhookConfig: "`[webhooks.NAME]`",
    tarry.ScheduleConfig: "`[schedules.NAME]`",
    tarry.ChatConfig: "`[chats.NAME]`",
    tarry.TokenConfig: "`[tokens.NAME]`",
    tarry.WakeRule: "Wake rules",
}
TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    Path: "path",
    # A model or a tool is an object only in code.
    str | ModelLike: "string",
    str | ModelLike | None: "string",
    str | ToolFunction | SchemaToolLike: "string",
    Mapping[str, Any]: "table",
    tarry.CoalescingConfig: "table",
    tarry.Price: "price",
    Right: "right",
    tarry.WakeRule: "wake rule",
}


def choices(annotation):
    """Each form that a key's value may take, in the page's words."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in TYPE_NAMES:
        return [TYPE_NAMES[annotation]]
    if origin is Literal:
        return [f'`"{each}"`' for each in arguments]
    if origin in (Union, UnionType):
        return [choice for each in arguments if each is not NoneType for choice in choices(each)]
    container = {Sequence: "list", Mapping: "table"}[origin]
    return [f"{container} of {TYPE_NAMES[arguments[-1]]}s"]


def default_in_code(field):
    default = field.default
    if isinstance(default, attrs.Factory):
        default = default.factory()
    if attrs.has(type(default)):
        return {}  # A table that is left out is the same as an empty one.
    if isinstance(default, Path):
        return str(default)
    return list(default) if isinstance(default, tuple) else default


def default_on_page(cell):
    words = {"required": attrs.NOTHING, "unset": None}
    return words[cell] if cell in words else tomllib.loads(f"value = {cell.strip('`')}")["value"]


def classes_within(annotation):
    if attrs.has(annotation):
        yield annotation
    parts = get_type_hints(annotation).values() if attrs.has(annotation) else get_args(annotation)
    for part in parts:
        if not isinstance(part, str | list):
            yield from classes_within(part)


def test_every_table_has_a_section():
    assert set(classes_within(tarry.Config)) == {tarry.Config, *HEADINGS}
    listed = [re.match(r"\[`\[(\w+)", row["Table"])[1] for row in rows(SECTIONS["Configuration"])]
    assert listed == [field.name for field in attrs.fields(tarry.Config) if field.name != "folder"]


@pytest.mark.parametrize("cls", HEADINGS)
def test_a_section_has_exactly_the_keys_types_and_defaults_of_the_code(cls):
    table = rows(SECTIONS[HEADINGS[cls]])
    on_page = {
        row["Key"].strip("`"): (
            re.split(", | or ", without_links(row["Type"])),
            default_on_page(row["Default"]),
        )
        for row in table
    }
    types = get_type_hints(cls)
    in_code = {
        field.alias: (choices(types[field.name]), default_in_code(field))
        for field in attrs.fields(cls)
    }
    assert on_page == in_code
    assert len(table) == len(on_page), "a key is listed twice"
    assert all(row["Meaning"] for row in table)


def made_whole(text):
    """The example, with the agents that it leaves out because they are beside its point."""
    table = tomllib.loads(text)
    agents = table.get("agents", {})
    for name, agent in agents.items():
        if "model" not in agent:
            text = text.replace(f"[agents.{name}]\n", f'[agents.{name}]\nmodel = "offline"\n')
    triggers = [*table.get("webhooks", {}).values(), *table.get("schedules", {}).values()]
    triggers += table.get("chats", {}).values()
    needed = {trigger["agent"].partition(":")[0] for trigger in triggers}
    missing = () if agents else needed or ["assistant"]
    return text + "".join(f'[agents.{name}]\nmodel = "offline"\n' for name in missing)


def is_config(example):
    """A plugin's `pyproject.toml` is TOML too."""
    return not re.search(r"^\[project\b", example.text, re.MULTILINE)


@pytest.mark.parametrize(
    "example", list(filter(is_config, examples(*PAGES, language="toml"))), ids=lambda it: it.place
)
def test_a_toml_example_loads_as_a_config(example, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)", example.text):
        monkeypatch.setenv(name, "https://example.com/will-do-for-a-url-or-a-secret")
    (tmp_path / "tarry.toml").write_text(made_whole(example.text))
    config = tarry.load_config(tmp_path / "tarry.toml")
    for table, entries in tomllib.loads(example.text).items():
        assert table == "host" or set(getattr(config, table)) == set(entries)


def test_the_sample_mistake_gets_the_error_that_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tarry.toml").write_text('[agents.oncall]\nmodel = "offline"\nsytem = "Hi"\n')
    with pytest.raises(tarry.ConfigError) as raised:
        tarry.load_config()
    assert f"tarry: {raised.value}\n" in [each.text for each in examples(DOCS / "config.md")]
