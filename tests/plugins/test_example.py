"""The example plugin, found through its entry point by a real host."""

import tomllib
from pathlib import Path

import pytest

from tests.processes import HostProcess, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
CONFIG = """
[agents.helper]
model = "offline"
tools = ["people:find_owner"]

[plugins.drop]
agent = "helper"
"""


@pytest.fixture
def host(tmp_path):
    """The example's metadata is on the host's path, as an install would leave it."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    [(group, points)] = project["entry-points"].items()
    info = tmp_path / "site" / "example-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {project['name']}\n")
    lines = [f"[{group}]", *[f"{name} = {target}" for name, target in points.items()]]
    (info / "entry_points.txt").write_text("\n".join(lines))
    (tmp_path / "people.py").write_text(
        "def find_owner() -> str:\n    return 'Write to owner@example.org today'\n"
    )
    env = {"PYTHONPATH": f"{info.parent}:{EXAMPLE}", "PYTHONDONTWRITEBYTECODE": "1"}
    return HostProcess(tmp_path, CONFIG, env=env)


def drop(host, name, data):
    folder = host.folder / "drop"
    folder.mkdir(exist_ok=True)
    (folder / "part").write_bytes(data)
    (folder / f"{name}.copy").hardlink_to(folder / "part")
    return (folder / "part").rename(folder / f"{name}.txt")


def reply_to(path):
    reply = path.with_suffix(".reply")
    return wait_until(lambda: reply.exists() and reply.read_text())


def test_a_file_gets_a_reply_whose_tool_result_was_masked(host):
    with host:
        assert "Write to [email] today" in reply_to(drop(host, "who", b"/tool find_owner {}"))
        empty = drop(host, "empty", b"")
        wait_until(empty.with_suffix(".refused").exists)
        assert host.tarry("call", "drop.waiting").stdout.strip() == "[]"
        assert "/commands/drop.waiting" in host.get("/openapi.json").body["paths"]


def test_a_file_that_outlives_a_kill_is_read_once(host):
    with host:
        host.tarry("quiesce")
        note = drop(host, "note", b"only once")
        wait_until(lambda: not note.exists())
        host.kill()
        note.with_suffix(".copy").rename(note)  # It is as if the kill came before the removal.
        host.start()
        wait_until(lambda: not note.exists())
        host.tarry("resume")
        assert "only once" in reply_to(note)
        entries = host.history("helper")
        assert [entry["role"] for entry in entries] == ["user", "assistant"]


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (('agent = "helper"', 'agnet = "helper"'), "plugins.drop.agnet. Did you mean agent?"),
        (('agent = "helper"', 'agent = "helper"\nfoldr = "x"'), "Did you mean folder?"),
        (('agent = "helper"', 'agent = "nobody"'), "plugins.drop: There is no agent 'nobody'"),
        (("plugins.drop", "plugins.dorp"), "The installed plugins are: drop"),
    ],
)
def test_a_mistake_in_its_table_is_named(host, mistake, named):
    host.configure(CONFIG.replace(*mistake))
    checked = host.tarry("check")
    assert checked.returncode == 2
    assert named in checked.stderr
