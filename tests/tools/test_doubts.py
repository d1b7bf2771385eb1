"""`tarry check` finds the async tools that need asyncio, and leaves the others alone."""

import sys

import pytest

from tarry.tools.functions import inspect_function, load_function

MODULE = """
import asyncio, contextlib, functools, tarry, tenacity, trio
from asyncio import sleep as nap

LOCK = asyncio.Lock()
CACHE = type("Redis", (), {"__module__": "redis.asyncio.client"})()

async def helper():
    await nap(1)

def client():
    import redis.asyncio
    return redis.asyncio.from_url("")

def blocking():
    return asyncio.run(helper())

async def recursive():
    await recursive()

@contextlib.asynccontextmanager
async def session():
    import aiohttp
    async with aiohttp.ClientSession() as opened:
        yield opened

def logged(function):
    @functools.wraps(function)
    def wrapper():
        return function()
    return wrapper

def on_a_thread(function):
    @functools.wraps(function)
    async def wrapper():
        return await trio.to_thread.run_sync(asyncio.run, function())
    return wrapper

class Service:
    def __init__(self):
        self.cache = CACHE
    async def get(self):
        return await self._get()
    async def _get(self):
        return await self.cache.get("a")
"""


@pytest.fixture
def doubts(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])

    def doubts(source):
        if "tool" not in source:
            source = "async def tool():\n    " + source.replace("\n", "\n    ")
        (tmp_path / "doubted.py").write_text(f"{MODULE}\n{source}\n")
        return inspect_function(load_function("doubted:tool", tmp_path)).find_doubts()

    yield doubts
    sys.modules.pop("doubted", None)


@pytest.mark.parametrize(
    ("source", "library"),
    [
        ("await asyncio.sleep(1)", "asyncio"),
        ("yield await helper()", "asyncio"),
        ("asyncio.create_task(recursive())", "asyncio"),
        ("asyncio.get_running_loop()", "asyncio"),
        ("loop = asyncio.get_event_loop()\nawait loop.run_in_executor(None, print)", "asyncio"),
        ("async with LOCK: pass", "asyncio"),
        ("async def inner(): await nap(1)\nawait inner()", "asyncio"),
        ("async with trio.open_nursery() as nursery: nursery.start_soon(helper)", "asyncio"),
        ("import asyncpg\nawait asyncpg.connect()", "asyncpg"),
        ("from redis import asyncio as r\nawait r.Redis().get('a')", "redis.asyncio"),
        ("return [key async for key in client().scan_iter()]", "redis.asyncio"),
        ("async with session(): pass", "aiohttp"),
        ("tool = Service().get", "redis.asyncio"),
        ("tool = logged(helper)", "asyncio"),
        ("tool = tenacity.retry(helper)", "asyncio"),
        ("tool = functools.partial(helper)", "asyncio"),
    ],
)
def test_a_tool_that_needs_asyncio_is_doubted(doubts, source, library):
    (doubt,) = doubts(source)
    assert f"uses {library} (" in doubt and "doubted.py, line " in doubt
    assert doubt.endswith("@tarry.on_asyncio")


@pytest.mark.parametrize(
    "source",
    [
        "await trio.sleep(1)",
        "await recursive()",
        "if asyncio.iscoroutinefunction(print): await trio.sleep(1)",
        "try: await trio.sleep(1)\nexcept asyncio.TimeoutError: pass",
        "try: asyncio.get_running_loop()\nexcept RuntimeError: pass",
        "import sniffio\nif sniffio.current_async_library() == 'asyncio': await nap(1)",
        "await trio.to_thread.run_sync(blocking)",
        "await trio.to_thread.run_sync(asyncio.run, helper())",
        "await trio.to_thread.run_sync(lambda: asyncio.run(helper()))",
        "asyncio.run_coroutine_threadsafe(helper(), None)",
        "import redis\nreturn redis.Redis().get('a')",
        "async def tool(nap): await nap(1)",
        "tool = on_a_thread(helper)",
        "tool = blocking",
        "tool = tarry.on_asyncio(helper)",
        "exec('async def tool(): pass')",
    ],
)
def test_a_tool_that_runs_on_trio_is_not_doubted(doubts, source):
    assert doubts(source) == ()
