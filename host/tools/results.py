"""From what a tool returns to what the model is given."""

import inspect
from collections.abc import Sequence
from typing import Any

import msgspec

from tarry.actors.ports import ToolOutput
from tarry.messages.history import Image, Text
from tarry.messages.text import clean_json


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
