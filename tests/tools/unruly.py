"""Tools that misbehave in every way. Tests copy this module beside a config."""

import asyncio
import ctypes
import multiprocessing
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import trio

import tarry

HERE = Path(__file__).parent
calls = 0
leaked = []


def _note(text):
    with open(HERE / "notes", "a") as notes:
        notes.write(f"{text}\n")


def count() -> str:
    global calls
    calls += 1
    return f"{os.getpid()} {calls}"


async def count_on_trio(invocation: tarry.Invocation) -> str:
    await trio.sleep(0)
    return f"{count()} {invocation.address}"


@tarry.on_asyncio
async def count_on_asyncio() -> str:
    await asyncio.sleep(0)
    return count()


def note(text: str) -> str:
    _note(text)
    return text


def wait_for(name: str) -> str:
    _note(f"waiting for {name}")
    try:
        while not (HERE / name).exists():
            time.sleep(0.01)
    finally:
        _note(f"left {name}")
    return f"{os.getpid()} saw {name}"


async def wait_on_trio() -> str:
    _note(f"child {subprocess.Popen(['sleep', '600']).pid}")
    await trio.sleep_forever()


@tarry.on_asyncio
async def wait_on_asyncio() -> str:
    _note(f"child {(await asyncio.create_subprocess_exec('sleep', '600')).pid}")
    await asyncio.Event().wait()


@tarry.on_asyncio
async def wait_in_a_pool(stubborn: bool) -> str:
    return await asyncio.to_thread(hang if stubborn else lambda: wait_for("the end"))


def spawn(how: str) -> str:
    """Start a process that ignores SIGTERM, and wait."""
    script = f"sh -c 'trap \"\" TERM; echo child $$ >> {HERE}/notes; exec sleep 600'"
    if how == "system":
        os.system(script)
    elif how == "daemon":
        subprocess.run(f"setsid {script} &", shell=True)
    elif how == "multiprocessing":
        multiprocessing.Process(target=os.system, args=(script,)).start()
    else:
        subprocess.run(f"{script}; true", shell=True, env={"PATH": os.defpath})
    return wait_for("the end")


def hang() -> str:
    _note(f"hanging {os.getpid()}")
    time.sleep(600)


def hold_the_gil(seconds: int) -> str:
    _note(f"holding {os.getpid()}")
    ctypes.pythonapi.sleep(seconds)
    return "let go"


def backtrack() -> str:
    return str(re.match(r"(a+)+$", "a" * 60 + "b"))


def crash() -> str:
    return str(ctypes.string_at(0))


def leave(status: int) -> str:
    os._exit(status)


def fail(text: str) -> str:
    raise ValueError(text)


def call_exit() -> str:
    sys.exit("enough")


def fork() -> str:
    """Leave a daemon behind. Its parent, a fork too, returns from the tool as this call does."""
    if os.fork():
        return "forked"
    os.setsid()
    if not os.fork():
        _note(f"child {os.getpid()}")
        time.sleep(600)
    return "a fork's answer"


def use_a_pool() -> list:
    with multiprocessing.Pool(2) as pool:
        return pool.map(abs, [1, -2])


def leak() -> str:
    leaked.append((b"x" * 2_000_000, open(os.devnull)))  # noqa: SIM115
    return "leaked"


def talk(text: str, lines: int = 1) -> str:
    for _ in range(lines):
        print(text)
    print("no line break", end="", file=sys.stderr)
    os.system("echo from a child")
    return "talked"


def give(size: int) -> str:
    return "x" * size


def picture() -> list:
    return [tarry.Text("A dot."), tarry.Image("image/png", "AAAA")]


def descriptors() -> list:
    found = []
    for number in os.listdir("/proc/self/fd"):
        if (link := Path("/proc/self/fd", number)).is_symlink():
            found.append(os.readlink(link))
    return found
