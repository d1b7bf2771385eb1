"""Running a tool of an embedding program with the context variables of the code that asked for it.

A turn runs in one of the host's tasks, long after `send` has returned. So the sender's variables
are kept until the turn that reads its write has ended. They are not stored, and a restart loses
them.
"""

import types
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Generator, Iterable
from contextvars import Context, copy_context
from typing import Any, TypeVar
from uuid import UUID

T = TypeVar("T")

_MOST_KEPT = 100_000  # Some writes are never read here, as when they are retracted.
_UNSET = object()


class SenderContexts:
    """Owns the context of each write to one agent that has yet to get its reply."""

    def __init__(self) -> None:
        self._by_write: OrderedDict[tuple[str, str], Context] = OrderedDict()

    def remember(self, address: str, write_id: str) -> None:
        """Keep the caller's context. A repeated id stays with its first sender."""
        self._by_write.setdefault((address, write_id), copy_context())
        if len(self._by_write) > _MOST_KEPT:
            self._by_write.popitem(last=False)

    def forget(self, address: str, write_ids: Iterable[str]) -> None:
        for write_id in write_ids:
            self._by_write.pop((address, write_id), None)

    def for_call(self, address: str, write_ids: Iterable[str]) -> Context:
        """A new context: the host's own, with each variable on which all the senders agree.

        So a turn that answers two users runs its tools as neither of them.
        """
        senders = [self._by_write.get((address, write_id)) for write_id in write_ids]
        context, first = copy_context(), senders[0] if senders else None
        for variable, value in first.items() if first else ():
            if all(each and _agree(each.get(variable, _UNSET), value) for each in senders):
                context.run(variable.set, value)
        return context


def _agree(one: object, other: object) -> bool:
    """Equal names and ids agree. Other objects must be the same one, as a tool may change them."""
    is_plain = type(one) is type(other) and isinstance(one, str | bytes | int | UUID)
    return one is other or (is_plain and one == other)


@types.coroutine
def run_in(context: Context, work: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await `work` with each of its steps in `context`. A task of its own would cost far more."""
    steps = work.__await__()
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            request = context.run(resume, value)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            resume, value = steps.send, (yield request)
        except BaseException as error:
            resume, value = steps.throw, error
