"""Blocking calls, on threads that the loop neither starves nor waits long for.

A busy loop keeps the GIL from a thread that wants it after every SQL statement, and a commit of
one millisecond then takes forty. Committing on the loop cures that, and freezes the host when
the disk is slow. So the call runs on a thread and the loop *lingers*: it stands still while the
thread has CPU work, and goes back to its tasks once the thread has waited a moment for the disk.
"""

import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

import outcome
import trio

T = TypeVar("T")

_GLANCE_SECONDS = 0.001
_LINGER_SECONDS = 0.05


class Job(Generic[T]):
    """A blocking call that has started. It goes on when its caller stops waiting, or crashes."""

    def __init__(self) -> None:
        self.outcome: outcome.Outcome[T] | None = None
        self.finished: trio.Event | None = None

    def finish(self, result: outcome.Outcome[T]) -> None:
        self.outcome = result
        if self.finished is not None:
            self.finished.set()

    @property
    def done(self) -> bool:
        return self.outcome is not None

    @property
    def failed(self) -> bool:
        return isinstance(self.outcome, outcome.Error)

    async def wait(self, seconds: float = float("inf")) -> bool:
        """Whether it has returned within `seconds`. A checkpoint only if it has to wait."""
        if not self.done:
            if self.finished is None:
                self.finished = trio.Event()
            with trio.move_on_after(seconds):
                if not self.done:  # The thread may have looked for the event a moment too early.
                    await self.finished.wait()
        return self.done

    async def wait_result(self) -> T:
        await self.wait()
        return self.result()

    def result(self) -> T:
        if isinstance(self.outcome, outcome.Error):
            raise self.outcome.error
        assert isinstance(self.outcome, outcome.Value), "the job has not returned"
        value: T = self.outcome.value
        return value


def _always() -> bool:
    return True


class StartJob(Protocol):
    """Starts a blocking call. A real host uses a thread, and a test host runs it at once."""

    def __call__(self, call: Callable[[], T], is_waiting: Callable[[], bool] = ..., /) -> Job[T]:
        """`is_waiting` says whether the call now waits for something other than the CPU."""


def start_on_thread(call: Callable[[], T], is_waiting: Callable[[], bool] = _always, /) -> Job[T]:
    job: Job[T] = Job()
    token = trio.lowlevel.current_trio_token()
    returned = threading.Lock()
    returned.acquire()

    def deliver(result: outcome.Outcome[T]) -> None:
        job.outcome = result
        returned.release()
        if job.finished is not None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(job.finished.set)

    trio.lowlevel.start_thread_soon(call, deliver)
    deadline = time.monotonic() + _LINGER_SECONDS
    while not returned.acquire(timeout=_GLANCE_SECONDS):
        if is_waiting() or time.monotonic() > deadline:
            break
    return job


# It runs a user's plain function, which may block for as long as it likes.
RunPlain = Callable[[Callable[[], Any], trio.CapacityLimiter], Awaitable[Any]]


async def run_on_thread(call: Callable[[], T], threads: trio.CapacityLimiter) -> T:
    """If this is cancelled, the thread goes on, and keeps its place among `threads`."""
    return await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=threads)


def start_inline(call: Callable[[], T], is_waiting: Callable[[], bool] = _always, /) -> Job[T]:
    """For tests on the mock clock, which would jump while a thread works."""
    job: Job[T] = Job()
    job.finish(outcome.capture(call))
    return job
