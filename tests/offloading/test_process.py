"""Jobs in workers, and tasks, through a real SIGKILL."""

import json

from tests.postgres import running_server
from tests.processes import HostProcess, wait_until

CONFIG = """
[agents.boss]
model = "offline"
tools = ["slow:reindex"]
may_delegate = ["helper"]
[agents.helper]
model = "offline"
tools = ["slow:look"]
"""
TOOLS = """
import os, time
import tarry

def wait(name):
    with open("runs", "a") as file:
        print(name, file=file)
    while not os.path.exists("release"):
        time.sleep(0.02)
    return name + " is done"

@tarry.background
def reindex(site: str) -> str:
    return wait(site)

@tarry.idempotent
def look() -> str:
    return wait("look")
"""


def use(host, tool, **arguments):
    return host.send("boss", f"/tool {tool} {json.dumps(arguments)}", wait=True).body["reply"]


def outcomes(host, source):
    return [json.dumps(it) for it in host.history("boss") if it.get("source") == source]


def test_each_outcome_comes_once_after_a_kill(tmp_path):
    (tmp_path / "slow.py").write_text(TOOLS)
    runs = tmp_path / "runs"
    runs.touch()
    with HostProcess(tmp_path, CONFIG) as host:
        assert "'site' is missing" in use(host, "reindex")
        use(host, "reindex", site="first")
        use(host, "delegate", agent="helper", task="/tool look {}")
        wait_until(lambda: sorted(runs.read_text().split()) == ["first", "look"])
        assert [job["state"] for job in host.get("/jobs").body["jobs"]] == ["running"]
        assert [task["agent"] for task in host.get("/tasks").body["tasks"]] == ["boss"]
        quiesced = host.tarry("quiesce", "--timeout", "0")
        assert (quiesced.returncode, "is running reindex" in quiesced.stdout) == (3, True)
        host.post("/resume")
        host.kill()
        host.start()
        (tmp_path / "release").touch()
        (answer,) = wait_until(lambda: outcomes(host, "task"))
        assert "look is done" in answer
        (lost,) = wait_until(lambda: outcomes(host, "job"))
        assert "Outcome unknown" in lost
        use(host, "reindex", site="second")
        assert "second is done" in wait_until(lambda: outcomes(host, "job")[1:])[0]
        assert len(outcomes(host, "task")) == 1
    assert runs.read_text().split().count("first") == 1


def test_another_host_reports_the_work_of_one_that_was_killed(tmp_path):
    with running_server() as server:
        config = f'store = "{server.new_database()}"\n{CONFIG}'
        first, second = (HostProcess(tmp_path / name, config) for name in ("first", "second"))
        for host in (first, second):
            (host.folder / "slow.py").write_text(TOOLS)
            (host.folder / "runs").touch()
        (second.folder / "release").touch()
        with first:
            use(first, "reindex", site="docs")
            use(first, "delegate", agent="helper", task="/tool look {}")
            wait_until(lambda: len((first.folder / "runs").read_text().split()) == 2)
            with second:
                first.kill()
                (answer,) = wait_until(lambda: outcomes(second, "task"))
                (lost,) = wait_until(lambda: outcomes(second, "job"))
    assert ("look is done" in answer, "Outcome unknown" in lost) == (True, True)
    assert (second.folder / "runs").read_text().split() == ["look"]
