"""This host among the others on a shared store: its lease, their signals, and takeovers.

There is nothing to elect or assign. Every host learns of all waiting work and asks for it, and
the store gives each turn to the first that asks.
"""

import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from tarry.actors.host_mode.gate import Gate
from tarry.actors.platform import Platform
from tarry.actors.runtime.retry import retrying
from tarry.actors.signals import Signals
from tarry.actors.writer import DiskView, Writer
from tarry.messages.errors import StoreUnavailableError
from tarry.store import erased
from tarry.store.database import Guard
from tarry.store.leases import Heartbeat, Leave
from tarry.store.queue import REPLY_SIGNAL

logger = logging.getLogger("tarry.cluster")

_HEARTBEAT_SECONDS = 1.0
_LEAST_GAP_SECONDS = 0.05  # Heartbeats are at least this far apart, however many signals come.


class Cluster:
    """Owns this host's lease, and its list of the other hosts."""

    def __init__(
        self,
        platform: Platform,
        gate: Gate,
        writer: Writer,
        disk: DiskView,
        signals: Signals,
        on_turn_ended: Callable[[str], None],
    ) -> None:
        self.hosts: list[dict[str, Any]] = []
        self._platform = platform
        self._gate = gate
        self._writer = writer
        self._disk = disk
        self._signals = signals
        self._on_turn_ended = on_turn_ended  # It is given the address of another host's turn.
        self._ended: set[str] = set()  # It was given these since the last heartbeat.
        self._may_be_erased = False  # Another host may have erased an address since then.

    async def run(self) -> None:
        guard = self._platform.backend.lease_guard(self._platform.run_id)
        if guard:
            guard.start()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(retrying(StoreUnavailableError, most_seconds=1), self._listen)
                await self._keep_lease(guard)
        finally:
            if guard:
                guard.stop()
            if self._gate.stopping and self._disk.store_available:
                with trio.move_on_after(1, shield=True), suppress(StoreUnavailableError):
                    await self._writer.commit_soon(Leave())

    async def _keep_lease(self, guard: Guard | None) -> None:
        gate = self._gate
        was_standing_by = False
        while True:
            work = self._signals.listen("work")
            standing_by = not gate.is_open and not gate.running
            about = {"name": socket.gethostname(), "pid": os.getpid(), "quiesced": gate.quiesced}
            ended, self._ended = self._ended, set()
            follows_erasure, self._may_be_erased = self._may_be_erased, False
            self.hosts = await self._writer.commit(Heartbeat(standing_by, about, follows_erasure))
            if guard:
                guard.note_heartbeat()
            if standing_by != was_standing_by:
                logger.info("This host %s turns", "hands over its" if standing_by else "takes")
                was_standing_by = standing_by
            for address, turn in gate.turns.items():
                queue = self._disk.queues.get(address)
                if not queue or not queue.in_turn or queue.elsewhere or queue.cancelled:
                    turn.cancel()  # If another host has it now, its last step is refused too.
            await trio.sleep(_LEAST_GAP_SECONDS)
            # Another host may end a write's turn before its sender here has got the receipt and
            # begun to wait. By now that sender waits.
            for address in ended:
                self._on_turn_ended(address)
            with trio.move_on_after(_HEARTBEAT_SECONDS):
                await (work.wait() if gate.is_open else gate.moved.wait())

    async def _listen(self) -> None:
        platform = self._platform
        job = platform.start_job(partial(platform.backend.listen, platform.run_id))
        listener = await job.wait_result()
        try:
            self._signals.notify(REPLY_SIGNAL)  # Turns may have ended while nobody listened.
            self._may_be_erased = True
            while True:
                await trio.lowlevel.wait_readable(listener.fileno())
                for signal in listener.receive():
                    name, _, address = signal.partition(" ")
                    self._may_be_erased |= name == erased.SIGNAL
                    if name == REPLY_SIGNAL:
                        self._ended.add(address)
                        self._on_turn_ended(address)
                    else:
                        self._signals.notify(signal)
        finally:
            listener.close()
