"""The one gate at which work starts, and the live turns that have come to it."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import trio

from tarry.actors.line import Line
from tarry.actors.mailbox import Signal
from tarry.messages.status import AddressState, RunningJob


@attrs.define
class Activity:
    """What an address is doing, for those who watch."""

    state: AddressState = "idle"
    step: str = ""
    why: str = ""
    since: float = attrs.Factory(trio.current_time)
    parked_since: float | None = None  # It first parked then, and has stored no step since.
    line: Line | None = None  # The turn's model call waits in this line.
    tokens: int = 0
    context_tokens: int = 0

    def show(self, state: AddressState, step: str = "", why: str = "") -> None:
        self.state, self.step, self.why, self.since = state, step, why, trio.current_time()

    def stalled_seconds(self) -> float:
        """How long the turn has been parked, or, if it is in a line, since that last moved."""
        if self.parked_since is None:
            return 0.0
        moved_at = self.line.moved_at if self.line else -math.inf
        return trio.current_time() - max(self.parked_since, moved_at)


class Gate:
    """Whether turns may start. It is read directly, since an answer by message would be stale.

    The host-mode actor sets `quiesced` and `abandoning`, the service supervisor calls `stop`,
    each agent actor keeps its own entry in `turns`, and each running job its own in `jobs`.
    """

    def __init__(self, *, quiesced: bool) -> None:
        self.quiesced = quiesced
        self.abandoning = False  # A quiesce with abandon is about to close it.
        self.stopping = False
        self.turns: dict[str, LiveTurn] = {}
        self.jobs: dict[RunningJob, trio.Event] = {}  # Setting its event asks a job to stop.
        self.followed: dict[str, set[trio.Event]] = {}  # Streams wait for steps at these addresses.
        self.moved = Signal()  # The gate has opened or closed.
        self.stilled = Signal()  # Something that a drain waits for has ended.

    @property
    def is_open(self) -> bool:
        return not (self.quiesced or self.stopping)

    @property
    def running(self) -> list["LiveTurn"]:
        return [turn for turn in self.turns.values() if turn.is_running]

    def stop(self) -> None:
        """Close the gate for good, as the host is stopping."""
        self.stopping = True
        self.moved.notify()

    async def wait_open(self) -> None:
        while not self.is_open:
            await self.moved.wait()

    @contextmanager
    def job(self, job: RunningJob, stop_asked: trio.Event) -> Iterator[None]:
        """Register a job that is starting, so that a drain waits for it."""
        self.jobs[job] = stop_asked
        try:
            yield
        finally:
            del self.jobs[job]
            self.stilled.notify()

    @contextmanager
    def following(self, address: str) -> Iterator[trio.Event]:
        """Gives an event that is set at the next step of any of the address's turns."""
        stepped = trio.Event()
        listeners = self.followed.setdefault(address, set())
        listeners.add(stepped)
        try:
            yield stepped
        finally:
            listeners.remove(stepped)
            if not listeners:
                del self.followed[address]

    @contextmanager
    def turn(self, address: str, after: int, activity: Activity) -> Iterator["LiveTurn"]:
        """Register a turn. It is parked until it passes the gate."""
        turn = self.turns[address] = LiveTurn(self, address, after, activity)
        try:
            yield turn
        finally:
            del self.turns[address]
            turn.note_step(turn.head)
            activity.show("idle")
            activity.parked_since = None
            self.stilled.notify()


class TurnCancelledError(Exception):
    """Raised inside a turn, at a point where it can be ended cleanly."""


class LiveTurn:
    """A turn as the rest of the host sees it.

    Cancelling one interrupts only what it has marked as interruptible. Its commits are not, so
    it always knows what it has stored, and closes its history itself.
    """

    def __init__(self, gate: Gate, address: str, after: int, activity: Activity) -> None:
        self.address = address
        self.after = after  # It began after this seq, which tells it from other turns.
        self.activity = activity
        self.channel_key: str | None = None  # The turn's reply goes to this channel.
        self.traceparents: list[str] = []  # The waking writes that it has read were sent in these.
        self.head = after  # Its address's history is known to be stored up to this seq.
        self.text: list[str] = []  # The model has written this since. A retry gets a new list.
        self._text_changed: trio.Event | None = None  # It exists only once a stream waits.
        self.parked = True
        self.cancelled = False
        self.is_urgent = False
        self.is_cancel_filed = False  # The store is away, and the cancel is in the data folder.
        self.steps_leaving = 0  # So many steps with a reply or an effect are on their way to disk.
        self.unabandonable = False
        self._gate = gate
        self._scopes: set[trio.CancelScope] = set()
        self._uninterruptible_calls = 0

    @property
    def is_running(self) -> bool:
        """Whether a drain waits for it. One whose cancel is filed only waits for the store."""
        return not self.parked and (not self.is_cancel_filed or self._uninterruptible_calls > 0)

    def note_step(self, head: int) -> None:
        """Tell the streams that follow its address that more is stored."""
        self.head = head
        self.drop_text()
        for stepped in self._gate.followed.get(self.address, ()):
            stepped.set()

    def add_text(self, text: str) -> None:
        self.text.append(text)
        self._wake_streams()

    def drop_text(self) -> None:
        self.text = []
        self._wake_streams()

    async def wait_for_text(self) -> None:
        """Wait until text is added or dropped, as it is at each step."""
        if self._text_changed is None:
            self._text_changed = trio.Event()
        await self._text_changed.wait()

    def _wake_streams(self) -> None:
        if self._text_changed is not None:
            self._text_changed.set()
            self._text_changed = None

    def cancel(self) -> None:
        self.cancelled = True
        for scope in self._scopes:
            scope.cancel()

    def interruptible(self, seconds: float = math.inf) -> "_Interruptible":
        """Raises `TurnCancelledError` if the turn is cancelled before or during the block.

        The block is also left, with no error, once it has taken `seconds`.
        """
        if self.cancelled:
            raise TurnCancelledError
        return _Interruptible(self, self._scopes, trio.CancelScope(relative_deadline=seconds))

    @contextmanager
    def uninterruptible(self, seconds: float) -> Iterator[None]:
        """Marks a call that goes on after a cancel, as one on a thread does. It has `seconds`."""
        self._uninterruptible_calls += 1
        try:
            with trio.move_on_after(seconds):
                yield
        finally:
            self._uninterruptible_calls -= 1
            self._gate.stilled.notify()

    def try_gate(self) -> bool:
        """Whether the host is serving. If so the turn goes on, and a drain will wait for it."""
        self.parked &= not self._gate.is_open
        return self._gate.is_open

    @property
    def is_host_stopping(self) -> bool:
        return self._gate.stopping

    async def park(self, why: str, until: Callable[[], Awaitable[object]]) -> None:
        """Wait without holding up a drain, and go on only when the host is serving."""
        state, step = self.activity.state, self.activity.step
        self.activity.show("parked", step, why)
        if self.activity.parked_since is None:
            self.activity.parked_since = trio.current_time()
        self.parked = True
        self._gate.stilled.notify()
        with self.interruptible():
            await until()
            if not self._gate.is_open:
                self.activity.why = "the host is quiesced"
                await self._gate.wait_open()
                self.activity.parked_since = None
        self.parked = False
        self.activity.show(state, step)


@attrs.define
class _Interruptible:
    """A block that a cancel of its turn ends. As a generator, it would cost more."""

    _turn: LiveTurn
    _open_scopes: set[trio.CancelScope]
    _scope: trio.CancelScope

    def __enter__(self) -> None:
        self._open_scopes.add(self._scope.__enter__())

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        self._open_scopes.discard(self._scope)
        is_caught = self._scope.__exit__(kind, error, traceback)
        if is_caught and self._turn.cancelled:
            raise TurnCancelledError from None
        return is_caught
