"""The threads that work for one call, and asking them to stop.

Beside a plain call's own thread, these are the threads of any `ThreadPoolExecutor` that a call
hands work to. asyncio, LangChain and the OpenAI Agents SDK all run plain functions that way, and
cancelling the task that waits for one does nothing to it.
"""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

CURRENT: ContextVar["CallThreads | None"] = ContextVar("tarry_call_threads", default=None)


class CallStopped(BaseException):
    """Raised in a plain tool whose call has passed its deadline, or has been cancelled."""


class CallThreads:
    """Owns the set of threads that are running code for one call."""

    __slots__ = ("_lock", "is_stopped", "running")

    def __init__(self) -> None:
        self.running: set[threading.Thread] = set()
        self.is_stopped = False
        self._lock = threading.Lock()  # It keeps a stop from hitting a thread that has moved on.

    def run(self, work: Callable[[], T]) -> T:
        """Do work for the call on this thread. `CallStopped` can be raised only within this."""
        thread = threading.current_thread()
        try:
            try:
                self.running.add(thread)
                if self.is_stopped:
                    raise CallStopped
                return work()
            finally:
                with self._lock:
                    self.running.discard(thread)
                _take_pending_exception()
        finally:
            self.running.discard(thread)  # The exception may have cut the lines above short.

    def stop(self) -> list[int]:
        """Raise `CallStopped` in each thread, as Ctrl-C would. Returns the threads' system ids."""
        with self._lock:
            self.is_stopped = True
            threads = list(self.running)
            for thread in threads:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread.ident or 0), ctypes.py_object(CallStopped)
                )
        return [thread.native_id or 0 for thread in threads]


def _take_pending_exception() -> None:
    """Python raises an exception that another thread has set, at the latest as a call begins."""


def follow_thread_pools() -> None:
    """Wrap `ThreadPoolExecutor.submit`, so that a job counts as part of the call that gave it."""
    submit = ThreadPoolExecutor.submit

    def submit_for_call(pool: Any, job: Any, /, *arguments: Any, **options: Any) -> Future[Any]:
        threads, work = CURRENT.get(), partial(job, *arguments, **options)
        if threads is None or threads.is_stopped:  # A call that has been stopped may clean up.
            return submit(pool, work)
        return submit(pool, threads.run, work)

    ThreadPoolExecutor.submit = submit_for_call  # type: ignore[method-assign]
