"""How a turn stores its steps, and what it learns from the entries that they add."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

import trio

from tarry.actors.agent.conduct import Conduct
from tarry.actors.host_mode.gate import LiveTurn, TurnCancelledError
from tarry.actors.mailbox import ReplyTo
from tarry.actors.reader import Reader
from tarry.actors.runtime.retry import retrying
from tarry.actors.writer import Writer
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.history import Entry, Message, ToolCall, View
from tarry.messages.output import channel_of, is_typed
from tarry.messages.turns import StepResult
from tarry.store import reads
from tarry.store.calls import CallStart, StartCalls
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.steps import Step

P = ParamSpec("P")
T = TypeVar("T")

REPLY_IDS = 1_000  # A reply names at most this many of the writes that it answers.
_FRESH_SECONDS = 2.0  # A commit this recent shows that the host's lease has not run out.


class FencedError(Exception):
    """Another host has taken the turn over."""


class SetAsideError(Exception):
    """The turn has been stored as set aside, and unwinds so that its address can sleep."""


class TurnLog:
    """Commits a turn's steps, and owns what the turn has learned from its stored entries."""

    def __init__(
        self,
        live: LiveTurn,
        opened: StepResult,
        landing_bytes: int,
        *,
        writer: Writer,
        reader: Reader,
        render: Callable[[str], Awaitable[None]],
        shared: bool,
    ) -> None:
        assert opened.turn
        self.live = live
        self.turn = opened.turn
        self.head = opened.head
        self.view = opened.view
        self.origins = opened.origins
        self.write_ids: deque[str] = deque(maxlen=REPLY_IDS)
        self.waking_ids: deque[str] = deque(maxlen=REPLY_IDS)  # These writes asked for the turn.
        # Where the reply goes. The newest write that asks for an answer adds its message's id.
        self.channel = channel_of(opened.turn.channel_key)
        # The reply to a typed ask must fit this schema. The entry at this seq last gave it.
        self.output_schema: dict[str, Any] | None = None
        self.schema_seq = 0
        self.hops = 0
        self.open_calls: dict[str, ToolCall] = {}  # These are stored, and have no result yet.
        self.approved: list[ToolCall] = []  # A person allowed these, which are not yet stored.
        self.approval_ids: dict[str, str | None] = {}  # It maps a call's id to its approval's.
        self.conduct = Conduct()
        self.has_lost_call = False  # A crash may have cut off a model call that is not counted yet.
        self.follows_crash = opened.follows_crash
        self._writer = writer
        self._reader = reader
        self._render = render
        self._shared = shared  # Other hosts use the store, and may take the turn over.
        self._landing_bytes = landing_bytes
        self._entries = opened.entries[:]
        self._first_new = opened.entries[0].seq if opened.entries else opened.head + 1

    async def recall(self) -> None:
        """Go over the turn so far: what landed before it began, or was stored before a crash."""
        earlier: list[Entry] = []
        address, after, through = self.live.address, self.turn.after, self._first_new - 1
        lacks_schema = is_typed(self.turn.channel_key)
        while after < through and (len(earlier) < REPLY_IDS or lacks_schema):
            # A cancel would interrupt `self.read`, and a cancelled turn must close its calls.
            page: list[Entry] = await retrying(StoreUnavailableError, most_seconds=2)(
                self._reader.read, reads.history, address, after, through, newest=True
            )
            earlier[:0] = page
            lacks_schema = lacks_schema and all(it.message.output_schema is None for it in page)
            through = page[0].seq - 1 if page else after
        self._note((*earlier, *self._entries))
        self.live.note_step(self.head)

    def take_entries(self) -> list[Entry]:
        """The entries stored since the last call. They are consecutive, and end at `head`."""
        entries, self._entries = self._entries, []
        return entries

    async def store(
        self,
        *messages: Message,
        then: Literal["wait", "think", "end"] = "wait",
        also: tuple[Operation[Any], ...] = (),
        effects: tuple[Operation[Any], ...] = (),
        view: View | None = None,
    ) -> bool:
        """Commit a step. False if the store refuses its reply or effects, as the turn is cancelled.

        It waits as long as the store is away. Raises `FencedError` or `StoreRejectedError`.
        """
        address, after, budget = self.live.address, self.live.after, self._landing_bytes
        step = Step(address, then, messages, also, effects, view, budget, turn_after=after)
        is_leaving = not self.live.cancelled and (then == "end" or bool(effects))
        self.live.steps_leaving += is_leaving
        try:
            status = await self._commit(step)
        finally:
            self.live.steps_leaving -= is_leaving
        if status == "unrendered":
            with self.live.interruptible():
                await self._render(address)
            await self._commit(
                Step(address, then, budget_bytes=budget, rendered=True, turn_after=after)
            )
        return status != "cancelled"

    async def start_calls(
        self,
        calls: tuple[CallStart, ...],
        messages: tuple[Message, ...],
        also: tuple[Operation[Any], ...],
    ) -> None:
        """Commit the start of a round. The calls that may run are then the `open_calls`."""
        address, after, asked = self.live.address, self.live.after, trio.current_time()
        if await self._commit(StartCalls(address, calls, messages, also, after)) == "cancelled":
            raise TurnCancelledError
        # A host that was frozen since the commit may have lost the turn, and must start no tool.
        while self._may_have_lost_lease(asked):
            asked = trio.current_time()
            await self._commit(Step(address, turn_after=after))

    def record(self, operation: Operation[None]) -> ReplyTo[None]:
        """Put bookkeeping in line that belongs to no step, such as the cost of a failed call."""
        return self._writer.commit_nowait(operation)

    async def pass_gate(self) -> None:
        """Go on at once if the host is serving. Otherwise park until it is."""
        if not self.live.try_gate():
            await self.park("the host is quiesced", trio.lowlevel.checkpoint)

    async def park(self, why: str, until: Callable[[], Awaitable[object]]) -> None:
        """Wait without holding up a drain. Raises `FencedError` if the turn is lost meanwhile."""
        await self.live.park(why, until)
        if self._shared:
            await self.store()

    async def read(
        self, query: Callable[Concatenate[Database, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Read the store, and stay parked for as long as it is away."""

        async def pause(seconds: float) -> None:
            await self.park("the store is unavailable", partial(trio.sleep, seconds))

        retry = retrying(StoreUnavailableError, most_seconds=2, sleep=pause)
        result: T = await retry(self._reader.read, query, *args, **kwargs)
        return result

    def _may_have_lost_lease(self, asked: float) -> bool:
        return self._shared and trio.current_time() - asked > _FRESH_SECONDS

    async def _commit(self, step: Step | StartCalls) -> str:
        """Returns the step's status, and takes in what the store now says of the turn."""
        result = await self._writer.commit_nowait(step).wait()
        if result.turn is None:
            raise FencedError
        # Results that shared a commit come back to their tasks in any order.
        if result.head >= self.head:
            self.turn, self.head, self.view = result.turn, result.head, result.view
            self.origins = result.origins
            self._entries += result.entries
        else:
            self._entries = sorted(self._entries + result.entries, key=lambda entry: entry.seq)
        if result.entries:
            self.live.activity.parked_since = None
            self.live.note_step(self.head)
        self._note(result.entries)
        if self.turn.cancelled:
            self.live.cancel()
        return result.status

    def _note(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            message = entry.message
            # A copied history may end in typed asks that this turn is not for.
            if message.output_schema is not None and is_typed(self.turn.channel_key):
                self.output_schema, self.schema_seq = message.output_schema, entry.seq
            if entry.write_id:
                self.write_ids.append(entry.write_id)
                self.hops = max(self.hops, message.hops)
                if entry.wakes:
                    self.waking_ids.append(entry.write_id)
                    self.channel = message.channel or self.channel
                    self.conduct.note_write()
                    if message.traceparent:
                        self.live.traceparents.append(message.traceparent)
                if message.approved:
                    self.approved.append(message.approved)
                    self.approval_ids[message.approved.id] = message.approval_id
            elif message.call_id:
                if call := self.open_calls.pop(message.call_id, None):
                    self.conduct.note_result(call, message)
            elif message.role == "notice":
                self.conduct.note_notice(message.text)
            elif message.role == "assistant":
                self.open_calls = {call.id: call for call in message.calls}
                self.approved = [call for call in self.approved if call.id not in self.open_calls]
                if self.open_calls:
                    self.conduct.note_round(message.text.strip())
