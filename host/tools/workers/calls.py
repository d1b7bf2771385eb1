"""Running calls inside a worker, and asking them to stop.

A plain function runs on a thread, and is asked to stop by an exception that is raised in it, as
Ctrl-C does. An async function runs on trio or on asyncio, and is cancelled. Neither reaches code
that is blocked outside Python. The host deals with that, by retiring the worker.
"""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from mmap import mmap
from typing import Any

import outcome

from tarry.actors.ports import ToolOutput
from tarry.actors.tool_failure import failure
from tarry.messages.history import Block, Document, Image, Text
from tarry.tools import loops
from tarry.tools.functions import Function
from tarry.tools.python import bind
from tarry.tools.results import await_output, needs_loop, to_output
from tarry.tools.workers import children, prints, threads
from tarry.tools.workers.protocol import Answer, Call, DocumentBlock, Result, Stopping
from tarry.tools.workers.threads import CallStopped, CallThreads

_IDLE_THREAD_SECONDS = 60.0
_LOOK_AGAIN_SECONDS = 0.1


class RunningCall:
    """Owns what it takes to stop one call: its threads, and its task if it has one."""

    __slots__ = ("began", "cancel_task", "context", "function", "request", "threads")

    def __init__(self, request: Call, function: Function) -> None:
        self.request = request
        self.function = function
        self.context = copy_context()  # It has the variables that the module's import has set.
        self.began = children.seconds_since_boot()
        self.threads = CallThreads()
        self.cancel_task: loops.CancelTask | None = None


class Calls:
    """Owns a worker's running calls and its threads. Only the main thread starts and stops them."""

    def __init__(self, stop_flags: mmap, send: Callable[[Answer], None]) -> None:
        self._stop_flags = stop_flags
        self._send = send
        self._running: dict[int, RunningCall] = {}
        self._for_threads: queue.SimpleQueue[RunningCall] = queue.SimpleQueue()
        self._idle_threads: list[None] = []  # This is a counter that needs no lock.

    def start(self, request: Call, function: Function) -> None:
        call = self._running[request.slot] = RunningCall(request, function)
        if function.runs_on != "thread":
            self._start_task(call, partial(self._begin, call))
            return
        try:
            self._idle_threads.pop()
        except IndexError:
            threading.Thread(target=self._serve_on_thread, daemon=True).start()
        self._for_threads.put(call)

    def stop(self, slot: int) -> None:
        call = self._running.get(slot)
        if call is None:  # Its result is on the way to the host.
            return
        unmarked = [
            child
            for thread_id in call.threads.stop()
            for child in children.of_thread(thread_id, call.began)
        ]
        if call.cancel_task:
            call.cancel_task(partial(self._send, Stopping(slot)))
        else:
            self._send(Stopping(slot))
        call_id = call.request.invocation.call.id
        threading.Thread(target=children.end_all, args=(call_id, unmarked), daemon=True).start()

    def _begin(self, call: RunningCall) -> Any:
        """Call the tool's function, unless the host has given the call up."""
        request = call.request
        prints.CALL_ID.set(request.invocation.call.id)
        threads.CURRENT.set(call.threads)
        bound = bind(call.function, request.invocation)
        if self._stop_flags[request.slot]:
            raise CallStopped
        return bound()

    def _start_task(self, call: RunningCall, begin: Callable[[], Any]) -> None:
        def on_end(ended: outcome.Outcome[ToolOutput]) -> None:
            self._answer(call, ended.error if isinstance(ended, outcome.Error) else ended.unwrap())

        async def work() -> ToolOutput:
            return await await_output(begin())

        on_asyncio = call.function.runs_on == "asyncio"
        start = loops.start_on_asyncio if on_asyncio else loops.start_on_trio
        call.cancel_task = start(work, copy_context(), on_end)

    def _serve_on_thread(self) -> None:
        while True:
            try:
                call = self._for_threads.get(timeout=_IDLE_THREAD_SECONDS)
            except queue.Empty:
                with suppress(IndexError):  # If none is counted as idle, a call is on its way.
                    self._idle_threads.pop()
                    return
            else:
                call.context.run(self._run_on_thread, call)

    def _run_on_thread(self, call: RunningCall) -> None:
        def work() -> Any:
            result = self._begin(call)
            return result if needs_loop(result) else to_output(result)

        try:
            result = call.threads.run(work)
        except BaseException as error:
            result = error
        self._idle_threads.append(None)
        if isinstance(result, ToolOutput | BaseException):
            self._answer(call, result)
        else:  # The function was a plain wrapper of an async one.
            self._start_task(call, lambda: result)
            if call.cancel_task and call.threads.is_stopped:
                call.cancel_task(lambda: None)

    def _answer(self, call: RunningCall, ending: ToolOutput | BaseException) -> None:
        if call.threads.is_stopped and call.threads.running:  # The call has not really ended.
            threading.Timer(_LOOK_AGAIN_SECONDS, self._answer, (call, ending)).start()
            return
        slot = call.request.slot
        output = failure(ending) if isinstance(ending, BaseException) else ending
        if output.effects:
            output = ToolOutput.error("The tool ran, but a worker cannot return its effects.")
        content = [_for_host(block) for block in output.content]
        prints.end_line(call.request.invocation.call.id)
        del self._running[slot]
        self._send(Result(slot, content, bool(output.is_error), output.traceback))


def _for_host(block: Block) -> str | tuple[str, str] | DocumentBlock:
    """Msgspec cannot encode a subclass of `str`, so each text is made a plain one."""
    plain = str.__str__
    if isinstance(block, Text):
        return plain(block.text)
    if isinstance(block, Document):
        name = None if block.name is None else plain(block.name)
        return DocumentBlock(plain(block.media_type), plain(block.data), name)
    assert isinstance(block, Image)  # `to_output` lets no other kind through.
    return plain(block.media_type), plain(block.data)
