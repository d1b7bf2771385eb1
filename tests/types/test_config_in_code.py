"""A config that code builds with a value of the wrong type, and the package's lazy names."""

import subprocess
import sys
from pathlib import Path
from types import MappingProxyType

import attrs
import pytest

import tarry
from tarry import AgentConfig, Config, ConfigError, HostConfig, ServerConfig, WakeRule
from tarry.testing import ScriptedModel

REQUIRED = {
    Config: {},
    HostConfig: {},
    AgentConfig: {"model": "offline"},
    ServerConfig: {"command": "server"},
    WakeRule: {"wake": "never"},
    tarry.Price: {"input_usd": 1, "output_usd": 2},
    tarry.CoalescingConfig: {},
    tarry.ChatConfig: {"platform": "telegram", "agent": "a", "token": "1:t", "allow": ["*"]},
    tarry.TokenConfig: {"secret": "s" * 32, "may": ["send"]},
    tarry.WebhookConfig: {"agent": "a", "scheme": "bearer", "secret": "s"},
    tarry.ScheduleConfig: {"agent": "a", "text": "Hi", "every_seconds": 60},
}


def refusal(cls, **keys):
    with pytest.raises(ConfigError) as raised:
        cls(**REQUIRED[cls] | keys)
    return str(raised.value)


def test_every_config_class_is_tested_here():
    public = [getattr(tarry, name) for name in tarry.__all__]
    assert set(REQUIRED) == {it for it in public if it.__module__.startswith(Config.__module__)}


@pytest.mark.parametrize("cls", REQUIRED)
@pytest.mark.parametrize("wrong", [b"hunter2", [b"hunter2"], {1: "hunter2"}, iter(["hunter2"])])
def test_each_key_refuses_a_wrong_type_by_its_name_and_does_not_show_the_value(cls, wrong):
    for key in attrs.fields_dict(cls):
        message = refusal(cls, **{key: wrong})
        assert message.removeprefix("each key of ").startswith(key)
        assert "hunter2" not in message


@pytest.mark.parametrize(
    ("cls", "value", "message"),
    [
        (AgentConfig, lambda: "Hi", "system must be a string, not a function"),
        (AgentConfig, 42, "model must be a string or a Model, not a whole number"),
        (
            AgentConfig,
            ScriptedModel,
            "model must be a string or a Model, not the class ScriptedModel",
        ),
        (AgentConfig, "no", "images must be True or False, not a string"),
        (AgentConfig, True, "max_steps must be a whole number, not True"),
        (AgentConfig, 1e5, "context_tokens must be a whole number, not a float"),
        (AgentConfig, "rollback", "approve must be a list, not a string"),
        (
            AgentConfig,
            [len, None],
            "tools[1] must be a string, a function or a SchemaTool, not None",
        ),
        (AgentConfig, [{"wake": "never"}], "wake[0] must be a WakeRule, not a dict"),
        (AgentConfig, "off", 'wake must be "always", "never" or a list, not another string'),
        (AgentConfig, {"stop": {"END"}}, "options.stop must be a value that JSON can hold"),
        (ServerConfig, {"PORT": 80}, "env.PORT must be a string, not a whole number"),
        (ServerConfig, [Path("a"), 80], "args[1] must be a string, not a whole number"),
        (HostConfig, None, "data_dir must be a path, not None"),
        (HostConfig, {"reports": 65}, "tool_workers.reports must be from 1 to 64"),
        (Config, {"a": {"model": "offline"}}, "agents.a must be an AgentConfig, not a dict"),
    ],
)
def test_the_error_says_what_is_due_and_what_was_given(cls, value, message):
    key = message.replace("[", " ").replace(".", " ").split()[0]
    assert refusal(cls, **{key: value}) == message


def test_other_collections_and_paths_are_taken():
    tool = tarry.SchemaTool("search", {"type": "object"}, len)
    agent = AgentConfig(model=ScriptedModel(), tools={"a": tool}.values(), approve={"search"})
    server = ServerConfig(command=Path("/bin/python"), args=[Path("server.py"), "-q"])
    config = Config(agents=MappingProxyType({"a": agent}), host=HostConfig(data_dir="x"))
    assert (server.command, server.args) == ("/bin/python", ["server.py", "-q"])
    assert config.data_dir == Path("x")


@pytest.mark.parametrize(
    ("lines", "ending"),
    [
        ('[host.tool_workers]\n"ops.serch" = 2', '"ops.serch:FUNCTION". Did you mean ops.search?'),
        ("[host.tool_workers]\nops.search = 2", 'has a dot in quotes, as in "ops.NAME"'),
        (
            "max_steps =\u00a05",
            "(at line 4, column 12). The character there is U+00A0 no-break space",
        ),
        ("system = “Hi”", "The character there is U+201C left double quotation mark"),
        ("system =\n", "not valid TOML: Invalid value (at line 4, column 9)"),
        ("max_steps = {}", "agents.a.max_steps must be a whole number, not a table"),
        ("fallback_model = []", "agents.a.fallback_model must be a string, not a list"),
        ("api_key = 12345678", "api_key must be a string, not a number. Put it in quotes"),
    ],
)
def test_a_mistake_in_a_file_is_told_in_the_words_of_toml(tmp_path, lines, ending):
    path = tmp_path / "tarry.toml"
    path.write_text(f'[agents.a]\nmodel = "offline"\ntools = ["ops.search:find"]\n{lines}', "utf-8")
    with pytest.raises(ConfigError) as raised:
        tarry.load_config(path)
    assert str(raised.value).endswith(ending)


def test_the_package_lists_its_names_and_refuses_any_other():
    assert set(tarry.__all__) <= set(dir(tarry))
    assert all(hasattr(tarry, name) for name in tarry.__all__)
    with pytest.raises(AttributeError, match="module 'tarry' has no attribute 'Confgi'"):
        tarry.Confgi()


def test_importing_the_package_loads_none_of_it():
    code = "import sys, tarry; print([name for name in sys.modules if name.startswith('tarry')])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "['tarry']\n"
