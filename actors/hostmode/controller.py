"""The host-mode controller: quiesce, the drain, abandon and resume.

Changes of mode happen one at a time, in the actor's loop. The waits that follow them run side
by side, so a resume can end a quiesce that is still waiting.
"""

import logging
from collections.abc import Callable, Mapping
from typing import assert_never

import attrs
import trio

from tarry.actors.events import Events
from tarry.actors.hostmode.canceller import Canceller
from tarry.actors.hostmode.gate import Gate
from tarry.actors.hostmode.record import RecordKeeper
from tarry.actors.hostmode.refusals import quiesce_blocked
from tarry.actors.journal.actor import Journal
from tarry.actors.platform import Platform
from tarry.actors.slot import Slot
from tarry.messages import limits
from tarry.messages.codec import iso_time
from tarry.messages.errors import (
    HostStoppedError,
    InvalidInputError,
    ResumeBlockedError,
    TarryError,
)
from tarry.messages.mode import HostMode, ModeRecord
from tarry.messages.text import clean

logger = logging.getLogger("tarry.mode")

ABANDON_SECONDS = 10.0
LANDING_SECONDS = 2.0  # How long a resume waits to see the queues land.


def _flag(request: object, field: "attrs.Attribute[bool]", value: object) -> None:
    if not isinstance(value, bool):
        raise InvalidInputError(f"{field.name} must be true or false, not {value!r}")


@attrs.frozen
class Quiesce:
    reason: str | None
    timeout_seconds: float
    abandon: bool = attrs.field(validator=_flag)
    reply_to: Slot[HostMode]

    def __attrs_post_init__(self) -> None:
        reason, seconds = self.reason or "", self.timeout_seconds
        if not isinstance(reason, str) or len(reason) > limits.REASON_CHARS:
            raise InvalidInputError(
                f"reason must be text of up to {limits.REASON_CHARS} characters"
            )
        if type(seconds) not in (int, float) or not 0 <= seconds <= limits.QUIESCE_SECONDS:
            raise InvalidInputError(f"the timeout must be from 0 to {limits.QUIESCE_SECONDS} s")


@attrs.frozen
class Resume:
    force: bool = attrs.field(validator=_flag)
    reply_to: Slot[HostMode]


class Controller:
    def __init__(
        self,
        platform: Platform,
        record: ModeRecord,
        gate: Gate,
        journal: Journal,
        events: Events,
        canceller: Canceller,
        verdicts: Callable[[], Mapping[str, str]],
    ) -> None:
        self._now = platform.now
        self._keeper = RecordKeeper(platform, record)
        self._gate = gate
        self._journal = journal
        self._events = events
        self._canceller = canceller
        self._verdicts = verdicts  # Why each agent that cannot run cannot.
        self._mailbox, self.inbox = trio.open_memory_channel[Quiesce | Resume](64)
        self._unanswered: set[Slot[HostMode]] = set()
        self._resumes = 0

    def mode(self) -> HostMode:
        gate, journal = self._gate, self._journal
        running = gate.running
        drained = gate.quiesced and not running and not journal.link.may_be_landing
        record = self._keeper.current
        return HostMode(
            quiesced=gate.quiesced,
            drained=drained,
            active_turns=len(running),
            deferred_writes=journal.deferred,
            held_writes=len(journal.held),
            safe_to_restart=drained and not journal.has_memory_only and not self._keeper.in_doubt,
            reason=record.reason if gate.quiesced else None,
            since=record.since if gate.quiesced else None,
            unabandonable=tuple(turn.address for turn in running if turn.unabandonable),
        )

    async def ask(self, request: Quiesce | Resume) -> HostMode:
        try:
            await self._mailbox.send(request)
        except trio.ClosedResourceError:
            raise HostStoppedError("The host has stopped.") from None
        return await request.reply_to.wait()

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keeper.run)
                async for request in self.inbox:
                    self._unanswered = {s for s in self._unanswered if not s.answered}
                    self._unanswered.add(request.reply_to)
                    try:
                        await self._change_mode(request, nursery)
                    except (TarryError, OSError) as error:
                        request.reply_to.fail(error)
        finally:
            for slot in self._unanswered:
                slot.fail(TarryError("The call was interrupted. Check the mode and call again."))

    def close(self) -> None:
        self._mailbox.close()
        while self.inbox.statistics().current_buffer_used:
            self.inbox.receive_nowait().reply_to.fail(HostStoppedError("The host has stopped."))

    async def _change_mode(self, request: Quiesce | Resume, nursery: trio.Nursery) -> None:
        match request:
            case Quiesce():
                first = not self._gate.quiesced
                await self._close_gate(request)
                nursery.start_soon(self._drain, request, first, self._resumes)
            case Resume() if self._gate.quiesced:
                await self._open_gate(request)
                nursery.start_soon(self._see_queues_land, request)
            case Resume():
                request.reply_to.answer(self.mode())
            case _:
                assert_never(request)

    async def _close_gate(self, request: Quiesce) -> None:
        self._gate.abandoning = request.abandon
        try:
            if shortfall := await self._journal.secure():
                if not request.abandon:
                    raise quiesce_blocked(shortfall, self.mode())
                self._journal.runs.abandoned()
            if self._gate.quiesced:
                await self._keeper.restore()
            else:
                reason = clean(request.reason) if request.reason else None
                await self._keeper.change(ModeRecord(True, reason, iso_time(self._now())))
                self._move_gate(quiesced=True)
                logger.info("Quiesced: %s", reason or "no reason given")
        finally:
            self._gate.abandoning = False

    async def _open_gate(self, request: Resume) -> None:
        if not request.force and (verdicts := self._verdicts()):
            raise ResumeBlockedError(self.mode(), verdicts)
        await self._keeper.change(ModeRecord(False))
        self._resumes += 1
        self._move_gate(quiesced=False)
        logger.info("Resumed")

    def _move_gate(self, *, quiesced: bool) -> None:
        self._gate.quiesced = quiesced
        self._gate.moved.ring()
        self._gate.stilled.ring()
        self._events.publish("host:mode", self.mode())

    async def _drain(self, request: Quiesce, first: bool, resumes: int) -> None:
        gate = self._gate

        async def wait_for_turns(seconds: float) -> None:
            with trio.move_on_after(seconds):
                while self._resumes == resumes and (
                    gate.running or self._journal.link.may_be_landing
                ):
                    await gate.stilled.wait()

        if first or not request.abandon:
            await wait_for_turns(request.timeout_seconds)
        if request.abandon and self._resumes == resumes:
            abandoned = gate.running
            deadline = trio.current_time() + ABANDON_SECONDS
            await self._canceller.abandon(abandoned)
            await wait_for_turns(max(0.0, deadline - trio.current_time()))
            for turn in abandoned:
                turn.unabandonable |= self._resumes == resumes
        request.reply_to.answer(self.mode())

    async def _see_queues_land(self, request: Resume) -> None:
        """Answer once the queues have landed, so that the answer shows what is still held."""
        journal = self._journal

        def is_landing(address: str) -> bool:
            backlog = journal.backlog.get(address)
            return bool(backlog and backlog.queued and not (backlog.in_turn or backlog.blocked))

        await journal.secure()
        with trio.move_on_after(LANDING_SECONDS):
            for address in list(journal.backlog):
                while is_landing(address) and journal.store_available and self._gate.is_open:
                    await journal.backlogs.changed.wait()
            while journal.held and journal.store_available and self._gate.is_open:
                await journal.backlogs.changed.wait()
        request.reply_to.answer(self.mode())
