"""The host-mode actor: quiesce, the drain, abandon and resume.

Changes of mode happen one at a time, in the actor's loop. The waits that follow them run side
by side, so a resume can end a quiesce that is still waiting.
"""

import logging
from collections.abc import Callable, Mapping
from typing import assert_never

import trio

from tarry.actors.events import Events
from tarry.actors.host_mode.canceller import Canceller
from tarry.actors.host_mode.gate import Gate
from tarry.actors.host_mode.record import RecordKeeper
from tarry.actors.host_mode.refusals import quiesce_blocked
from tarry.actors.mailbox import Mailbox
from tarry.actors.writer import DiskView, Writer
from tarry.messages.codec import iso_time
from tarry.messages.errors import (
    ResumeBlockedError,
    TarryError,
)
from tarry.messages.protocol.host_mode import HostModeMessage, Quiesce, Resume
from tarry.messages.status import HostMode, ModeRecord
from tarry.messages.text import clean

logger = logging.getLogger("tarry.mode")

ABANDON_SECONDS = 10.0
LANDING_SECONDS = 2.0  # A resume waits this long to see the queues land.


class HostModeActor:
    """Owns the mode: it alone writes the mode's record, and sets whether the gate is quiesced."""

    def __init__(
        self,
        *,
        gate: Gate,
        keeper: RecordKeeper,
        mode: Callable[[], HostMode],
        writer: Writer,
        disk: DiskView,
        canceller: Canceller,
        events: Events,
        verdicts: Callable[[], Mapping[str, str]],
        now: Callable[[], float],
    ) -> None:
        self._gate = gate
        self._keeper = keeper
        self._mode = mode
        self._writer = writer
        self._disk = disk
        self._canceller = canceller
        self._events = events
        self._verdicts = verdicts  # It maps each agent that cannot run to the reason.
        self._now = now
        self._resumes = 0  # A drain that sees this change knows that it is no longer wanted.

    async def run(self, inbox: Mailbox[HostModeMessage]) -> None:
        unanswered: list[HostModeMessage] = []
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keeper.run)
                while True:
                    request = await inbox.receive()
                    unanswered = [*[r for r in unanswered if not r.reply_to.answered], request]
                    try:
                        await self._change_mode(request, nursery)
                    except (TarryError, OSError) as error:
                        request.reply_to.fail(error)
        finally:
            interrupted = TarryError("The call was interrupted. Check the mode and call again.")
            for request in unanswered:
                request.reply_to.fail(interrupted)

    async def _change_mode(self, request: HostModeMessage, nursery: trio.Nursery) -> None:
        match request:
            case Quiesce():
                first = not self._gate.quiesced
                await self._close_gate(request)
                nursery.start_soon(self._drain, request, first, self._resumes)
            case Resume() if self._gate.quiesced:
                await self._open_gate(request)
                nursery.start_soon(self._see_queues_land, request)
            case Resume():
                request.reply_to.answer(self._mode())
            case _:
                assert_never(request)

    async def _close_gate(self, request: Quiesce) -> None:
        self._gate.abandoning = request.abandon
        try:
            held = await self._writer.persist_held(abandoning=request.abandon)
            if held and not request.abandon:
                raise quiesce_blocked(held, self._mode())
            if self._gate.quiesced:
                await self._keeper.restore()
            else:
                reason = clean(request.reason) if request.reason else None
                record = ModeRecord(
                    quiesced=True, reason=reason, since=iso_time(self._now()), by=request.by
                )
                await self._keeper.change(record)
                self._move_gate(quiesced=True)
                logger.info("Quiesced: %s", reason or "no reason given")
        finally:
            self._gate.abandoning = False

    async def _open_gate(self, request: Resume) -> None:
        if not request.force and (verdicts := self._verdicts()):
            raise ResumeBlockedError(self._mode(), verdicts)
        await self._keeper.change(ModeRecord(quiesced=False))
        self._resumes += 1
        self._move_gate(quiesced=False)
        logger.info("Resumed")

    def _move_gate(self, *, quiesced: bool) -> None:
        self._gate.quiesced = quiesced
        self._gate.moved.notify()
        self._gate.stilled.notify()
        self._events.publish("host:mode", self._mode())

    async def _drain(self, request: Quiesce, first: bool, resumes: int) -> None:
        gate = self._gate

        async def wait_for_work(seconds: float) -> None:
            with trio.move_on_after(seconds):
                while self._resumes == resumes and (
                    gate.running or gate.jobs or self._disk.may_be_landing
                ):
                    await gate.stilled.wait()

        if first or not request.abandon:
            await wait_for_work(request.timeout_seconds)
        if request.abandon and self._resumes == resumes:
            abandoned = gate.running
            deadline = trio.current_time() + ABANDON_SECONDS
            for stop_asked in gate.jobs.values():
                stop_asked.set()
            await self._canceller.abandon(abandoned)
            await wait_for_work(max(0.0, deadline - trio.current_time()))
            for turn in abandoned:
                turn.unabandonable |= self._resumes == resumes
        request.reply_to.answer(self._mode())

    async def _see_queues_land(self, request: Resume) -> None:
        """Answer once the queues have landed, so that the answer shows what is still held."""
        disk = self._disk

        def is_landing(address: str) -> bool:
            queue = disk.queues.get(address)
            return bool(queue and queue.queued and not (queue.in_turn or queue.blocked))

        await self._writer.persist_held()
        with trio.move_on_after(LANDING_SECONDS):
            for address in list(disk.queues):
                while is_landing(address) and disk.store_available and self._gate.is_open:
                    await disk.committed.wait()
            while disk.held_writes and disk.store_available and self._gate.is_open:
                await disk.committed.wait()
        request.reply_to.answer(self._mode())
