"""Python functions as tools that run in the host's own process."""

from typing import Any

import trio

from tarry.actors.ports import Invocation, Tool, ToolOutput
from tarry.messages.errors import InvalidInputError
from tarry.tools.functions import inspect_function
from tarry.tools.results import await_output, needs_loop, to_output


def function_tool(given: Any) -> Tool:
    """Make a tool of a function."""
    function = inspect_function(given)
    threads = trio.CapacityLimiter(256)

    async def run(invocation: Invocation) -> ToolOutput:
        try:
            call = function.bind(invocation)
        except InvalidInputError as error:
            return ToolOutput.error(f"The tool did not run, as its arguments are wrong: {error}")
        if function.runs_on != "thread":
            return await await_output(call())

        def on_thread() -> tuple[Any]:
            result = call()
            return (result if needs_loop(result) else to_output(result),)

        (result,) = await trio.to_thread.run_sync(
            on_thread, abandon_on_cancel=True, limiter=threads
        )
        return await await_output(result)

    return Tool(function.spec, run, function.idempotent, interruptible=function.runs_on != "thread")
