"""The three commands for the host's mode. `allow_host_commands` gives a server these alone."""

from typing import Annotated

from tarry.actors.host_mode.control import ModeControl
from tarry.actors.runtime.nurseries import until
from tarry.commands.command import Caller, Command, documented
from tarry.messages import limits
from tarry.messages.errors import HostStoppedError
from tarry.messages.status import HostMode

DRAIN_MS = 120_000
_MOST_MS = limits.QUIESCE_SECONDS * 1000
DrainMs = Annotated[float, documented("How long to wait for turns.", minimum=0, maximum=_MOST_MS)]


def mode_commands(control: ModeControl) -> list[Command]:
    async def mode(caller: Caller) -> HostMode:
        """Say whether the host is quiesced, and whether it is safe to restart."""
        return control.current().seen_by(caller.grant)

    async def quiesce(
        caller: Caller,
        reason: str | None = None,
        timeout_ms: DrainMs = DRAIN_MS,
        abandon: bool = False,
    ) -> HostMode:
        """Stop turns from starting and writes from landing, while intake goes on.

        It waits up to `timeoutMs` for live turns. `abandon` cancels those that outlast the wait.
        """
        async with until(caller.closing):
            return await control.quiesce(reason, timeout_ms / 1000, abandon, caller.grant.name)
        raise HostStoppedError("The host is stopping. Check its mode when it is back.")

    async def resume(force: bool = False) -> HostMode:
        """Serve again. With `force`, do so even if an agent cannot run."""
        return await control.resume(force)

    return [
        Command("host.mode", mode, "read", "GET /hostmode", checks_addresses=True),
        Command("host.quiesce", quiesce, "operate", "POST /quiesce"),
        Command("host.resume", resume, "operate", "POST /resume"),
    ]
