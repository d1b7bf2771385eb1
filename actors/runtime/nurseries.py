"""Nurseries whose errors come out as they were raised, and blocks that something else ends."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import trio


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


@contextmanager
def ungrouped() -> Iterator[None]:
    """Let an error leave a nursery as it was raised, so that its handler finds it.

    A cancellation that came with it is dropped, since trio raises it again at the next checkpoint.
    """
    try:
        yield
    except BaseExceptionGroup as group:
        _, errors = group.split(trio.Cancelled)
        if not isinstance(errors, ExceptionGroup):
            raise
        raise root_cause(errors)  # noqa: B904  (It keeps its own cause.)


@asynccontextmanager
async def until(*endings: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Cancel the block as soon as any of `endings` returns."""

    async def end_after(ending: Callable[[], Awaitable[object]]) -> None:
        await ending()
        nursery.cancel_scope.cancel()

    with ungrouped():
        async with trio.open_nursery() as nursery:
            for ending in endings:
                nursery.start_soon(end_after, ending)
            yield
            nursery.cancel_scope.cancel()
