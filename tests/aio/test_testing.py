"""`tarry.testing` with plain tools, and under pytest-asyncio."""

import os
import subprocess
import sys
import time

import trio

import tarry
from tarry.testing import open_test_host

USERS_TEST = """
import asyncio, pytest, pytest_asyncio, tarry
from tarry.testing import ScriptedModel, call, open_test_host

def double(number: int) -> int:
    return 2 * number

async def repeat(messages):
    await asyncio.sleep(0.001)
    return messages[-1].text

@pytest_asyncio.fixture
async def host():
    agent = tarry.AgentConfig(model=ScriptedModel(call("double", number=2), repeat), tools=[double])
    async with open_test_host(tarry.Config(agents={"a": agent})) as host:
        yield host

@pytest.mark.asyncio
async def test_it(host):
    assert (await host.ask("a", "Go")).text == "4"
"""


async def test_the_mock_clock_waits_for_a_plain_tool(autojump_clock):
    def slow() -> str:
        time.sleep(0.05)
        return f"It is {trio.from_thread.run_sync(trio.current_time):.0f}."

    agent = tarry.AgentConfig(model="offline", tools=[slow])
    async with open_test_host(tarry.Config(agents={"a": agent})) as host:
        assert (await host.ask("a", "/tool slow")).text.endswith("It is 0.")


def test_a_fixture_of_pytest_asyncio_opens_a_test_host(tmp_path):
    (tmp_path / "test_user.py").write_text(USERS_TEST)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "pytest_asyncio.plugin"],
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout
