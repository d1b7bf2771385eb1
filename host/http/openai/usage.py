"""Reading what turns have used. Turns end in groups, so their requests share one read."""

import attrs
import trio

from tarry.actors.reader import Reader
from tarry.messages.history import Usage
from tarry.store import requests

_WRITES_PER_READ = 100


@attrs.define
class _SharedRead:
    """One read, and the address and id of each write that it is for."""

    writes: list[tuple[str, str]] = attrs.Factory(list)
    found: list[Usage] = attrs.Factory(list)  # This stays empty if the read fails or is cancelled.
    ended: trio.Event = attrs.Factory(trio.Event)


class UsageReader:
    """Owns the read that has yet to start. The first caller runs it for all who have joined."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._next = _SharedRead()

    async def of_turn(self, address: str, write_id: str) -> Usage:
        if len(self._next.writes) == _WRITES_PER_READ:
            self._next = _SharedRead()
        shared, place = self._next, len(self._next.writes)
        shared.writes.append((address, write_id))
        if place == 0:
            await self._run(shared)
        else:
            await shared.ended.wait()
        if shared.found:
            return shared.found[place]
        return await self._reader.read(requests.usage_of_turn, address, write_id)

    async def _run(self, shared: _SharedRead) -> None:
        await trio.lowlevel.cancel_shielded_checkpoint()  # The others who are awake join now.
        if self._next is shared:
            self._next = _SharedRead()
        try:
            shared.found = await self._reader.read(
                lambda db: [requests.usage_of_turn(db, *write) for write in shared.writes]
            )
        finally:
            shared.ended.set()
