"""The client for plain code. Each method runs that of `RemoteHost` on a thread with a loop."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack, overload

import attrs
from anyio.from_thread import BlockingPortal, start_blocking_portal

from tarry.messages.history import Reply, TypedReply
from tarry.messages.status import Event
from tarry.messages.stream import StreamEvent
from tarry.remote.errors import closed_error
from tarry.remote.features import RemoteApprovals, RemoteOutbox
from tarry.remote.host import RETRY_SECONDS, AskOptions, RemoteHost, connect

if TYPE_CHECKING:
    from tarry.tools.typed_output import TypedStreamEvent

P = ParamSpec("P")
T = TypeVar("T")
Target = TypeVar("Target")


@attrs.frozen
class _Blocking(Generic[Target]):
    """An async object, and the way to the loop that it lives on."""

    _target: Target
    _portal: BlockingPortal


def _wait(portal: BlockingPortal, work: Callable[[], Awaitable[T]]) -> T:
    try:
        future = portal.start_task_soon(work)
    except RuntimeError:  # The portal has stopped.
        raise closed_error() from None
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, the call must not go on trying.


def _iterate(portal: BlockingPortal, events: AsyncIterator[T]) -> Iterator[T]:
    async def step() -> T | None:
        return await anext(events, None)

    while (event := _wait(portal, step)) is not None:
        yield event


def _blocking(
    method: Callable[Concatenate[Target, P], Awaitable[T]],
) -> Callable[Concatenate[_Blocking[Target], P], T]:
    @wraps(method)
    def call(self: _Blocking[Target], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait(self._portal, lambda: method(self._target, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Target, P], AsyncIterator[T]],
) -> Callable[Concatenate[_Blocking[Target], P], Iterator[T]]:
    @wraps(method)
    def call(self: _Blocking[Target], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return _iterate(self._portal, method(self._target, *args, **kwargs))

    return call


class BlockingApprovals(_Blocking[RemoteApprovals]):
    """`host.features.approvals`, for plain code."""

    pending = _blocking(RemoteApprovals.pending)
    all = _blocking(RemoteApprovals.all)
    get = _blocking(RemoteApprovals.get)
    decide = _blocking(RemoteApprovals.decide)


class BlockingOutbox(_Blocking[RemoteOutbox]):
    """`host.features.outbox`, for plain code."""

    undelivered = _blocking(RemoteOutbox.undelivered)
    resend = _blocking(RemoteOutbox.resend)
    discard = _blocking(RemoteOutbox.discard)


@attrs.frozen
class BlockingFeatures:
    """`host.features`, for plain code."""

    approvals: BlockingApprovals
    outbox: BlockingOutbox


class BlockingHost(_Blocking[RemoteHost]):
    """A running host, whose methods block. Any number of threads may share it."""

    actions = _blocking(RemoteHost.actions)
    addresses = _blocking(RemoteHost.addresses)
    cancel = _blocking(RemoteHost.cancel)
    command = _blocking(RemoteHost.command)
    erase = _blocking(RemoteHost.erase)
    export = _blocking(RemoteHost.export)
    fork = _blocking(RemoteHost.fork)
    hide = _blocking(RemoteHost.hide)
    history = _blocking(RemoteHost.history)
    host_mode = _blocking(RemoteHost.host_mode)
    import_history = _blocking(RemoteHost.import_history)
    lines = _blocking(RemoteHost.lines)
    nudge = _blocking(RemoteHost.nudge)
    oldest_wait_seconds = _blocking(RemoteHost.oldest_wait_seconds)
    pause = _blocking(RemoteHost.pause)
    problems = _blocking(RemoteHost.problems)
    quiesce = _blocking(RemoteHost.quiesce)
    receipt = _blocking(RemoteHost.receipt)
    redo = _blocking(RemoteHost.redo)
    reset = _blocking(RemoteHost.reset)
    resume = _blocking(RemoteHost.resume)
    say = _blocking(RemoteHost.say)
    send = _blocking(RemoteHost.send)
    send_many = _blocking(RemoteHost.send_many)
    settings = _blocking(RemoteHost.settings)
    status = _blocking(RemoteHost.status)
    undo = _blocking(RemoteHost.undo)
    unpause = _blocking(RemoteHost.unpause)
    wait_for_reply = _blocking(RemoteHost.wait_for_reply)
    follow = _iterating(RemoteHost.follow)

    @overload
    def ask(
        self,
        address: str,
        text: str | None = None,
        *,
        output: None = None,
        output_schema: dict[str, Any] | None = None,
        **options: Unpack[AskOptions],
    ) -> Reply: ...

    @overload
    def ask(
        self,
        address: str,
        text: str | None = None,
        *,
        output: type[T],
        **options: Unpack[AskOptions],
    ) -> TypedReply[T]: ...

    def ask(self, address: str, text: str | None = None, **options: Any) -> Reply:
        """Send a write that wakes the agent, and wait for the reply of the turn that reads it."""
        reply: Reply = _wait(self._portal, lambda: self._target.ask(address, text, **options))
        return reply

    @overload
    def stream(
        self,
        address: str,
        text: str | None = None,
        *,
        output: None = None,
        output_schema: dict[str, Any] | None = None,
        **options: Unpack[AskOptions],
    ) -> Iterator[StreamEvent]: ...

    @overload
    def stream(
        self,
        address: str,
        text: str | None = None,
        *,
        output: type[T],
        **options: Unpack[AskOptions],
    ) -> "Iterator[TypedStreamEvent[T]]": ...

    def stream(
        self, address: str, text: str | None = None, **options: Any
    ) -> Iterator[StreamEvent]:
        """As `ask`, but gives the events of the turn as they happen, and its `Reply` last."""
        return _iterate(self._portal, self._target.stream(address, text, **options))

    @property
    def features(self) -> BlockingFeatures:
        features, portal = self._target.features, self._portal
        return BlockingFeatures(
            BlockingApprovals(features.approvals, portal), BlockingOutbox(features.outbox, portal)
        )

    @contextmanager
    def events(self, *names: str, address: str | None = None) -> Iterator[Iterator[Event]]:
        """`with host.events("turn:*") as events: for event in events: ...`"""
        watching = ExitStack()

        async def begin() -> AsyncIterator[Event]:
            return watching.enter_context(self._target.events(*names, address=address))

        try:
            yield _iterate(self._portal, _wait(self._portal, begin))
        finally:
            with suppress(RuntimeError):  # The client is closed, which has ended the watch.
                self._portal.call(watching.close)


@contextmanager
def connect_sync(
    where: str | os.PathLike[str], *, token: str | None = None, retry_seconds: float = RETRY_SECONDS
) -> Iterator[BlockingHost]:
    """As `connect`, for code that is not async."""
    with start_blocking_portal() as portal:
        opened = portal.wrap_async_context_manager(
            connect(where, token=token, retry_seconds=retry_seconds)
        )
        host = opened.__enter__()
        try:
            yield BlockingHost(host, portal)
        finally:
            # The block's error is not passed on, as a `KeyboardInterrupt` would break the loop.
            opened.__exit__(None, None, None)
