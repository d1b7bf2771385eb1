"""Finding the requests for which the store rejected a batch, so that the others can go on."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import attrs

T = TypeVar("T")


@attrs.frozen
class Rejected:
    """The store refused a batch for something in it, and stored none of it."""

    error: Exception


async def store_by_halves(
    items: Sequence[T],
    attempt: Callable[[Sequence[T]], Awaitable[Rejected | bool]],
    reject: Callable[[T, Exception], Awaitable[bool]],
) -> bool:
    """Store `items` in order, and pass each one that the store refuses by itself to `reject`.

    A rejected batch is tried again as two halves, and nothing that has arrived since joins them,
    so one bad item among a thousand costs about twenty commits, however busy the host is.

    Either function may return False to stop, as when the store has gone away. The result says
    whether every item was dealt with.
    """
    outcome = await attempt(items)
    if not isinstance(outcome, Rejected):
        return outcome
    if len(items) == 1:
        return await reject(items[0], outcome.error)
    middle = len(items) // 2
    for half in (items[:middle], items[middle:]):
        if not await store_by_halves(half, attempt, reject):
            return False
    return True
