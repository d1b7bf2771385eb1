"""When an address is owed a turn. This module does no I/O, and time comes in as an argument.

Each wake group has one alarm, which counts its *causes*: the unread writes that asked for a turn.
An alarm with no cause left is never due, so a retracted or already read write starts no turn.
"""

import attrs

from tarry.messages.writes import URGENT, WakeTiming


@attrs.define
class Alarm:
    """When one wake group of an address is due a turn, and how many unread writes want it."""

    due: float = 0.0
    latest: float = 0.0  # Further writes cannot put `due` off beyond this date.
    waiting: int = 0  # How many causes are queued or not yet rendered.
    landed: int = 0  # How many causes are in the history, past the read mark.
    interval: float = 0.0  # A rate limit keeps two wakes this many seconds apart.
    rest_until: float = 0.0  # The rate limit's current pause ends at this date.
    set_at: float = 0.0  # What the clock said when these dates were worked out.


Alarms = dict[str, Alarm]  # The key is the wake group. The group "" is due at once.


def add_cause(alarms: Alarms, wake: WakeTiming, now: float) -> None:
    alarm = alarms.get(wake.group) or alarms.setdefault(wake.group, Alarm())
    if wake.group:
        if not (alarm.waiting or alarm.landed):
            alarm.latest = now + wake.longest_seconds
        alarm.due = max(min(now + wake.quiet_seconds, alarm.latest), alarm.rest_until)
        alarm.interval, alarm.set_at = wake.interval_seconds, now
    alarm.waiting += 1


def follow_clock(alarms: Alarms, now: float) -> None:
    """If the clock has been put back, move the dates back too, so that no wait grows longer."""
    for alarm in alarms.values():
        if (jump := alarm.set_at - now) > 0:
            alarm.set_at = now
            alarm.due -= jump
            alarm.latest -= jump
            alarm.rest_until = max(0.0, alarm.rest_until - jump)


def has_landed_cause(alarms: Alarms) -> bool:
    return any(alarm.landed for alarm in alarms.values())


def has_urgent_cause(alarms: Alarms) -> bool:
    return URGENT.group in alarms  # That alarm has no pause, so it goes with its last cause.


def land_cause(alarms: Alarms, group: str) -> None:
    alarms[group].waiting -= 1
    alarms[group].landed += 1


def drop_cause(alarms: Alarms, group: str, *, landed: bool) -> None:
    alarm = alarms[group]
    alarm.landed -= landed
    alarm.waiting -= not landed
    if not (alarm.waiting or alarm.landed or alarm.rest_until):
        del alarms[group]


def read_causes(alarms: Alarms, now: float, *, blocked: bool = False) -> None:
    """Clear the causes that have landed, since a model is about to read them.

    That starts a rate limit's pause, unless some of the alarm's causes are `blocked` behind a write
    of another channel. A pause for each of them would let the queue fall further and further
    behind.
    """
    for group, alarm in list(alarms.items()):
        if alarm.landed and alarm.interval and alarm.due <= now and not (blocked and alarm.waiting):
            alarm.due = alarm.rest_until = now + alarm.interval
            alarm.set_at = now
        alarm.landed = 0
        if not alarm.waiting and alarm.rest_until <= now:
            del alarms[group]


def next_due(alarms: Alarms) -> float | None:
    return min([a.due for a in alarms.values() if a.waiting or a.landed], default=None)


def is_due(alarms: Alarms, now: float) -> bool:
    due = next_due(alarms)
    return due is not None and due <= now


def owes_turn(alarms: Alarms, now: float) -> bool:
    """Whether an alarm is due, and one of its causes has landed for the turn to read."""
    return any(alarm.landed and alarm.due <= now for alarm in alarms.values())
