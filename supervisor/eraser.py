"""The service that carries erasures out. `store/erasure.py` describes their steps.

All that is owed is in the store, so an erasure that a crash cuts short goes on at the next start.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import attrs
import trio

from tarry.actors.agent.breaker import Breaker
from tarry.actors.alerts import Alerts
from tarry.actors.mailbox import Signal
from tarry.actors.platform import Platform
from tarry.actors.reader import Reader
from tarry.actors.signals import CollectedSignals, Signals
from tarry.actors.writer import Writer
from tarry.messages.errors import StoreUnavailableError
from tarry.store import erased, erased_files, erasure
from tarry.store.cancel import CancelFile
from tarry.store.erasure import BeginErasure, DeleteSome, EndErasure, NoteSwept
from tarry.store.family import Family
from tarry.store.store import SweepSome
from tarry.store.sweep import Sweep
from tarry.supervisor.addresses import AddressSupervisor
from tarry.supervisor.flushes.state import FlushState

T = TypeVar("T")
logger = logging.getLogger("tarry.erasures")

_EMPTIED = "emptied"  # This host has deleted an address's last row.
_CLEANED_AT_ONCE = 1_000
_ENDED_AT_ONCE = 25
_PAUSE_SECONDS = 0.001  # Between two commits of an erasure, other senders have the store alone.
_RETRY_SECONDS = 1.0
_LOOK_BACK_SECONDS = 3_600.0  # The clocks of hosts that share a store differ by less than this.


@attrs.define(kw_only=True, eq=False)
class Eraser:
    """Owns what this host has yet to do for erased addresses, in its memory and in its folder."""

    _platform: Platform
    _writer: Writer
    _reader: Reader
    _disk: FlushState
    _signals: Signals
    _alerts: Alerts
    _addresses: AddressSupervisor
    _breakers: Sequence[Breaker]
    _new_id: Callable[[], str]
    # The folder may still name these addresses, though another host may have ended their erasure.
    _uncleaned: dict[str, float] = attrs.field(factory=dict, init=False)
    _seen: dict[int, float] = attrs.field(factory=dict, init=False)
    _obstacle: str | None = attrs.field(default=None, init=False)  # A file cannot be cleaned.
    _progress: Signal = attrs.field(factory=Signal, init=False)

    async def begin(self, family: Family, cutoffs: Mapping[str, float] | None = None) -> bool:
        """Make an erasure certain. False means that the family has changed, or has not expired."""
        held = self._disk.held
        writes = [it for name in family.addresses for it in held.first(name, held.count(name))]
        if writes and cutoffs is not None:
            return False
        ids = [(write.address, write.id) for write in writes]
        return await self._writer.commit_soon(BeginErasure(family, ids, cutoffs))

    async def wait_finished(self, addresses: Sequence[str]) -> None:
        """Wait until the text is gone. Raises `StoreUnavailableError` if that is held up."""
        while True:
            progress = self._progress.listen()
            if obstacle := self._disk.outage or self._obstacle:
                raise StoreUnavailableError(
                    f"The erasure has begun and will finish by itself, but {obstacle.rstrip('.')}."
                )
            is_finished = await self._reader.read(erasure.is_finished, addresses)
            if is_finished and self._uncleaned.keys().isdisjoint(addresses):
                return
            with trio.move_on_after(_RETRY_SECONDS):
                await progress.wait()

    async def run(self) -> None:
        with self._signals.collect(erased.SIGNAL) as signalled:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._signals.watch, erased.SIGNAL, self._delete_rows)
                nursery.start_soon(self._signals.watch, _EMPTIED, self._clean_files)
                await self._follow(signalled)

    async def _follow(self, signalled: CollectedSignals) -> None:
        """Stop each address at once, on whichever host its erasure has begun."""
        while True:
            await signalled.wait()
            addresses = signalled.take()
            self._uncleaned |= dict.fromkeys(addresses, self._platform.now())
            await self._forget(addresses)
            self._signals.notify(_EMPTIED)

    async def _forget(self, addresses: Sequence[str]) -> None:
        self._disk.watchlist.forget(addresses)
        await self._addresses.evict(addresses)
        for breaker in self._breakers:
            if state := breaker.state:
                state.addresses = [each for each in state.addresses if each not in addresses]

    async def _evict_missed(self) -> None:
        """A signal from another host can be lost, and no cached context may outlive its history."""
        since = self._platform.now() - _LOOK_BACK_SECONDS
        seen, self._seen = self._seen, await self._reader.read(erased.erased_since, since)
        if new := {each for each, at in self._seen.items() if seen.get(each) != at}:
            await self._forget([it for it in self._addresses.awake if erased.hash_of(it) in new])

    async def _delete_rows(self) -> None:
        if self._platform.backend.shared:
            await self._evict_missed()
        while addresses := await self._reader.read(erasure.unemptied):
            await self._forget(addresses)
            if await self._writer.commit(DeleteSome(addresses)):
                self._signals.notify(_EMPTIED)
            await trio.sleep(_PAUSE_SECONDS)

    async def _clean_files(self) -> float | None:
        """Gives the date at which to try again, if a file is in the way."""
        try:
            while await self._clean_some():
                pass
            if sweeps := await self._reader.read(erasure.owed_sweeps):
                await self._sweep()
                for sweep in sweeps:
                    await self._writer.commit(NoteSwept(sweep))
        except OSError as error:
            if self._obstacle != str(error):
                logger.warning("An erasure is held up, and will be tried again: %s", error)
            self._obstacle = str(error)
        else:
            self._obstacle = None
        self._progress.notify()
        return self._platform.now() + _RETRY_SECONDS if self._obstacle else None

    async def _clean_some(self) -> bool:
        """Clean the folder of the addresses whose rows are gone. False if there are none."""
        signalled = dict(self._uncleaned)
        dates = signalled | await self._reader.read(erasure.emptied, _CLEANED_AT_ONCE)
        if not dates:
            return False
        await self._clean_folder(dates)
        facts, listed = [breaker.fact_name for breaker in self._breakers], list(dates.items())
        for start in range(0, len(listed), _ENDED_AT_ONCE):
            some = dict(listed[start : start + _ENDED_AT_ONCE])
            await self._writer.commit(EndErasure(some, facts, self._new_id()))
        for address, at in signalled.items():
            if self._uncleaned.get(address) == at:
                del self._uncleaned[address]
        await trio.sleep(_PAUSE_SECONDS)
        return True

    async def _clean_folder(self, dates: Mapping[str, float]) -> None:
        disk, folder = self._disk, self._platform.folder
        if disk.held or disk.recovery_log.owes_tidying:
            await self._writer.persist_held()  # The store answers the erased ones as repeats.
        if disk.recovery_log.owes_tidying:
            raise OSError(f"{folder.recovery_file} cannot be deleted yet")
        cancels = CancelFile(folder)  # The canceller empties it once the store has its cancels.
        if any(cancel.address in dates for cancel in await self._on_thread(cancels.read)):
            raise OSError(f"{cancels.path} has yet to be written anew")
        async with disk.receipts.set_aside_lock:
            await self._on_thread(partial(erased_files.erase_set_aside, folder, dates))
        await self._alerts.erase(dates)
        is_live = not self._platform.backend.shared
        await self._on_thread(
            partial(erased_files.erase_from_copies, folder, dates, is_store_live=is_live)
        )

    async def _sweep(self) -> None:
        sweep, pause_seconds = Sweep(), _PAUSE_SECONDS
        while not sweep.is_done:
            await self._writer.commit(SweepSome(sweep))
            if sweep.failure:
                raise OSError(f"the store's unused bytes cannot be zeroed: {sweep.failure}")
            longer = min(2 * pause_seconds + 0.01, _RETRY_SECONDS)
            pause_seconds = longer if sweep.is_blocked else _PAUSE_SECONDS
            await trio.sleep(pause_seconds)

    def _on_thread(self, call: Callable[[], T]) -> Awaitable[T]:
        return self._platform.start_job(call).wait_result()
