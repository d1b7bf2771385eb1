"""Workers under `tarry run`. `TARRY_SOAK_CALLS=2000` runs the long version of the soak."""

import json
import os
import random
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.processes import HostProcess, wait_until
from tests.tools.helpers import AGENT, command, install, is_running, notes

BROKEN = "import os\n\nos.no_such_thing()\n"


def processes_in(folder):
    """All that work in this folder, as a host's descendants do even once they are orphans."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(folder) and is_running(process.pid):
                found.append(process)
    return found


def test_a_worker_has_none_of_the_hosts_files_and_dies_with_it(tmp_path):
    install(tmp_path)
    with HostProcess(tmp_path, AGENT) as host:
        assert host.tarry("restart").returncode == 0  # Its sockets have now been inheritable.
        reply = host.send("a", command("descriptors"), wait=True).body["reply"]
        held = json.loads(reply.removeprefix("[offline model] "))
        assert sum("socket" in each for each in held) == 1
        assert not [each for each in held if ".tarry" in each]
        host.send("a", command("fork"), wait=True)
        host.send("a", command("hold_the_gil", seconds=600))
        wait_until(lambda: notes(tmp_path, "holding") and notes(tmp_path, "child"))
        assert "tool hold_the_gil" in host.tarry("status").stdout
        assert host.send("a:other", "Are you there?", wait=True).status == 200
        host.kill()
        wait_until(lambda: not processes_in(tmp_path))


def test_the_hosts_token_is_masked_and_a_traceback_is_logged(tmp_path):
    install(tmp_path)
    with HostProcess(tmp_path, AGENT) as host:
        reply = host.send("a", command("fail", text=host.token), wait=True).body["reply"]
        assert reply.endswith("ValueError: [hidden]")
        assert "\n        raise ValueError(text)" in host.log and host.token not in host.log


def test_a_broken_module_stops_check_and_run_and_leaves_a_serving_host_alone(tmp_path):
    install(tmp_path)
    with HostProcess(tmp_path, AGENT) as host:
        host.send("a", command("count"), wait=True)
        (tmp_path / "unruly.py").write_text(BROKEN)
        refused = host.tarry("restart")
        assert refused.returncode and "os.no_such_thing()" in refused.stderr
        assert host.send("a", command("count"), wait=True).body["reply"].endswith(" 2")
        assert host.stop() == 0
        for name in ("check", "run"):
            result = host.tarry(name)
            assert result.returncode == 2 and 'unruly.py", line 3' in result.stderr
    assert not processes_in(tmp_path)


def test_check_says_what_will_not_work(tmp_path):
    (tmp_path / "mine.py").write_text("import asyncio\nasync def nap(): await asyncio.sleep(1)\n")
    config = '[agents.a]\nmodel = "offline"\ntools = ["mine:nap"]\nhide_tools = ["x_*"]\n'
    result = HostProcess(tmp_path, config).tarry("check", "--json")
    report = json.loads(result.stdout)
    (problem,) = report["problems"]
    assert "on_asyncio" in problem
    assert result.returncode == 2 and "'x_*' matches no tool" in report["notes"][0]


@pytest.mark.timeout(3_600)
def test_a_soak_with_unruly_tools_loses_nothing_and_leaves_no_process(tmp_path):
    rng, sent = random.Random(1), {}
    unruly = [
        *[command(name) for name in ("crash", "hang", "fork", "leak", "backtrack", "use_a_pool")],
        *[command("talk", text="x" * 500, lines=5_000), command("leave", status=1)],
        *[command("spawn", how="daemon"), command("wait_on_asyncio")],
    ]
    count = int(os.environ.get("TARRY_SOAK_CALLS", "60"))
    install(tmp_path)
    with HostProcess(tmp_path, f"{AGENT}tool_timeout_seconds = 0.5\n") as host:
        for number in range(count):
            token, address = str(number), f"a:{number}"
            text = rng.choice(unruly) if number % 3 == 0 else command("note", text=f"ran {token}")
            assert host.send(address, text, id=token).status == 202
            sent[token] = address
            if number % 20 == 19:  # Otherwise one crash would end most of the calls.
                wait_until(lambda: not host.mode()["activeTurns"], 100)
            if number % 100 == 50:
                host.kill()
                host.start()
        for token, address in sent.items():
            reply = wait_until(lambda a=address, t=token: host.receipt(a, t).get("reply"), 100)
            assert f"ran {token}" not in reply or token in notes(tmp_path, "ran")
        assert host.send("a", command("note", text="ran last"), wait=True).status == 200
        assert max(Counter(notes(tmp_path, "ran")).values()) == 1
        assert host.tarry("audit").returncode == 0
        assert host.stop() == 0
    assert not processes_in(tmp_path)
