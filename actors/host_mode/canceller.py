"""Cancelling turns, so that a cancel holds whatever happens next.

The store decides: a turn that is marked as cancelled there can start no call and store no reply.
A cancel goes ahead of the turn's own steps that still wait for a commit. While the store is away,
the cancel is kept in a file, which the next start reads before any turn is taken up.
"""

from collections.abc import Callable, Iterable
from functools import partial

import trio

from tarry.actors.events import Events
from tarry.actors.host_mode.gate import Gate, LiveTurn
from tarry.actors.mailbox import ReplyTo, Signal
from tarry.actors.platform import Platform
from tarry.actors.runtime.jobs import Job
from tarry.actors.runtime.retry import retrying
from tarry.actors.writer import DiskView, Writer
from tarry.messages.errors import StoreUnavailableError
from tarry.store.cancel import Cancel, CancelFile
from tarry.store.task_steps import CancelledWork, CancelWork

_WAIT_SECONDS = 5.0  # A cancel waits this long for the store, and then as long for the file.


class Canceller:
    """Owns the cancels that the store has yet to take, and the file that keeps them."""

    def __init__(
        self, platform: Platform, gate: Gate, writer: Writer, disk: DiskView, events: Events
    ) -> None:
        self._platform = platform
        self._gate = gate
        self._writer = writer
        self._disk = disk
        self._events = events
        self._file = CancelFile(platform.folder)
        self._unstored: dict[Cancel, ReplyTo[CancelledWork]] = {}
        self._filed: frozenset[Cancel] = frozenset()
        self._changed = Signal()
        self._job: Job[None] | None = None

    async def load(self) -> None:
        """Put the last run's cancels first in line for the store. Raises `BootError`."""
        self._filed = await self._platform.start_job(self._file.read).wait_result()
        self._unstored = {cancel: self._submit(cancel) for cancel in self._filed}

    async def cancel(self, address: str) -> bool:
        """Whether there was a turn, an approved call, a job or a task to stop.

        Raises `StoreUnavailableError`.
        """
        turn = self._gate.turns.get(address)
        if turn is None:
            try:
                work = await self._writer.commit_soon(
                    CancelWork(Cancel(address, withdraws_approvals=True))
                )
            except StoreUnavailableError as error:
                advice = "Cancel again once it is back, and before any resume."
                raise StoreUnavailableError(f"{error} {advice}") from error
        else:
            answer = self._submit(Cancel(address, withdraws_approvals=True))
            turn.cancel()
            await self._make_durable({turn: answer}, withdraws_approvals=True)
            if not answer.answered:
                self._check_it_holds(turn)
                return True
            work = await answer.wait()
        cancelled = work.own
        for child in work.children:
            if turn := self._gate.turns.get(child):
                turn.cancel()
        if cancelled.had_turn and (turn := self._gate.turns.get(address)):
            turn.cancel()  # It may have come to the gate only since the cancel was asked for.
        for approval in cancelled.withdrawn:
            self._events.publish("approval:denied", approval, address)
        return cancelled.had_turn or bool(cancelled.withdrawn or work.had_jobs or work.children)

    async def abandon(self, turns: Iterable[LiveTurn]) -> None:
        """Cancel these turns. One whose cancel no disk has taken goes on counting as running."""
        answers = {}
        for turn in turns:
            answers[turn] = self._submit(
                Cancel(turn.address, withdraws_approvals=False, turn_after=turn.after)
            )
            turn.cancel()
        await self._make_durable(answers, withdraws_approvals=False)

    async def run(self) -> None:
        """Keep the file in step with the cancels that the store has yet to take."""
        while True:
            if self._find_unstored() != self._filed:
                await retrying(OSError, most_seconds=2)(self._write_file)
            else:
                await (self._gate.stilled if self._filed else self._changed).wait()

    def _submit(self, cancel: Cancel) -> ReplyTo[CancelledWork]:
        return self._writer.commit_nowait(CancelWork(cancel), urgent=True)

    async def _make_durable(
        self, answers: dict[LiveTurn, ReplyTo[CancelledWork]], *, withdraws_approvals: bool
    ) -> None:
        """Wait until the store has each cancel or, if it is away, until the file has."""
        await self._wait_until(
            lambda: (
                not self._disk.store_available
                or all(answer.answered for answer in answers.values())
            )
        )
        waiting = {
            Cancel(turn.address, withdraws_approvals, turn.after): turn
            for turn, answer in answers.items()
            if not answer.answered
        }
        if not waiting:
            return
        self._unstored |= {cancel: answers[turn] for cancel, turn in waiting.items()}
        self._changed.notify()
        self._gate.stilled.notify()
        await self._wait_until(lambda: self._find_unstored() & waiting.keys() <= self._filed)
        for cancel, turn in waiting.items():
            turn.is_cancel_filed |= cancel in self._filed
        self._gate.stilled.notify()

    def _check_it_holds(self, turn: LiveTurn) -> None:
        if not turn.is_cancel_filed:
            risk = "the cancel is not on disk, so a restart may take the turn up again"
        elif turn.steps_leaving:
            risk = "a reply or a message of it may have been stored already"
        elif self._platform.backend.shared:
            risk = "another host may take the turn over before the cancel is stored"
        else:
            return
        raise StoreUnavailableError(f"The turn is interrupted, but the store is away and {risk}.")

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        with trio.move_on_after(_WAIT_SECONDS):
            while not condition():
                await self._gate.stilled.wait()  # This also happens after each commit.

    def _find_unstored(self) -> frozenset[Cancel]:
        self._unstored = {
            each: answer for each, answer in self._unstored.items() if not answer.answered
        }
        return frozenset(self._unstored)

    async def _write_file(self) -> None:
        if self._job:
            await self._job.wait()  # A write from before a crash of this actor must not overtake.
        cancels = self._find_unstored()
        self._filed &= cancels
        self._job = self._platform.start_job(partial(self._file.write, cancels))
        await self._job.wait_result()
        self._filed = cancels
        self._gate.stilled.notify()
