"""`host.features` of a host in another process."""

from typing import Literal, cast

import attrs

from tarry.api.managing import Managing
from tarry.messages.work import Approval, Undelivered


@attrs.frozen
class RemoteApprovals:
    """`host.features.approvals`. The host records the token's name as the one who decided."""

    _host: Managing

    async def pending(self) -> list[Approval]:
        """The calls that wait for a decision, and then approved ones that have not started."""
        return cast(list[Approval], await self._host.command("approval.list"))

    async def all(self) -> list[Approval]:
        """As `pending`, and then the latest approvals that have been decided, newest first."""
        return cast(list[Approval], await self._host.command("approval.list", state="all"))

    async def get(self, id: str) -> Approval:
        """One approval, whatever its state."""
        return cast(Approval, await self._host.command("approval.get", id=id))

    async def decide(
        self, id: str, decision: Literal["approve", "deny"], reason: str | None = None
    ) -> Approval:
        """Repeating a decision is harmless, and raises `ConflictError` if another one stands."""
        decided = self._host.command("approval.decide", id=id, decision=decision, reason=reason)
        return cast(Approval, await decided)


@attrs.frozen
class RemoteOutbox:
    """`host.features.outbox`."""

    _host: Managing

    async def undelivered(self) -> list[Undelivered]:
        """Up to 1,000 replies that have not arrived, the failed ones first."""
        return cast(list[Undelivered], await self._host.command("reply.list"))

    async def resend(self, id: str | None = None) -> int:
        """Send a failed reply again under its old key, or all of them. Returns how many."""
        if id is None:
            return cast(int, await self._host.command("reply.resend_all"))
        return cast(int, await self._host.command("reply.resend", id=id))

    async def discard(self, id: str) -> None:
        """Give up on a reply, and let those behind it go. It stays in the history."""
        await self._host.command("reply.discard", id=id)


@attrs.frozen
class RemoteFeatures:
    """The features that have methods here. The others are reached by their commands."""

    approvals: RemoteApprovals
    outbox: RemoteOutbox
