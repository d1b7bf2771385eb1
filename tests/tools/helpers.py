"""Hosts whose tools are those of `unruly`, in real worker processes."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import trio

import tarry

SOURCE = Path(__file__).with_name("unruly.py")
REFERENCES = [
    f"unruly:{name}" for name in re.findall(r"^(?:async )?def ([a-z]\w*)", SOURCE.read_text(), re.M)
]
AGENT = f'[agents.a]\nmodel = "offline"\ntools = {json.dumps(REFERENCES)}\n'


def install(folder):
    shutil.copy(SOURCE, folder)
    (folder / "notes").touch()


def open_unruly_host(folder, workers=1, **keys):
    install(folder)
    agents = {
        "a": tarry.AgentConfig(model="offline", tools=REFERENCES, **keys),
        "patient": tarry.AgentConfig(model="offline", tools=REFERENCES),
    }
    host = tarry.HostConfig(stop_seconds=0, tool_workers={"unruly": workers})
    return tarry.open_host(tarry.Config(folder=folder, host=host, agents=agents))


def command(tool, **arguments):
    return f"/tool {tool} {json.dumps(arguments)}"


async def use(host, tool, address="a", **arguments):
    """Returns the text of the call's result."""
    reply = await host.ask(address, command(tool, **arguments))
    return reply.text.removeprefix("[offline model] ")


def notes(folder, start=""):
    """The rest of each note that begins with `start`."""
    lines = (folder / "notes").read_text().splitlines()
    return [line.removeprefix(start).strip() for line in lines if line.startswith(start)]


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


async def until(condition):
    with trio.fail_after(30):
        while not (value := condition()):
            await trio.sleep(0.01)
    return value
