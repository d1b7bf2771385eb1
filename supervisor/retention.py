"""`keep_days`: erasing the addresses that have been idle for too long."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import attrs
import trio

from tarry.actors.host_mode.gate import Gate
from tarry.actors.reader import Reader
from tarry.messages.errors import StoreUnavailableError
from tarry.store import family
from tarry.store.database import Database
from tarry.store.spend import DAY_SECONDS
from tarry.supervisor.eraser import Eraser

_LOOKS_PER_PERIOD = 10
_MOST_SECONDS_APART = 3_600.0
_FIRST_LOOK_SECONDS = 600.0  # A clock that is wrong at the start has this long to be corrected.
_FASTEST_CLOCK = 1.1  # A date that has jumped ahead is caught up with at this pace.
_PAUSE_SECONDS = 0.01


def _expired_family(
    db: Database, address: str, cutoffs: Mapping[str, float]
) -> family.Family | None:
    found = family.family_of(db, address)
    return found if family.has_expired(db, found, cutoffs) else None


@attrs.frozen(kw_only=True)
class Retention:
    """Goes through the addresses now and then, a page at a time, and has expired ones erased."""

    _keep_days: Mapping[str, float]  # The key is the agent.
    _eraser: Eraser
    _reader: Reader
    _gate: Gate
    _now: Callable[[], float]

    async def run(self) -> None:
        shortest_seconds = min(self._keep_days.values()) * DAY_SECONDS
        apart_seconds = min(shortest_seconds / _LOOKS_PER_PERIOD, _MOST_SECONDS_APART)
        date, dated_at = self._now(), trio.current_time()
        await trio.sleep(min(apart_seconds, _FIRST_LOOK_SECONDS))
        while True:
            await self._gate.wait_open()
            # Erasing cannot be undone, so the date is believed only as far as time has passed.
            latest = date + (trio.current_time() - dated_at) * _FASTEST_CLOCK
            date, dated_at = min(self._now(), latest), trio.current_time()
            cutoffs = {name: date - days * DAY_SECONDS for name, days in self._keep_days.items()}
            with suppress(StoreUnavailableError):
                await self._erase_expired(cutoffs)
            await trio.sleep(apart_seconds)

    async def _erase_expired(self, cutoffs: Mapping[str, float]) -> None:
        after: str | None = ""
        while after is not None:
            idle, after = await self._reader.read(family.next_idle, after, cutoffs)
            for address in idle:
                expired = await self._reader.read(_expired_family, address, cutoffs)
                if expired and self._gate.is_open:
                    await self._eraser.begin(expired, cutoffs)
            await trio.sleep(_PAUSE_SECONDS)
