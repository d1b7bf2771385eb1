"""What the console asks of a host, and how it asks one in its own process."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

import attrs

from tarry.messages.history import Entry
from tarry.messages.status import Event, HostMode, Status
from tarry.messages.work import Approval
from tarry.messages.writes import Receipt

if TYPE_CHECKING:
    from tarry.api.host import Host

T = TypeVar("T")

SENDER = "console"
TURN_EVENTS = ("turn:text", "turn:retry", "turn:reply")


class Source(ABC):
    """The host's commands that the console uses. Any call may raise `TarryError` or `OSError`."""

    @abstractmethod
    async def call(self, name: str, result: type[T], /, **parameters: Any) -> T:
        """Run a command, with its parameters under their Python names."""

    @abstractmethod
    def turn_events(self, address: str) -> AbstractAsyncContextManager[AsyncIterable[Event]]:
        """The events of one address's turns, for the length of a block."""

    async def status(self, most_addresses: int) -> Status:
        return await self.call("host.status", Status, addresses=most_addresses)

    async def history(self, address: str, after: int, limit: int) -> Sequence[Entry]:
        """The newest entries past `after`."""
        page = {"after": after, "limit": limit, "newest": True}
        return await self.call("agent.history", list[Entry], address=address, **page)

    async def approvals(self) -> Sequence[Approval]:
        return await self.call("approval.list", list[Approval])

    async def decide(self, id: str, decision: str) -> None:
        await self.call("approval.decide", Approval, id=id, decision=decision)

    async def send(self, address: str, text: str, id: str) -> None:
        message = {"text": text, "id": id, "sender": SENDER, "wake": True}
        await self.call("message.send", Receipt, address=address, **message)

    async def cancel(self, address: str) -> bool:
        return await self.call("agent.cancel", bool, address=address)

    async def quiesce(self, reason: str | None, timeout: float, abandon: bool) -> HostMode:
        drain = {"timeout_ms": timeout * 1000, "abandon": abandon}
        return await self.call("host.quiesce", HostMode, reason=reason, **drain)

    async def resume(self, force: bool) -> HostMode:
        return await self.call("host.resume", HostMode, force=force)


@attrs.frozen
class LocalSource(Source):
    """A host in the console's own process."""

    host: "Host"

    async def call(self, name: str, result: type[T], /, **parameters: Any) -> T:
        return cast(T, await self.host.command(name, **parameters))

    @asynccontextmanager
    async def turn_events(self, address: str) -> AsyncIterator[AsyncIterable[Event]]:
        with self.host.events(*TURN_EVENTS, address=address) as events:
            yield events
