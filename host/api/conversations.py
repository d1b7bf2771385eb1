"""Managing the conversation at one address."""

import attrs

from tarry.actors.intake import Intake
from tarry.actors.reader import Reader
from tarry.actors.writer import Writer
from tarry.messages.errors import ConflictError
from tarry.store.address import find_address
from tarry.store.reset import Reset


@attrs.frozen
class Conversations:
    """Each method is one commit, so one that raises has changed nothing."""

    _intake: Intake
    _writer: Writer
    _reader: Reader

    async def reset(self, address: str) -> int:
        self._intake.agent(address)
        if not await self._reader.read(find_address, address):
            return 0
        through = await self._writer.commit_soon(Reset(address))
        if through is None:
            raise ConflictError(f"{address} is in a turn. Wait for its end, or cancel it.")
        return through
