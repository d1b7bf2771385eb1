"""From what a tool returns to what the model is given."""

import inspect
from collections.abc import Sequence
from typing import Any

import msgspec

from tarry.actors.ports import ToolOutput
from tarry.messages.history import Image, Text
from tarry.messages.text import clean_json

_ERROR_CHARS = 10_000
# These are the words of asyncio and of trio when code that needs asyncio runs without it.
_SIGNS_OF_ASYNCIO = ("no running event loop", "trio.run received unrecognized yield message")
_NEEDS_ASYNCIO = "\nThe tool uses asyncio, so it must be an async function with @tarry.on_asyncio."


def failure(error: BaseException) -> ToolOutput:
    """The error result for an exception that a tool has raised. This function never raises."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    try:
        message = str.__str__(str(error))[:_ERROR_CHARS]
    except BaseException:  # The user's `__str__` may raise anything, even SystemExit.
        message = "(its message cannot be shown)"
    needs_asyncio = isinstance(error, RuntimeError | TypeError) and message.startswith(
        _SIGNS_OF_ASYNCIO
    )
    hint = _NEEDS_ASYNCIO if needs_asyncio else ""
    text = f"{type(error).__name__}: {message}"
    room = _ERROR_CHARS - len(hint)
    return ToolOutput.error((text if len(text) <= room else text[: room - 1] + "…") + hint)


def to_output(result: object) -> ToolOutput:
    if isinstance(result, ToolOutput):
        return result
    if isinstance(result, str):
        return ToolOutput.of(result)
    blocks: Sequence[Any] = result if isinstance(result, list | tuple) else [result]
    if blocks and all(isinstance(block, Text | Image) for block in blocks):
        return ToolOutput(tuple(blocks))
    plain = clean_json(msgspec.to_builtins(result, enc_hook=str))
    return ToolOutput.of(msgspec.json.encode(plain).decode())


def needs_loop(result: object) -> bool:
    """Whether a function has returned something that only `await_output` can finish."""
    return inspect.isawaitable(result)


async def await_output(result: Any) -> ToolOutput:
    """`to_output` for what an async function returns. It runs under trio or under asyncio."""
    return to_output(await result if inspect.isawaitable(result) else result)
