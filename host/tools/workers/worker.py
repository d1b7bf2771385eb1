"""The host's side of one worker: the calls that it has, and whether it may get more."""

import math
from collections.abc import Callable
from itertools import count

import attrs
import msgspec
import trio

from tarry.actors.mailbox import ReplyTo
from tarry.actors.ports import Invocation, ToolOutput, WorkerProcess
from tarry.messages import results
from tarry.messages.errors import ConfigError
from tarry.messages.history import Block, Document, Image, Text
from tarry.tools.workers import protocol
from tarry.tools.workers.protocol import Call, Load, Loaded, LoadedTool, Result, Stop, Stopping

GRACE_SECONDS = 3.0  # A call that has been asked to stop has this long to do so.
LOAD_SECONDS = 600.0


class WorkerDiedError(Exception):
    """A worker's process has ended by itself. The text says how, and goes after "it"."""


@attrs.define
class _StoppedCall:
    """A call that nobody waits for any more, and that the worker has yet to end."""

    tool: str
    deadline: float
    is_heard: bool = False  # The worker has said that it passed the request on.


class Worker:
    """Owns the calls in one worker process, from when they are sent until it answers them."""

    def __init__(self, process: WorkerProcess, on_change: Callable[[], None]) -> None:
        self.calls: dict[int, tuple[str, ReplyTo[Result | None]]] = {}  # Each has its tool's name.
        self.is_ready = False  # It may be given calls.
        self.has_loaded = False
        self.has_worked = False  # It has been given a call.
        self._process = process
        self._on_change = on_change  # It is called when `is_ready` has changed.
        self._answers = protocol.FrameReader(protocol.ANSWERS)
        self._stopped: dict[int, _StoppedCall] = {}
        self._free_slots: list[int] = []
        self._new_slots = count()
        self._is_retired = False
        self._scope = trio.CancelScope()  # It is around the reading of answers.

    async def load(self, request: Load) -> dict[str, LoadedTool]:
        """Raises `ConfigError` or `WorkerDiedError`."""
        self._process.send(protocol.frame(request), at_once=True)
        with trio.move_on_after(LOAD_SECONDS):
            while not (answers := await self._receive()):
                pass
            loaded = answers[0]
            assert isinstance(loaded, Loaded)
            if loaded.problem:
                raise ConfigError(loaded.problem)
            self.has_loaded = True
            return loaded.tools
        raise WorkerDiedError(f"did not finish within {LOAD_SECONDS:g} s")

    async def serve(self) -> list[str]:
        """Answer calls until one outlives its grace, and return the tools of all such calls.

        Raises `WorkerDiedError`.
        """
        self._note_change()
        await self._read_answers()
        self._is_retired = True
        self._note_change()
        now = trio.current_time()
        return sorted({call.tool for call in self._stopped.values() if call.deadline <= now})

    async def finish_calls(self) -> None:
        """After `serve`, answer the calls that are still wanted. Raises `WorkerDiedError`."""
        self._scope = trio.CancelScope()
        if self.calls:
            await self._read_answers()

    async def close(self) -> None:
        """Let a worker that has no calls end as any Python program does."""
        self._is_retired = True
        self._note_change()
        if not self.calls and not self._stopped:
            await self._process.finish()

    @property
    def busy_tools(self) -> list[str]:
        """The tools that have a call in the worker, even one that has been asked to stop."""
        stopping = {call.tool for call in self._stopped.values()}
        return sorted(stopping | {tool for tool, _ in self.calls.values()})

    def give_up(self) -> None:
        """The process has ended, so the outcome of each of its calls is unknown."""
        self._is_retired = True
        self._note_change()
        for _, reply_to in self.calls.values():
            reply_to.answer(None)
        self.calls.clear()

    async def call(self, reference: str, tool: str, invocation: Invocation) -> ToolOutput:
        """Cancelling this asks the call to stop, and does not wait for that."""
        process, calls = self._process, self.calls
        slot = self._free_slots.pop() if self._free_slots else next(self._new_slots)
        process.stop_flags[slot] = 0
        process.send(protocol.frame(Call(slot, reference, invocation)), at_once=not calls)
        reply_to: ReplyTo[Result | None] = ReplyTo()
        calls[slot] = tool, reply_to
        self.has_worked = True
        try:
            result = await reply_to.wait()
        except BaseException:
            if not reply_to.answered:
                self._stop(slot)
            raise
        if result is None:
            return ToolOutput.error(results.WORKER_DIED)
        content = tuple(map(_from_worker, result.content))
        return ToolOutput(content, result.is_error, traceback=result.traceback)

    def _stop(self, slot: int) -> None:
        self._process.stop_flags[slot] = 1
        self._process.send(protocol.frame(Stop(slot)), at_once=False)
        tool, _ = self.calls.pop(slot)
        self._stopped[slot] = _StoppedCall(tool, trio.current_time() + GRACE_SECONDS)
        self._note_change()

    async def _read_answers(self) -> None:
        with self._scope:
            while True:
                for answer in await self._receive():
                    self._take(answer)

    async def _receive(self) -> list[protocol.Answer]:
        data = await self._process.receive()
        if not data:
            self._is_retired = True
            self._note_change()
            with trio.CancelScope(shield=True):
                raise WorkerDiedError(await self._process.finish())
        try:
            return list(self._answers.feed(data))
        except msgspec.DecodeError as error:
            raise WorkerDiedError(f"sent what the host cannot read ({error})") from None

    def _take(self, answer: protocol.Answer) -> None:
        match answer:
            case Result(slot=slot):
                self._free_slots.append(slot)
                if call := self.calls.pop(slot, None):
                    call[1].answer(answer)
                if self._stopped.pop(slot, None) or self._is_retired:
                    self._note_change()
            case Stopping(slot=slot) if slot in self._stopped:
                self._stopped[slot].is_heard = True
                self._note_change()

    def _note_change(self) -> None:
        """Work out whether the worker may get calls, and until when its answers are read."""
        stopped = self._stopped.values()
        if self._is_retired:
            self._scope.deadline = math.inf if self.calls else -math.inf
        else:
            self._scope.deadline = next((call.deadline for call in stopped), math.inf)
        # A worker that has not heard a stop may be stuck, and a new call would be stuck with it.
        is_ready = not self._is_retired and all(call.is_heard for call in stopped)
        if is_ready != self.is_ready:
            self.is_ready = is_ready
            self._on_change()


def _from_worker(block: str | tuple[str, str] | protocol.DocumentBlock) -> Block:
    if isinstance(block, str):
        return Text(block)
    if isinstance(block, tuple):
        return Image(*block)
    return Document(block.media_type, block.data, block.name)
