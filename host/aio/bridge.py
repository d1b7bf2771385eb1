"""Calls from an asyncio loop to a trio loop on another thread, and their answers.

Waking the other thread costs far more than a call does. So each side gathers what one round of its
loop has to pass on, and wakes the other side once.

Trio runs the tasks of a round in any order. So for each call a task is woken, and that task takes
the oldest call. Calls therefore begin in the order in which they were made. A `Request` needs no
task, and is sent off at once unless an earlier call has yet to begin.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

import trio

from tarry.actors.agent.senders import run_in
from tarry.actors.mailbox import ReplyTo, Signal
from tarry.messages.errors import HostStoppedError
from tarry.messages.protocol import Recipient

T = TypeVar("T")

_MOST_IDLE_TASKS = 256


def _stopped() -> HostStoppedError:
    return HostStoppedError("The host has stopped.")


class _Crossing:
    """What every call takes across: its caller's context, and the future of its outcome."""

    __slots__ = ("context", "future")

    def __init__(self, future: "asyncio.Future[Any] | Future[Any]") -> None:
        self.future = future
        self.context = copy_context()

    def settle(self, value: object, error: BaseException | None) -> None:
        if self.future.done():
            return
        if error is None:
            self.future.set_result(value)
        else:
            self.future.set_exception(error)


class Call(_Crossing):
    """An async function to run on trio."""

    __slots__ = ("is_abandoned", "only_waits", "scope", "work")

    def __init__(
        self,
        work: Callable[[], Awaitable[Any]],
        future: "asyncio.Future[Any] | Future[Any]",
        only_waits: bool,
    ) -> None:
        super().__init__(future)
        self.work = work
        self.only_waits = only_waits  # After its first step, cancelling it undoes nothing.
        self.is_abandoned = False
        self.scope: trio.CancelScope | None = None

    def abandon(self) -> None:
        """Cancel it at its first checkpoint, even if it has not begun. This runs on trio."""
        self.is_abandoned = True
        if self.scope is not None:
            self.scope.cancel()


class Request(_Crossing):
    """A call that only sends an actor a message. It stands in for that message's `ReplyTo`."""

    __slots__ = ("_on_answer", "send")

    def __init__(
        self,
        send: Callable[["Request"], None],
        future: "asyncio.Future[Any]",
        on_answer: Callable[[_Crossing, object, BaseException | None], None],
    ) -> None:
        super().__init__(future)
        self.send = send
        self._on_answer = on_answer

    def answer(self, value: object) -> None:
        self._on_answer(self, value, None)

    def fail(self, error: BaseException) -> None:
        self._on_answer(self, None, error)


class Bridge:
    """Owns the calls that are on their way to trio, and the answers that are on their way back."""

    def __init__(self, loop: asyncio.AbstractEventLoop, nursery: trio.Nursery) -> None:
        """It is made on trio. The calls will run in `nursery`."""
        self.loop = loop
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()
        self._trio_thread = threading.get_ident()
        self._is_closed = False
        self._posted: deque[Call | Request] = deque()  # Any thread appends to this.
        self._is_wake_due = False  # This belongs to the asyncio loop.
        # The rest belongs to trio.
        self._unbegun: deque[Call | Request] = deque()
        self._idle: list[ReplyTo[None]] = []
        self._unfinished = 0  # So many calls that do more than wait have not ended.
        self._all_finished = Signal()
        self._answers: list[tuple[_Crossing, object, BaseException | None]] = []
        self._answered = Signal()

    @property
    def is_on_trio(self) -> bool:
        """Whether the caller is on the host's own thread, as a plugin is."""
        return threading.get_ident() == self._trio_thread and not self._is_closed

    # These methods are for the caller's side.

    def start(self, work: Callable[[], Awaitable[Any]], *, only_waits: bool = False) -> Call:
        """Begin a call from the asyncio loop. Cancelling its future does not stop it."""
        call = Call(work, self.loop.create_future(), only_waits)
        self._post(call)
        return call

    def request(self, send: Callable[[Recipient[T]], None]) -> "asyncio.Future[T]":
        """Have trio call `send` with a way back. Cancelling the future withdraws nothing."""
        future: asyncio.Future[T] = self.loop.create_future()
        self._post(Request(send, future, self._end_request))
        return future

    async def run(self, work: Callable[[], Awaitable[T]], only_waits: bool = False) -> T:
        """Await `work` on trio. If this is cancelled, `work` goes on, unless it `only_waits`."""
        if self.is_on_trio:
            return await work()
        call = self.start(work, only_waits=only_waits)
        try:
            result: T = await call.future  # type: ignore[misc]
        except asyncio.CancelledError:
            if only_waits:
                self.soon(call.abandon)
            raise
        return result

    def run_plain(self, function: Callable[[], T]) -> T:
        """Call `function` on trio, from any thread, and block until it has returned."""
        if self.is_on_trio:
            return function()

        async def work() -> T:
            return function()

        future: Future[T] = Future()
        self._posted.append(Call(work, future, only_waits=False))
        self._wake_trio()
        return future.result()

    def soon(self, function: Callable[[], object]) -> None:
        """Have trio call `function`, unless it has stopped. This is safe even in a finalizer."""
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)

    def _post(self, call: Call | Request) -> None:
        if self._is_closed:
            raise _stopped()
        if asyncio.get_running_loop() is not self.loop:
            raise RuntimeError("This host was opened on another asyncio loop. Call it from there.")
        self._posted.append(call)
        if not self._is_wake_due:
            self._is_wake_due = True
            self.loop.call_soon(self._end_round)

    def _end_round(self) -> None:
        self._is_wake_due = False
        self._wake_trio()

    def _wake_trio(self) -> None:
        self.soon(self._take_posted)
        if self._is_closed:
            self._refuse(self._posted)

    def _refuse(self, calls: deque[Call | Request]) -> None:
        with suppress(IndexError):  # Two threads may empty it together.
            while True:
                call = calls.popleft()
                if isinstance(call.future, Future):
                    call.settle(None, _stopped())
                else:
                    self._on_asyncio([(call, None, _stopped())])

    def _on_asyncio(self, answers: list[tuple[_Crossing, object, BaseException | None]]) -> None:
        def settle() -> None:
            for call, value, error in answers:
                call.settle(value, error)

        with suppress(RuntimeError):  # The loop is closed, so nobody waits.
            self.loop.call_soon_threadsafe(settle)

    # These methods are for trio's side.

    async def pass_answers(self) -> None:
        """Hand the answers of each round to the asyncio loop together."""
        while True:
            if not self._answers:
                await self._answered.wait()
            answers, self._answers = self._answers, []
            self._on_asyncio(answers)
            del answers  # An idle host must not keep the last results alive.

    async def wait_finished(self) -> None:
        """Wait until each call made so far has begun, and has ended unless it only waits."""
        self._take_posted()
        await trio.lowlevel.checkpoint()
        while self._unbegun:
            await trio.lowlevel.checkpoint()
        while self._unfinished:
            await self._all_finished.wait()

    def close(self) -> None:
        """Cancel the calls that are left. Each gets `HostStoppedError`, as any later one does."""
        self._is_closed = True
        self._nursery.cancel_scope.cancel()
        self._refuse(self._unbegun)
        self._refuse(self._posted)
        self._on_asyncio(self._answers)

    def _take_posted(self) -> None:
        if self._is_closed:
            return
        for _ in range(len(self._posted)):
            call = self._posted.popleft()
            if isinstance(call, Request) and not self._unbegun:
                self._send(call)
                continue
            self._unbegun.append(call)
            if self._idle:
                self._idle.pop().answer(None)
            else:
                self._nursery.start_soon(self._serve)

    async def _serve(self) -> None:
        """Run one call after another, since waking a task costs less than starting one."""
        with trio.CancelScope() as scope:
            while self._unbegun:
                if isinstance(call := self._unbegun.popleft(), Request):
                    self._send(call)
                else:
                    await self._run(call, scope)
                if scope.cancel_called or len(self._idle) >= _MOST_IDLE_TASKS:
                    return
                wanted: ReplyTo[None] = ReplyTo()
                self._idle.append(wanted)
                await wanted.wait()

    async def _run(self, call: Call, scope: trio.CancelScope) -> None:
        call.scope = scope
        if call.is_abandoned:
            scope.cancel()
        if not call.only_waits:
            self._unfinished += 1
        try:
            self._answer(call, await run_in(call.context, call.work()), None)
        except Exception as error:
            self._answer(call, None, error)
        except BaseException as error:
            if not call.is_abandoned:
                self._answer(call, None, _stopped())
            # A group holds a cancellation and the call's own error, which must not fail the host.
            # Dropping it is safe, since trio cancels this task again at its next checkpoint.
            if not isinstance(error, BaseExceptionGroup):
                raise
        finally:
            call.scope = None
            if not call.only_waits:
                self._unfinished -= 1
            if not self._unfinished:
                self._all_finished.notify()

    def _send(self, request: Request) -> None:
        self._unfinished += 1
        try:
            request.context.run(request.send, request)
        except Exception as error:
            request.fail(error)

    def _end_request(self, request: _Crossing, value: object, error: BaseException | None) -> None:
        self._answer(request, value, error)
        self._unfinished -= 1
        if not self._unfinished:
            self._all_finished.notify()

    def _answer(self, call: _Crossing, value: object, error: BaseException | None) -> None:
        if isinstance(call.future, Future):
            call.settle(value, error)
        elif self._is_closed:
            self._on_asyncio([(call, value, error)])
        else:
            self._answers.append((call, value, error))
            self._answered.notify()
