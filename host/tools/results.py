"""From what a tool returns to what the model is given."""

import inspect
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

import trio

from tarry.actors.ports import ToolOutput
from tarry.messages import limits
from tarry.messages.errors import InvalidInputError
from tarry.messages.history import Block, Document, Image, Text, check_content
from tarry.tools.encoding import JsonWriter, closing_generator
from tarry.tools.values import UnusableResultError, is_cursor, row_of, simplify, too_large

_BLOCKS = (Text, Image, Document)
_BLOCK_BYTES = 64  # Each further block counts for this much, so that empty ones reach the limit.
_SLICE_CHARS = 1 << 16
_BUSY_SECONDS = 0.002  # A generator that never waits keeps the loop for this long at a time.


def _refusal(error: UnusableResultError) -> ToolOutput:
    return ToolOutput.error(f"The tool ran, but its result cannot be used: {error}.")


def _text_bytes(text: str) -> int:
    if text.isascii() or len(text) > limits.RESULT_BYTES:
        return len(text)
    starts = range(0, len(text), _SLICE_CHARS)
    return sum(len(text[at : at + _SLICE_CHARS].encode(errors="surrogatepass")) for at in starts)


class _Content:
    """Gathers the blocks of one result, and holds them to the size limit as they come.

    Values that are not blocks go into a JSON list, which becomes a block of text.
    """

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._room_bytes = limits.RESULT_BYTES
        self._values: JsonWriter | None = None

    def add_block(self, block: Any) -> None:
        try:
            check_content([block])
        except InvalidInputError as error:
            raise UnusableResultError(str(error)) from None
        if isinstance(block, Text):
            self._room_bytes -= _text_bytes(block.text)
        else:
            self._room_bytes -= len(block.media_type) + len(block.data)
        if isinstance(block, Document):
            self._room_bytes -= _text_bytes(block.name or "")
        if self._room_bytes < 0:
            raise too_large()
        self._room_bytes -= _BLOCK_BYTES
        self._blocks.append(block)

    def add(self, item: object) -> None:
        if isinstance(item, _BLOCKS):
            self._end_values()
            self.add_block(item)
            return
        if self._values is None:
            self._values = JsonWriter(self._room_bytes)
            self._values.data += b"["
        else:
            self._values.data += b","
        self._values.write(item, depth=1)

    def _end_values(self) -> None:
        if self._values is not None:
            self._values.data += b"]"
            text, self._values = self._values.data.decode(), None
            self.add_block(Text(text))

    def finish(self) -> ToolOutput:
        self._end_values()
        return ToolOutput(tuple(self._blocks) or (Text("[]"),))


def _check_blocks(blocks: Iterable[object]) -> None:
    content = _Content()
    for block in blocks:
        content.add_block(block)


def _output(result: object) -> ToolOutput:
    if isinstance(result, str):
        # No character takes more than four bytes.
        if len(result) * 4 > limits.RESULT_BYTES and _text_bytes(result) > limits.RESULT_BYTES:
            raise too_large()
        return ToolOutput((Text(str.__str__(result)),))
    if isinstance(result, ToolOutput):
        _check_blocks(result.content)
        return result
    blocks: Any = result if isinstance(result, (list, tuple)) else (result,)
    if blocks and isinstance(blocks[0], _BLOCKS) and all(map(_is_block, blocks)):
        _check_blocks(blocks)
        return ToolOutput(tuple(blocks))
    if hasattr(type(result), "__next__") and isinstance(items := simplify(result), Iterator):
        content = _Content()
        with closing_generator(items):
            for item in items:
                content.add(item)
        return content.finish()
    writer = JsonWriter(limits.RESULT_BYTES)
    writer.write(result)
    return ToolOutput((Text(writer.data.decode()),))


def _is_block(item: object) -> bool:
    return isinstance(item, _BLOCKS)


def to_output(result: object) -> ToolOutput:
    """What the model is given for `result`, which is an error if it is too large or has no JSON.

    A generator is run here, on the caller's thread, and what it raises is not caught.
    """
    try:
        return _output(result)
    except UnusableResultError as error:
        return _refusal(error)


def needs_loop(result: object) -> bool:
    """Whether a function has returned something that only `await_output` can finish."""
    return inspect.isawaitable(result) or hasattr(type(result), "__anext__")


async def _checkpoint() -> None:
    if trio.lowlevel.in_trio_task():
        await trio.lowlevel.checkpoint()
    else:
        import asyncio

        await asyncio.sleep(0)


async def _gather_async(items: Any) -> ToolOutput:
    content, from_cursor = _Content(), is_cursor(type(items))
    pause_at = time.monotonic() + _BUSY_SECONDS
    try:
        async for item in items:
            content.add(row_of(items, item) if from_cursor else item)
            if time.monotonic() > pause_at:
                await _checkpoint()
                pause_at = time.monotonic() + _BUSY_SECONDS
    finally:
        if inspect.isasyncgen(items):
            await items.aclose()
    return content.finish()


async def _as_async(items: Iterable[object]) -> AsyncIterator[object]:
    with closing_generator(items):
        for item in items:
            yield item


async def await_output(result: Any) -> ToolOutput:
    """`to_output` for what an async function returns. It runs under trio or under asyncio.

    It can be cancelled between the items of a generator, even one that never waits.
    """
    if inspect.isawaitable(result):
        result = await result
    if inspect.isgenerator(result):
        result = _as_async(result)
    try:
        if hasattr(type(result), "__anext__"):
            return await _gather_async(result)
        return _output(result)
    except UnusableResultError as error:
        return _refusal(error)
