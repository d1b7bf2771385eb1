"""Python functions as tools that run in the host's own process.

An async function runs on the host's loop, or on an asyncio loop beside it. A plain one runs on a
thread, which nothing can stop.
"""

from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

import outcome
import trio

from tarry.actors.line import Line
from tarry.actors.mailbox import ReplyTo
from tarry.actors.ports import Invocation, Tool, ToolOutput
from tarry.messages import limits
from tarry.messages.config.agent import SchemaToolLike, ToolFunction
from tarry.messages.errors import InvalidInputError
from tarry.tools import loops
from tarry.tools.functions import Function, inspect_function
from tarry.tools.jobs import in_background
from tarry.tools.results import await_output, needs_loop, to_output

# This counts the threads of a tool's calls that have passed their deadline, too.
_MOST_THREADS = 4 * limits.CALLS_AT_ONCE


def function_tool(given: ToolFunction | SchemaToolLike) -> Tool:
    """Make a tool of a function, or of a `SchemaTool`. Raises `ConfigError`."""
    function = inspect_function(given)
    if function.runs_on != "thread":
        tool = Tool(function.spec, partial(_run_async, function), function.idempotent)
    else:
        run = partial(_run_on_thread, function, trio.CapacityLimiter(_MOST_THREADS))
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


async def _run_async(function: Function, invocation: Invocation) -> ToolOutput:
    async def work() -> ToolOutput:
        return await await_output(bind(function, invocation)())

    if function.runs_on == "trio":
        return await work()
    ended: ReplyTo[outcome.Outcome[ToolOutput]] = ReplyTo()
    token = trio.lowlevel.current_trio_token()

    def on_end(result: outcome.Outcome[ToolOutput]) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(ended.answer, result)

    cancel = loops.start_on_asyncio(work, copy_context(), on_end)
    try:
        return (await ended.wait()).unwrap()
    except trio.Cancelled:
        cancel(lambda: None)
        raise


async def _run_on_thread(
    function: Function, threads: trio.CapacityLimiter, invocation: Invocation
) -> ToolOutput:
    def work() -> tuple[Any]:
        # A plain wrapper of an async tool returns a coroutine, which trio would refuse as the
        # result of a thread. The tuple hides it from trio.
        result = bind(function, invocation)()
        return (result if needs_loop(result) else to_output(result),)

    if not threads.available_tokens:
        return ToolOutput.error("The call did not run, as too many earlier calls of it still hang.")
    (result,) = await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=threads)
    return await await_output(result)
