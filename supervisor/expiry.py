"""Erasing the addresses that were made for one request, soon after their last use."""

from collections.abc import Callable
from contextlib import suppress

import attrs
import trio

from tarry.actors.host_mode.gate import Gate
from tarry.actors.reader import Reader
from tarry.actors.signals import Signals
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.writes import agent_of
from tarry.store import family
from tarry.supervisor.eraser import Eraser

IDLE_SECONDS = 3_600.0
# The erasures of one look share their pass over the store's file, so the looks are far apart.
_APART_SECONDS = 900.0
_PAUSE_SECONDS = 0.01


@attrs.frozen(kw_only=True)
class Expiry:
    """Has the short-lived addresses erased in batches. While there are none, it only waits."""

    _eraser: Eraser
    _reader: Reader
    _gate: Gate
    _signals: Signals
    _now: Callable[[], float]

    async def run(self) -> None:
        await self._signals.watch(family.SHORT_LIVED_SIGNAL, self._erase_until_none_is_left)

    async def _erase_until_none_is_left(self) -> None:
        while await self._reader.read(family.has_short_lived):
            await self._gate.wait_open()
            cutoff = self._now() - IDLE_SECONDS
            after: str | None = ""
            while after is not None and self._gate.is_open:
                expired, after = await self._reader.read(family.next_short_lived, after, cutoff)
                async with trio.open_nursery() as nursery:  # A page's erasures share one commit.
                    for each in expired:
                        nursery.start_soon(self._begin, each, cutoff)
                await trio.sleep(_PAUSE_SECONDS)
            # The look comes before the sleep, or a host that restarts often would never look.
            await trio.sleep(_APART_SECONDS)

    async def _begin(self, expired: family.Family, cutoff: float) -> None:
        with suppress(StoreUnavailableError):  # The next look finds the address again.
            await self._eraser.begin(expired, {agent_of(expired.addresses[0]): cutoff})
