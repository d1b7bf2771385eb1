"""How long a stream's reader pauses between reads.

Waking for a token costs several times as much as handling it. So when many answers stream at once,
each reader lets tokens gather in its socket, and takes them in one read.
"""

import trio

_STREAMS_READ_AT_ONCE = 8  # With no more than these, no reader pauses.
_PAUSE_SECONDS_PER_STREAM = 0.003
_LONGEST_PAUSE_SECONDS = 0.25
# A quick answer neither pauses nor counts, and a pause is small beside the answer's time so far.
_QUICK_SECONDS = 0.1
_LONGEST_SHARE_OF_AGE = 0.5
# Pauses end on a tick, so that the process wakes once for many readers. No pause is shorter.
_TICK_SECONDS = 0.025
_PERIOD_SECONDS = 0.5  # A stream that has had no output for a whole period stops counting.


class Pacer:
    """Owns the count of the streams that have had output lately, on one trio loop."""

    def __init__(self) -> None:
        self._period = 0
        self._in_this_period: set[object] = set()
        self._in_last_period: set[object] = set()

    def note_output(self, stream: object, *, began: float, now: float) -> float:
        """Count a stream whose output began at `began`, and return the seconds it should pause."""
        if (age := now - began) < _QUICK_SECONDS:
            return 0.0
        if (period := int(now / _PERIOD_SECONDS)) != self._period:
            self._in_last_period = self._in_this_period if period == self._period + 1 else set()
            self._period, self._in_this_period = period, set()
        self._in_this_period.add(stream)
        streams = max(len(self._in_this_period), len(self._in_last_period))
        if streams <= _STREAMS_READ_AT_ONCE:
            return 0.0
        wanted = streams * _PAUSE_SECONDS_PER_STREAM
        pause = min(wanted, _LONGEST_PAUSE_SECONDS, age * _LONGEST_SHARE_OF_AGE)
        return pause - (now + pause) % _TICK_SECONDS

    def forget(self, stream: object) -> None:
        self._in_this_period.discard(stream)
        self._in_last_period.discard(stream)


_pacer = trio.lowlevel.RunVar[Pacer | None]("pacer", None)


def current_pacer() -> Pacer:
    """All the models on a loop share a pacer, as they share its CPU."""
    if not (pacer := _pacer.get()):
        _pacer.set(pacer := Pacer())
    return pacer
