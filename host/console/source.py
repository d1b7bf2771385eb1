"""What the console asks of a host, and how it asks one in its own process."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

import attrs

from tarry.messages.status import Event

if TYPE_CHECKING:
    from tarry.api.host import Host

T = TypeVar("T")

TURN_EVENTS = ("turn:text", "turn:retry", "turn:reply")


class Source(ABC):
    """A host, as the console reaches it. Any call may raise `TarryError` or `OSError`."""

    @abstractmethod
    async def call(self, name: str, result: type[T], /, **parameters: Any) -> T:
        """Run a command, with its parameters under their Python names."""

    @abstractmethod
    def turn_events(self, address: str) -> AbstractAsyncContextManager[AsyncIterable[Event]]:
        """The events of one address's turns, for the length of a block."""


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
