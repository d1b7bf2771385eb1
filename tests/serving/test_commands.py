import io
import subprocess
import sys

import pytest

from tarry.client import OLDER_ROUTES
from tests.processes import OFFLINE
from tests.serving.helpers import start_long_turn


def test_init_writes_a_config_that_checks_and_never_overwrites_one(tmp_path, tarry):
    assert tarry(tmp_path, "init").status == 0
    assert tarry(tmp_path, "check").status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["tarry.toml"]
    (tmp_path / "tarry.toml").write_text("mine")
    assert tarry(tmp_path, "init").status == 1
    assert (tmp_path / "tarry.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (f"{OFFLINE}modle = 1", "Did you mean model?"),
        (f'{OFFLINE}tools = ["no_such_module:f"]', "no_such_module"),
        (f'{OFFLINE}context_tokens = 2_000\nsystem = "{"word " * 9_000}"', "agents.oncall"),
        (f'{OFFLINE}[servers.chat]\ncommand = "./no-such-program"', "servers.chat"),
        (f'{OFFLINE}approve = ["rollbak"]', "rollbak"),
    ],
    ids=["key", "tool", "context", "server", "approve"],
)
def test_check_names_the_file_and_the_cause_and_exits_2(tmp_path, tarry, config, cause):
    (tmp_path / "tarry.toml").write_text(config)
    ran = tarry(tmp_path, "check")
    assert ran.status == 2 and "tarry.toml" in ran.err and cause in ran.err


def test_check_runs_beside_a_host(host, tarry):
    assert tarry(host.folder, "check", "--json").json["agents"] == ["oncall"]


@pytest.mark.parametrize(
    "command", ["status", "send a x", "chat a", "history a", "quiesce", "resume", "restart"]
)
def test_without_a_host_a_command_says_so(tmp_path, tarry, command):
    assert "tarry init" in tarry(tmp_path, *command.split()).err
    (tmp_path / "tarry.toml").write_text(OFFLINE)
    ran = tarry(tmp_path, *command.split())
    assert ran.status == 1 and "No host is running" in ran.err


@pytest.mark.parametrize("usage", ["send", "quiesce --timeout 601", "quiesce --timeout x", "stop"])
def test_bad_usage_exits_2(host, tarry, usage):
    assert tarry(host.folder, *usage.split()).status == 2


def test_commands_need_none_of_the_configs_secrets(host, tarry, tmp_path):
    config = f'[host]\ndata_dir = "{host.data_dir}"\n{OFFLINE}api_key = "${{TARRY_UNSET}}"'
    (tmp_path / "tarry.toml").write_text(config)
    assert [tarry(tmp_path, command).status for command in ("status", "audit", "check")] == [
        0,
        0,
        2,
    ]


def test_a_wrong_token_is_named(host, tarry, monkeypatch):
    monkeypatch.setenv("TARRY_TOKEN", "wrong")
    ran = tarry(host.folder, "status")
    assert ran.status == 1 and "TARRY_TOKEN" in ran.err


@pytest.mark.parametrize("change", [[], ["--set", "a", "b"], ["--delete", "a"]])
def test_notes_says_when_no_agent_has_memory(host, tarry, change):
    ran = tarry(host.folder, "notes", "oncall", *change)
    assert ran.status == 1 and "Set an agent's `memory`" in ran.err


def test_a_host_that_lacks_the_route_is_called_too_old(host, tarry, monkeypatch):
    monkeypatch.setitem(OLDER_ROUTES, "agent.list", "GET /no-such-route")
    ran = tarry(host.folder, "list")
    assert ran.status == 1 and "too old" in ran.err


def test_send_prints_the_receipt_or_the_reply(host, address, tarry):
    assert tarry(host.folder, "send", address, "a", "--id", "1", "--no-wake").out == "1 landed\n"
    assert tarry(host.folder, "send", address, "a", "--id", "1", "--json").json["duplicate"]
    assert tarry(host.folder, "send", address, "hello", "--wait").out.endswith("hello\n")
    ran = tarry(host.folder, "send", "oncal", "x")
    assert ran.status == 1 and "Did you mean 'oncall'?" in ran.err


def test_chat_answers_each_line(host, address, tarry, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("one\n\ntwo\n"))
    ran = tarry(host.folder, "chat", address)
    assert [line.split()[-1] for line in ran.out.splitlines()] == ["one", "two"]


def test_history_goes_past_one_page(host, address, tarry):
    host.post(
        f"/agents/{address}/messages", [{"text": str(n), "wake": False} for n in range(1_200)]
    )

    def texts(*options):
        entries = tarry(host.folder, "history", address, "--json", *options).json["entries"]
        return [int(entry["text"]) for entry in entries]

    assert texts() == list(range(1_200))
    assert texts("--limit", "1100", "--after", "10") == list(range(10, 1_110))
    assert texts("--newest", "--limit", "2") == [1_198, 1_199]


def test_markup_and_control_codes_stay_text(host, tarry):
    address, text = "oncall:[red]x[/red]:smile:", "\x1b[2J[/bold]\n    2 forged"
    host.post("/quiesce", {"reason": text})
    host.send(address, text, id="1", sender=text, wake=False)
    shown = [tarry(host.folder, "status").out, tarry(host.folder, "receipt", address, "1").out]
    host.post("/resume")
    shown.append(tarry(host.folder, "history", address).out)
    assert address in shown[0]
    for out in shown:
        assert "\x1b" not in out and "\\x1b[2J[/bold]" in out and "\n    2 forged" not in out


def test_status_says_why_an_address_waits_and_cancel_ends_a_turn(host, address, tarry):
    start_long_turn(host, address)
    host.post("/quiesce", {"timeoutMs": 0, "reason": "upgrade"})
    host.send("oncall:waiter", "x")
    out = tarry(host.folder, "status").out
    assert "(upgrade). NOT safe to restart" in out and "tools (hold)" in out
    assert "the host is quiesced" in next(row for row in out.splitlines() if "oncall:waiter" in row)
    assert tarry(host.folder, "cancel", address).out == "Cancelled.\n"
    assert tarry(host.folder, "quiesce").status == 0


def test_status_loads_nothing_of_the_host(host):
    program = "import sys, tarry.cli; tarry.cli.main(['status']); print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-Pc", program], cwd=host.folder, capture_output=True)
    loaded = set(ran.stdout.decode().split())
    assert "tarry.cli.status" in loaded and not loaded & {"trio", "cattrs", "starlette"}
