"""Finding and removing unrouted deliveries. Their webhook need not be in the config any more.

A delivery is *unrouted* if its filter or its address template failed. It is kept in the store,
and no agent sees it until an operator delivers it again.
"""

import attrs

from tarry.messages.deliveries import StoredRequest, Unrouted
from tarry.messages.errors import NotFoundError
from tarry.messages.writes import Receipt, Write
from tarry.plugin import Intake, Reader, Writer
from tarry.store import unrouted


def _missing(id: str) -> NotFoundError:
    return NotFoundError(
        f"There is no unrouted delivery {id!r}. It may have been delivered or discarded already."
    )


@attrs.frozen
class UnroutedDeliveries:
    """Reads and removes the unrouted deliveries of one webhook, or of all if `webhook` is None.

    Asking for a delivery that is gone raises `NotFoundError`.
    """

    _intake: Intake
    _writer: Writer
    _reader: Reader
    webhook: str | None = None

    async def listed(self) -> list[Unrouted]:
        """List the webhook deliveries that wait because a filter or an address failed."""
        return await self._reader.read(unrouted.listed, self.webhook)

    async def find(self, id: str) -> Unrouted:
        delivery = await self._reader.read(unrouted.find, id) if id.isprintable() else None
        if delivery is None or self.webhook not in (None, delivery.webhook):
            raise _missing(id)
        return delivery

    async def request_of(self, delivery: Unrouted) -> StoredRequest:
        request = await self._reader.read(unrouted.request_of, delivery.id)
        if request is None:
            raise _missing(delivery.id)
        return request

    async def release(self, delivery: Unrouted, write: Write | None = None) -> Receipt | None:
        """Remove the delivery, and accept its write in the same commit."""
        self._intake.check_open()
        result = await self._writer.commit_soon(unrouted.Release(delivery, write))
        if result == "missing":
            raise _missing(delivery.id)
        return result if isinstance(result, Receipt) else None

    async def discard(self, id: str) -> None:
        await self.release(await self.find(id))
