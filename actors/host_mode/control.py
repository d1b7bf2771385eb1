"""The host's mode as everyone else has it: a view to read, and requests to the host-mode actor."""

import attrs

from tarry.actors.host_mode.gate import Gate
from tarry.actors.host_mode.record import RecordKeeper
from tarry.actors.mailbox import Mailbox, ReplyTo
from tarry.actors.writer import DiskView
from tarry.messages.access import OWNER
from tarry.messages.errors import HostStoppedError
from tarry.messages.protocol.host_mode import HostModeMessage, Quiesce, Resume
from tarry.messages.status import HostMode


@attrs.frozen
class ModeControl:
    """Reads the mode, and asks for changes of it. It changes nothing itself."""

    mailbox: Mailbox[HostModeMessage]
    _gate: Gate
    _disk: DiskView
    _keeper: RecordKeeper

    def current(self) -> HostMode:
        gate, disk, record = self._gate, self._disk, self._keeper.current
        running = gate.running
        drained = gate.quiesced and not running and not disk.may_be_landing
        return HostMode(
            quiesced=gate.quiesced,
            drained=drained,
            active_turns=len(running),
            deferred_writes=disk.queued_writes,
            held_writes=disk.held_writes,
            safe_to_restart=drained and not disk.has_memory_only and not self._keeper.in_doubt,
            reason=record.reason if gate.quiesced else None,
            since=record.since if gate.quiesced else None,
            unabandonable=tuple(turn.address for turn in running if turn.unabandonable),
            quiesced_by=record.by if gate.quiesced else None,
        )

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
