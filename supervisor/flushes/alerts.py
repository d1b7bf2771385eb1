"""What operators are told while writes cannot reach disk.

A *run* starts when a write cannot reach disk, and ends when one has and none is held. It raises
one alert, however many writes fail in it.
"""

import logging
from collections.abc import Callable

import attrs
import trio

from tarry.actors.alerts import Alerts
from tarry.actors.host_mode.gate import Gate
from tarry.store.disk import error_code
from tarry.store.store import OutageError

logger = logging.getLogger("tarry.flushes")

ADVICE = "Resume before any restart"
_LINES_A_SECOND = 20


def code_of(error: Exception) -> str:
    if isinstance(error, OutageError):
        return error.cause_code
    return error_code(error) if isinstance(error, OSError) else type(error).__name__


@attrs.define
class _Run:
    """What has been said so far in one run."""

    agent: str
    data: dict[str, object]
    advised: bool
    cap_logged: bool = False


class DurabilityAlerts:
    """Owns the present run of failed writes, and decides what is logged and alerted in it."""

    def __init__(
        self, alerts: Alerts, gate: Gate, record: str, counts: Callable[[], tuple[int, int]]
    ) -> None:
        self._alerts = alerts
        self._gate = gate
        self._record = record
        self._counts = counts  # It counts the queued writes, and the held ones among them.
        self._run: _Run | None = None
        self._second = 0
        self._lines = 0

    @property
    def active(self) -> bool:
        return self._run is not None

    def failed(self, address: str, write_id: str, error: Exception) -> None:
        second = int(trio.current_time())
        if second != self._second:
            self._summarize()
            self._second = second
        self._lines += 1
        if self._lines <= _LINES_A_SECOND:
            logger.warning("Write %s for %s did not reach disk: %s", write_id, address, error)
        if not self._run:
            reason = f"Writes cannot reach {self._record}: {error}."
            self._start(address, reason, {"code": code_of(error)})

    def capped(self, address: str, cap_bytes: int) -> None:
        reason = f"The queue of {address} is at its cap of {cap_bytes} bytes."
        run = self._run or self._start(address, reason, {"capBytes": cap_bytes})
        if not run.cap_logged:
            run.cap_logged = True
            logger.warning("%s", self._advise(f"{reason} Further writes are in memory only."))

    def succeeded(self) -> None:
        """A write has reached disk."""
        if self._run and not (counts := self._counts())[1]:
            self._run = None
            self._summarize()
            logger.info("The record has caught up, and holds %d deferred writes.", counts[0])

    def abandoned(self) -> None:
        queued, held = self._counts()
        reason = f"Quiescing with {held} writes in memory only. {ADVICE}."
        logger.warning("%s", reason)
        if (run := self._run) and not run.advised:
            run.advised = True
            data = run.data | {"queued": queued}
            self._alerts.alert("deferred-writes", reason, agent=run.agent, data=data, urgent=True)

    def _start(self, address: str, reason: str, cause: dict[str, object]) -> _Run:
        data = {"record": self._record, "queued": self._counts()[0], **cause}
        reason = self._advise(f"{reason} Their senders are told that they are not on disk.")
        self._run = _Run(address, data, advised=self._needs_advice)
        self._alerts.alert("deferred-writes", reason, agent=address, data=data)
        return self._run

    @property
    def _needs_advice(self) -> bool:
        return self._gate.quiesced or self._gate.abandoning

    def _advise(self, text: str) -> str:
        return f"{text} {ADVICE}." if self._needs_advice else text

    def _summarize(self) -> None:
        if self._lines > _LINES_A_SECOND:
            logger.warning("%d more writes did not reach disk", self._lines - _LINES_A_SECOND)
        self._lines = 0
