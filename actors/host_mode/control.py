"""The host's mode as everyone else has it: a view to read, and requests to the host-mode actor."""

from contextlib import AbstractContextManager

import attrs
import trio

from tarry.actors.host_mode.gate import Gate
from tarry.actors.host_mode.record import RecordKeeper
from tarry.actors.mailbox import Mailbox, ReplyTo
from tarry.actors.writer import DiskView
from tarry.messages.access import OWNER
from tarry.messages.errors import HostStoppedError
from tarry.messages.protocol.host_mode import HostModeMessage, Quiesce, Resume
from tarry.messages.status import HostMode, RunningJob


@attrs.frozen
class ModeControl:
    """Reads the mode, and asks for changes of it. It does not change the mode itself."""

    mailbox: Mailbox[HostModeMessage]
    _gate: Gate
    _disk: DiskView
    _keeper: RecordKeeper

    def current(self) -> HostMode:
        gate, disk, record = self._gate, self._disk, self._keeper.current
        running = gate.running
        drained = gate.quiesced and not running and not disk.may_be_landing
        would_lose_work = bool(gate.jobs) or disk.has_memory_only
        return HostMode(
            quiesced=gate.quiesced,
            drained=drained,
            active_turns=len(running),
            deferred_writes=disk.queued_writes,
            held_writes=disk.held_writes,
            safe_to_restart=drained and not would_lose_work and not self._keeper.in_doubt,
            reason=record.reason if gate.quiesced else None,
            since=record.since if gate.quiesced else None,
            unabandonable=tuple(turn.address for turn in running if turn.unabandonable),
            quiesced_by=record.by if gate.quiesced else None,
            jobs=tuple(gate.jobs),
        )

    @property
    def is_serving(self) -> bool:
        return self._gate.is_open

    def running(self, job: RunningJob, stop_asked: trio.Event) -> AbstractContextManager[None]:
        """For the length of the block, a quiesce names the job, and an abandon sets the event."""
        return self._gate.job(job, stop_asked)

    async def wait_serving(self) -> None:
        await self._gate.wait_open()

    async def quiesce(
        self, reason: str | None, timeout_seconds: float, abandon: bool, by: str = OWNER.name
    ) -> HostMode:
        reply_to: ReplyTo[HostMode] = ReplyTo()
        self.mailbox.send(Quiesce(reason, timeout_seconds, abandon, reply_to, by))
        return await reply_to.wait()

    async def resume(self, force: bool) -> HostMode:
        reply_to: ReplyTo[HostMode] = ReplyTo()
        self.mailbox.send(Resume(force, reply_to))
        return await reply_to.wait()

    def close(self) -> None:
        """Refuse the requests that the actor, which has stopped, will never read."""
        self.mailbox.close()
        for request in self.mailbox.take_waiting():
            request.reply_to.fail(HostStoppedError("The host has stopped."))
