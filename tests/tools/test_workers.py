"""Tools in real worker processes, under a host that a program has opened."""

import logging
import os
import signal
import sys

import psutil
import pytest
import trio

import tarry
from tarry.messages import limits
from tarry.tools.workers import pool, worker
from tests.tools.helpers import command, is_running, notes, open_unruly_host, until, use


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(worker, "GRACE_SECONDS", 0.3)


@pytest.fixture
def endless_grace(monkeypatch):
    """A call that then ends has stopped by itself, however busy the machine is."""
    monkeypatch.setattr(worker, "GRACE_SECONDS", 600)


async def worker_pid(host):
    return (await use(host, "count", "patient")).split()[0]


def alerts(host):
    return [(alert.kind, alert.data.get("tools")) for alert in host.status().alerts]


def config_of(folder, source, *tools, **keys):
    (folder / "mine.py").write_text(source)
    agent = tarry.AgentConfig(model="offline", tools=[f"mine:{name}" for name in tools], **keys)
    return tarry.Config(folder=folder, agents={"a": agent})


async def test_a_modules_tools_of_every_kind_share_its_state_in_another_process(tmp_path):
    async with open_unruly_host(tmp_path) as host:
        pid = await worker_pid(host)
        assert await use(host, "count_on_trio", "a:7") == f"{pid} 2 a:7"
        assert await use(host, "count_on_asyncio") == f"{pid} 3"
        assert "did not run" in await use(host, "note", text=5)
        assert await use(host, "call_exit") == "SystemExit: enough"
        await use(host, "picture", "a:picture")
        content = (await host.history("a:picture"))[2].content
        assert content == (tarry.Text("A dot."), tarry.Image("image/png", "AAAA"))
        assert await use(host, "count") == f"{pid} 4"
    assert pid != str(os.getpid()) and "unruly" not in sys.modules and not is_running(pid)


async def test_a_module_that_the_program_has_imported_runs_in_its_process(tmp_path):
    config = tarry.Config(
        folder=tmp_path, agents={"a": tarry.AgentConfig(model="offline", tools=["os:getpid"])}
    )
    before = psutil.Process().children()
    async with tarry.open_host(config) as host:
        assert await use(host, "getpid") == str(os.getpid())
        assert set(psutil.Process().children()) <= set(before)


async def test_a_slow_import_holds_up_its_own_turns_and_no_write(tmp_path):
    source = (
        f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.01)\n"
    )
    async with tarry.open_host(config_of(tmp_path, f"{source}def f(): return 'ran'", "f")) as host:
        assert (await host.send("a", command("f"), id="1")).durable
        await until(lambda: host.status().addresses[0].why == "its tools are starting")
        (tmp_path / "go").touch()
        assert (await host.ask("a", command("f"), id="1")).text.endswith("ran")


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize(
    ("source", "keys", "words"),
    [
        ("x = 1\n1 / 0", {}, r'(?s)mine.py", line 2.*ZeroDivisionError'),
        ("import ctypes; ctypes.string_at(0)", {}, "its import was ended by SIGSEGV"),
        ("def f(): ...", {"approve": ["g"]}, "'g' matches no tool"),
        ("def f(): ...", {"hide_tools": ["ff"]}, "'ff' matches no tool. Did you mean 'f'"),
        ("def read_entry(): ...\nf = read_entry", {}, "built-in"),
    ],
)
async def test_tools_that_cannot_work_end_the_block(tmp_path, source, keys, words, waits):
    with pytest.raises(tarry.ConfigError, match=words):
        async with tarry.open_host(config_of(tmp_path, source, "f", **keys)):
            await trio.sleep(60 * waits)


async def test_a_deadline_stops_a_call_and_the_worker_lives_on(tmp_path, endless_grace):
    async with open_unruly_host(tmp_path, tool_timeout_seconds=1) as host:
        pid = await worker_pid(host)
        assert "Outcome unknown" in await use(host, "wait_for", name="nothing")
        await until(lambda: notes(tmp_path, "left nothing"))
        assert await worker_pid(host) == pid and not alerts(host)


@pytest.mark.parametrize(
    "call",
    [
        *[command("spawn", how=how) for how in ("run", "system", "daemon", "multiprocessing")],
        *[command("wait_on_trio"), command("wait_on_asyncio")],
    ],
)
async def test_a_cancel_ends_the_calls_processes_and_no_others(tmp_path, endless_grace, call):
    async with open_unruly_host(tmp_path) as host:
        pid = await worker_pid(host)
        await host.send("a:bystander", call)
        await until(lambda: notes(tmp_path, "child"))
        await host.send("a", call)
        await until(lambda: len(notes(tmp_path, "child")) == 2)
        bystanders, own = notes(tmp_path, "child")
        assert await host.cancel("a")
        await until(lambda: not is_running(own))
        assert "Outcome unknown" in (await host.history("a"))[2].text
        assert is_running(bystanders) and await worker_pid(host) == pid
    assert not is_running(bystanders)


async def test_a_call_that_will_not_stop_retires_its_worker_after_the_others(tmp_path, short_grace):
    async with open_unruly_host(tmp_path) as host:
        old = await worker_pid(host)
        await host.send("a:other", command("wait_for", name="go"), id="other")
        await host.send("a", command("hang"))
        await until(lambda: notes(tmp_path, "hanging") and notes(tmp_path, "waiting"))
        await host.cancel("a")
        while await worker_pid(host) == old:
            await trio.sleep(0.05)
        assert is_running(old)
        (tmp_path / "go").touch()
        reply = await host.ask("a:other", command("wait_for", name="go"), id="other")
        assert reply.text.endswith(f"{old} saw go")
        await until(lambda: not is_running(old))
        assert not alerts(host)


async def test_a_cancel_reaches_a_function_that_a_call_has_put_in_a_pool(tmp_path, endless_grace):
    async with open_unruly_host(tmp_path) as host:
        await host.send("a", command("wait_in_a_pool", stubborn=False))
        await until(lambda: notes(tmp_path, "waiting"))
        await host.cancel("a")
        await until(lambda: notes(tmp_path, "left"))
        assert notes(tmp_path) == ["waiting for the end", "left the end"]


async def test_a_function_in_a_pool_that_will_not_stop_retires_its_worker(tmp_path, short_grace):
    async with open_unruly_host(tmp_path) as host:
        await host.send("a", command("wait_in_a_pool", stubborn=True))
        (old,) = await until(lambda: notes(tmp_path, "hanging"))
        await host.cancel("a")
        await until(lambda: not is_running(old))
        assert await worker_pid(host) != old


async def test_only_so_many_retired_workers_are_kept(tmp_path, short_grace, monkeypatch):
    monkeypatch.setattr(pool, "MOST_RETIRED", 1)
    async with open_unruly_host(tmp_path) as host:
        for number in range(2):
            pid = await worker_pid(host)
            await host.send(f"a:other{number}", command("hang"))
            await host.send("a", command("hang"))
            await until(lambda pid=pid: notes(tmp_path, "hanging").count(pid) == 2)
            await host.cancel("a")
            while await worker_pid(host) == pid:
                await trio.sleep(0.05)
        first, _, second, _ = notes(tmp_path, "hanging")
        await until(lambda: not is_running(first))
        assert is_running(second)
        await host.ask("a:other0", "Well?")
        assert "Outcome unknown" in (await host.history("a:other0"))[2].text


async def test_the_next_call_does_not_wait_behind_one_that_holds_the_gil(tmp_path, short_grace):
    async with open_unruly_host(tmp_path) as host:
        old = await worker_pid(host)
        await host.send("a", command("hold_the_gil", seconds=600))
        await until(lambda: notes(tmp_path, "holding"))
        mode = await host.quiesce(timeout=0, abandon=True)
        assert mode.safe_to_restart and not mode.unabandonable
        await host.resume()
        assert await worker_pid(host) != old
        await until(lambda: not is_running(old))


async def test_a_call_that_was_sent_and_then_cancelled_never_starts(tmp_path, endless_grace):
    async with open_unruly_host(tmp_path) as host:
        pid = await worker_pid(host)
        os.kill(int(pid), signal.SIGSTOP)
        await host.send("a", command("note", text="too late"))
        await until(lambda: host.status().lines)
        await host.cancel("a")
        os.kill(int(pid), signal.SIGCONT)
        assert await worker_pid(host) == pid
    assert not notes(tmp_path)


async def test_calls_wait_in_a_line_that_status_shows_and_a_cancel_empties(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CALLS_AT_ONCE", 2)
    monkeypatch.setattr(limits, "CALLS_WAITING", 3)
    async with open_unruly_host(tmp_path) as host:
        for number in range(5):
            await host.send(f"a:{number}", command("wait_for", name="go"))
        await until(lambda: host.status().lines and host.status().lines[0].waiting == 3)
        await until(lambda: len(notes(tmp_path, "waiting")) == 2)
        (line,) = host.status().lines
        assert (line.name, line.running, line.places) == ("tool wait_for", 2, 2)
        waiting = [each.address for each in host.status().addresses if each.why == line.why]
        assert len(waiting) == 3
        assert "too many calls wait" in await use(host, "wait_for", "a:late", name="go")
        assert await use(host, "note", text="another tool") == "another tool"
        await host.quiesce(timeout=0, abandon=True)
        (tmp_path / "go").touch()
        await host.resume()
        await use(host, "wait_for", name="go")
        assert len(notes(tmp_path, "waiting")) == 3
        assert "did not run" in (await host.history(waiting[0]))[2].text


@pytest.mark.parametrize(
    ("call", "how"), [({"tool": "crash"}, "SIGSEGV"), ({"tool": "leave", "status": 3}, "status 3")]
)
async def test_a_crash_gives_unknown_outcomes_an_alert_and_a_new_worker(tmp_path, call, how):
    async with open_unruly_host(tmp_path) as host:
        old = await worker_pid(host)
        await host.send("a:other", command("spawn", how="daemon"))
        (child,) = await until(lambda: notes(tmp_path, "child"))
        assert "Outcome unknown" in await use(host, **call)
        assert alerts(host) == [("worker-crashed", [call["tool"], "spawn"])]
        assert how in host.status().alerts[0].reason
        assert await worker_pid(host) != old
        assert "Outcome unknown" in (await host.history("a:other"))[2].text
        assert not is_running(child)


async def test_a_module_that_breaks_later_costs_only_its_own_calls(tmp_path):
    async with open_unruly_host(tmp_path) as host:
        await worker_pid(host)
        source = (tmp_path / "unruly.py").read_text()
        (tmp_path / "unruly.py").write_text("half an edit")
        await use(host, "crash")
        assert "did not run" in await use(host, "count")
        assert [kind for kind, _ in alerts(host)] == ["worker-crashed", "worker-failing"]
        (tmp_path / "unruly.py").write_text(source)
        while "did not run" in await use(host, "count"):
            await trio.sleep(0.05)


async def test_several_workers_share_the_calls(tmp_path):
    async with open_unruly_host(tmp_path, workers=2) as host:
        await until(lambda: len(host.wiring.workers.pools["unruly"]._ready) == 2)
        await host.send("a", command("hold_the_gil", seconds=600))
        (busy,) = await until(lambda: notes(tmp_path, "holding"))
        assert await worker_pid(host) != busy


async def test_forks_neither_answer_for_a_tool_nor_outlive_the_host(tmp_path):
    async with open_unruly_host(tmp_path) as host:
        assert await use(host, "fork") == "forked"
        for _ in range(5):
            assert await use(host, "use_a_pool") == "[1,2]"
        (child,) = await until(lambda: notes(tmp_path, "child"))
        assert is_running(child) and not alerts(host)
    assert not is_running(child)


async def test_a_result_past_the_limit_is_an_error_and_a_large_one_is_whole(tmp_path):
    async with open_unruly_host(tmp_path) as host:
        assert "larger than the limit" in await use(host, "give", size=limits.RESULT_BYTES + 1)
        await use(host, "give", "a:large", size=5_000_000)
        assert len((await host.history("a:large", after=2))[0].text) == 5_000_000
        assert not alerts(host)


async def test_prints_and_tracebacks_reach_the_log_with_the_calls_id(tmp_path, caplog):
    caplog.set_level(logging.INFO, "tarry.tools")
    key = "sk-not-for-the-log"
    async with open_unruly_host(tmp_path, api_key=key) as host:
        await use(host, "talk", "a:1", text=f"Using {key}")
        assert await use(host, "fail", "a:2", text=f"{key} is bad") == "ValueError: [hidden] is bad"
        talked, failed = [(await host.history(each))[2].message.call_id for each in ("a:1", "a:2")]
    assert f"unruly in {talked}: Using [hidden]" in caplog.messages
    assert f"unruly in {talked}: no line break" in caplog.messages
    assert "unruly: from a child" in caplog.messages
    assert failed in caplog.text and "raise ValueError(text)" in caplog.text
    assert key not in caplog.text


async def test_a_flood_of_output_is_counted_and_not_logged(tmp_path, caplog):
    caplog.set_level(logging.INFO, "tarry.tools")
    async with open_unruly_host(tmp_path) as host:
        assert await use(host, "talk", text="again", lines=50_000) == "talked"
    logged = [each for each in caplog.messages if "left out" not in each]
    left_out = [int(each.split()[1]) for each in caplog.messages if "left out" in each]
    assert len(logged) + sum(left_out) == 50_002 and len(logged) < 20_000


async def test_a_worker_runs_its_exit_handlers_when_the_host_stops(tmp_path):
    source = f"import atexit\natexit.register(open, {str(tmp_path / 'bye')!r}, 'w')\ndef f(): ..."
    async with tarry.open_host(config_of(tmp_path, source, "f")) as host:
        await use(host, "f")
    assert (tmp_path / "bye").exists()


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_blocks_may_hold_a_subclass_of_str(tmp_path, kind):
    source = (
        "import tarry\nfrom tarry.plugin import ToolOutput\nclass Markup(str): ...\n"
        f"{kind} f():\n"
        "    blocks = tarry.Text(Markup('hi')), tarry.Image(Markup('image/png'), Markup('AAAA'))\n"
        "    return ToolOutput(blocks, is_error=0)"
    )
    async with tarry.open_host(config_of(tmp_path, source, "f", tool_timeout_seconds=10)) as host:
        await use(host, "f")
        content = (await host.history("a"))[2].content
        assert content == (tarry.Text("hi"), tarry.Image("image/png", "AAAA"))


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_call_sees_the_context_variables_that_its_module_set(tmp_path, kind):
    source = f"from decimal import *\ngetcontext().prec = 3\n{kind} f(): return str(Decimal(1) / 3)"
    async with tarry.open_host(config_of(tmp_path, source, "f")) as host:
        assert await use(host, "f") == "0.333"


async def test_a_default_may_be_a_number_past_64_bits(tmp_path):
    source = "def f(most: int = 10**20): return str(most)"
    async with tarry.open_host(config_of(tmp_path, source, "f")) as host:
        assert await use(host, "f") == str(10**20)


async def test_a_crash_names_a_tool_that_was_being_stopped(tmp_path, endless_grace):
    async with open_unruly_host(tmp_path) as host:
        await host.send("a", command("hang"))
        (pid,) = await until(lambda: notes(tmp_path, "hanging"))
        await host.cancel("a")
        os.kill(int(pid), signal.SIGKILL)
        assert await until(lambda: alerts(host)) == [("worker-crashed", ["hang"])]


async def test_an_abandon_ends_the_processes_of_many_calls_at_once(tmp_path, endless_grace):
    async with open_unruly_host(tmp_path) as host:
        pid = await worker_pid(host)
        for number, how in enumerate(["run", "system"] * 6):
            await host.send(f"a:{number}", command("spawn", how=how))
        await until(lambda: len(notes(tmp_path, "child")) == 12)
        await host.quiesce(timeout=0, abandon=True)
        await until(lambda: not any(map(is_running, notes(tmp_path, "child"))))
        assert is_running(pid)
