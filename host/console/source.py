"""What the console asks of a host, and how it asks one in its own process."""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Protocol

import attrs

from tarry.messages.history import Entry
from tarry.messages.status import Event, HostMode, Status
from tarry.messages.work import Approval

if TYPE_CHECKING:
    from tarry.api.host import Host

SENDER = "console"
TURN_EVENTS = ("turn:text", "turn:retry", "turn:reply")


class Source(Protocol):
    """Any call may raise `TarryError` or `OSError`."""

    async def status(self, most_addresses: int) -> Status: ...

    async def history(self, address: str, after: int, limit: int) -> Sequence[Entry]:
        """The newest entries past `after`."""

    def turn_events(self, address: str) -> AbstractAsyncContextManager[AsyncIterable[Event]]: ...

    async def approvals(self) -> Sequence[Approval]: ...

    async def decide(self, id: str, decision: str) -> None: ...

    async def send(self, address: str, text: str, id: str) -> None: ...

    async def cancel(self, address: str) -> bool: ...

    async def quiesce(self, reason: str | None, timeout: float, abandon: bool) -> HostMode: ...

    async def resume(self, force: bool) -> HostMode: ...


@attrs.frozen
class LocalSource:
    host: "Host"

    async def status(self, most_addresses: int) -> Status:
        return self.host.status(most_addresses)

    async def history(self, address: str, after: int, limit: int) -> Sequence[Entry]:
        return await self.host.history(address, after=after, limit=limit, newest=True)

    @asynccontextmanager
    async def turn_events(self, address: str) -> AsyncIterator[AsyncIterable[Event]]:
        with self.host.events(*TURN_EVENTS, address=address) as events:
            yield events

    async def approvals(self) -> Sequence[Approval]:
        return await self.host.features.approvals.pending()

    async def decide(self, id: str, decision: str) -> None:
        await self.host.features.approvals.decide(id, decision)

    async def send(self, address: str, text: str, id: str) -> None:
        await self.host.send(address, text, id=id, sender=SENDER, wake=True)

    async def cancel(self, address: str) -> bool:
        return await self.host.cancel(address)

    async def quiesce(self, reason: str | None, timeout: float, abandon: bool) -> HostMode:
        return await self.host.quiesce(reason, timeout, abandon)

    async def resume(self, force: bool) -> HostMode:
        return await self.host.resume(force)
