"""Python functions as tools that run in the host's own process.

An async function runs on the host's loop, or on an asyncio loop beside it. A plain one runs on a
thread, which nothing can stop.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio

from tarry.actors.line import Line
from tarry.actors.ports import Invocation, Tool, ToolOutput
from tarry.actors.runtime.jobs import RunPlain, run_on_thread
from tarry.messages import limits
from tarry.messages.config.agent import SchemaToolLike, ToolFunction
from tarry.messages.errors import InvalidInputError
from tarry.tools import loops
from tarry.tools.functions import Function, inspect_function
from tarry.tools.jobs import in_background
from tarry.tools.results import await_output, needs_loop, to_output

# This counts the threads of a tool's calls that have passed their deadline, too.
_MOST_THREADS = 4 * limits.CALLS_AT_ONCE
_Work = Callable[[], Awaitable[ToolOutput]]


def function_tool(given: ToolFunction | SchemaToolLike) -> Tool:
    """Make a tool of a function, or of a `SchemaTool`. Raises `ConfigError`."""
    return users_tool(given, run_on_thread, is_callers=False)


def users_tool(
    given: ToolFunction | SchemaToolLike, run_plain: RunPlain, *, is_callers: bool
) -> Tool:
    """With `is_callers`, an async function runs on the loop from which the host was opened."""
    function = inspect_function(given)
    if function.runs_on != "thread":
        tool = Tool(function.spec, partial(_run_async, function, is_callers), function.idempotent)
    else:
        threads = trio.CapacityLimiter(_MOST_THREADS)
        run = partial(_run_on_thread, function, is_callers, run_plain, threads)
        line = Line(f"tool {function.spec.name}", limits.CALLS_AT_ONCE, limits.CALLS_WAITING)
        tool = Tool(function.spec, run, function.idempotent, interruptible=False, line=line)
    return in_background(tool, function.bind) if function.is_background else tool


def bind(function: Function, invocation: Invocation) -> Callable[[], Any]:
    """The call to make. If the arguments are wrong, it is one that only says so."""
    try:
        return function.bind(invocation)
    except InvalidInputError as error:
        return partial(
            ToolOutput.error, f"The tool did not run, as its arguments are wrong: {error}"
        )


async def _await(function: Function, is_callers: bool, work: _Work) -> ToolOutput:
    if function.runs_on == "asyncio":
        return await loops.run_on_asyncio(work)
    return await (loops.run_on_callers_loop(work) if is_callers else work())


async def _run_async(function: Function, is_callers: bool, invocation: Invocation) -> ToolOutput:
    async def work() -> ToolOutput:
        return await await_output(bind(function, invocation)())

    return await _await(function, is_callers, work)


async def _run_on_thread(
    function: Function,
    is_callers: bool,
    run_plain: RunPlain,
    threads: trio.CapacityLimiter,
    invocation: Invocation,
) -> ToolOutput:
    def work() -> tuple[Any]:
        # A plain wrapper of an async tool returns a coroutine, which trio would refuse as the
        # result of a thread. The tuple hides it from trio.
        result = bind(function, invocation)()
        return (result if needs_loop(result) else to_output(result),)

    if not threads.available_tokens:
        return ToolOutput.error("The call did not run, as too many earlier calls of it still hang.")
    (result,) = await run_plain(work, threads)
    return await _await(function, is_callers and needs_loop(result), partial(await_output, result))
