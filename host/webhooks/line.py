"""Where large deliveries wait to be read, so that together they take a bounded amount of memory.

Parsed JSON takes ten times its bytes and more. So large bodies are read one at a time, on a
thread. Those of up to 1 MiB have a line of their own, and so never wait for a huge one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import TypeVar

import trio

from tarry.messages.errors import OverloadedError, TarryError
from tarry.messages.limits import MIB
from tarry.plugin import StartJob

T = TypeVar("T")

INLINE_BYTES = 128 << 10  # A body of up to this size is read at once, on the loop.
_MEDIUM_BYTES = MIB
_LINE_BYTES = {"medium": 32 * MIB, "large": 50 * MIB}
_UNPACKED_AT_ONCE = 2  # A small body may unpack to a large one before its sender is known.


def _line_for(size: int) -> str:
    return "medium" if size <= _MEDIUM_BYTES else "large"


def _result_or_refusal(work: Callable[[], T]) -> T | TarryError:
    """A refusal loses its traceback, which would keep the body until a garbage collection."""
    try:
        return work()
    except TarryError as error:
        error.__context__ = None
        return error.with_traceback(None)


class DeliveryLine:
    """Owns the count of the bytes of large deliveries, which all of a host's webhooks share."""

    def __init__(self, start_job: StartJob) -> None:
        self._start_job = start_job
        self._bytes = dict.fromkeys(_LINE_BYTES, 0)
        self._reading = {line: trio.Semaphore(1) for line in _LINE_BYTES}
        self._unpacking = trio.Semaphore(_UNPACKED_AT_ONCE)

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Count a body until it is stored. Raises `OverloadedError` if its line is full."""
        line, counted = _line_for(size), size if size > INLINE_BYTES else 0
        if self._bytes[line] + counted > _LINE_BYTES[line]:
            raise OverloadedError(
                f"Large deliveries fill their line of {_LINE_BYTES[line] // MIB} MiB, so this one "
                "was not kept. Send it again."
            )
        self._bytes[line] += counted
        try:
            yield
        finally:
            self._bytes[line] -= counted

    async def read(self, size: int, work: Callable[[], T]) -> T:
        """Run `work` at once for a small body, and in its turn for a large one."""
        if size <= INLINE_BYTES:
            return work()
        async with self._reading[_line_for(size)]:
            return await self._on_thread(work)

    async def check(self, size: int, work: Callable[[], None]) -> None:
        """Check a signature. That takes no place, so a stranger cannot keep a sender waiting."""
        if size <= INLINE_BYTES:
            return work()
        return await self._on_thread(work)

    async def unpack(self, work: Callable[[], bytes]) -> bytes:
        async with self._unpacking:
            return await self._on_thread(work)

    async def _on_thread(self, work: Callable[[], T]) -> T:
        """A cancelled caller waits too, since the thread goes on using the memory."""
        # The context has the delivery's span, which its write is to name.
        call = partial(copy_context().run, partial(_result_or_refusal, work))
        with trio.CancelScope(shield=True):
            result = await self._start_job(call).wait_result()
        try:
            if isinstance(result, TarryError):
                raise result
            return result
        finally:
            del result  # An error's traceback has this frame, which must not have the error.
