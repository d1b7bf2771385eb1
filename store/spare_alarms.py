"""The alarms that do not fit their address's row, and wait in the table `alarms`.

Every commit for an address reads and writes its row, so the row holds only a few alarms. In place
of the rest it has two *stand-ins*: one is due when the first of those with a waiting cause is, and
one when the first with a landed cause is. So the questions of `alarms.py` get the same answers from
the row as they would from all the alarms. Whoever changes an alarm first brings it into the row.
"""

import hashlib
from collections.abc import Sequence
from enum import IntEnum

from tarry.messages.codec import from_json, to_json
from tarry.messages.writes import AT_ONCE, URGENT
from tarry.store.alarms import Alarm, Alarms
from tarry.store.database import Database

MOST_IN_ROW = 16
_ALWAYS_IN_ROW = (AT_ONCE.group, URGENT.group)
# No wake group begins with a space. The first stand-in is there whenever the table has any alarm.
_WAITING, _LANDED = " waiting", " landed"
_NEVER = 1e18
_TABLE = "alarms (address, digest, state, due, set_at, body)"
_FIRST_DUE = "(SELECT min(due) FROM alarms WHERE address = ? AND state = ?)"
_SUMMARY = f"SELECT {_FIRST_DUE}, {_FIRST_DUE}, (SELECT max(set_at) FROM alarms WHERE address = ?)"


class _State(IntEnum):
    """The values of `alarms.state`. For an alarm that only rests, `due` is when its rest ends."""

    RESTING = 0
    WAITING = 1
    LANDED = 2


def bring(db: Database, address: str, alarms: Alarms, group: str) -> None:
    """Have the group's alarm in the row, if it has one."""
    if _WAITING in alarms and group not in alarms and group not in _ALWAYS_IN_ROW:
        _bring_where(db, address, alarms, "digest = ?", (_digest(address, group),))


def bring_future(db: Database, address: str, alarms: Alarms, now: float) -> None:
    """Bring the alarms that were set before the clock was put back."""
    if _WAITING in alarms and alarms[_WAITING].set_at > now:
        _bring_where(db, address, alarms, "set_at > ?", (now,))


def bring_for_reading(db: Database, address: str, alarms: Alarms, now: float) -> None:
    """Bring the alarms that `read_causes` changes: those that have landed or finished resting."""
    if _WAITING in alarms:
        _bring_where(db, address, alarms, "state = ?", (int(_State.LANDED),))
        _bring_where(db, address, alarms, "state = ? AND due <= ?", (int(_State.RESTING), now))


def put_away(db: Database, address: str, alarms: Alarms) -> None:
    """If the row has too many alarms, move them to the table."""
    if len(alarms) <= MOST_IN_ROW:
        return
    rows = []
    for group in alarms.keys() - {*_ALWAYS_IN_ROW, _WAITING, _LANDED}:
        alarm = alarms.pop(group)
        state, due = _State.LANDED if alarm.landed else _State.WAITING, alarm.due
        if not (alarm.landed or alarm.waiting):
            state, due = _State.RESTING, alarm.rest_until
        body = to_json({group: alarm}).decode()
        rows.append((address, _digest(address, group), int(state), due, alarm.set_at, body))
    db.insert(_TABLE, sorted(rows))
    _set_stand_ins(db, address, alarms)


def _digest(address: str, group: str) -> str:
    """A group's name holds a channel's, and can be too long for an index."""
    return hashlib.sha256(f"{address}\n{group}".encode()).hexdigest()[:32]


def _bring_where(
    db: Database, address: str, alarms: Alarms, condition: str, parameters: Sequence[object]
) -> None:
    where, parameters = f"FROM alarms WHERE address = ? AND {condition}", (address, *parameters)
    if rows := db.query(f"SELECT body {where}", parameters):
        db.query(f"DELETE {where}", parameters)
        for (body,) in rows:
            alarms.update(from_json(body, Alarms))
        _set_stand_ins(db, address, alarms)


def _set_stand_ins(db: Database, address: str, alarms: Alarms) -> None:
    parameters = (address, int(_State.WAITING), address, int(_State.LANDED), address)
    [(waiting_due, landed_due, set_at)] = db.query(_SUMMARY, parameters)
    alarms.pop(_WAITING, None)
    alarms.pop(_LANDED, None)
    if set_at is not None:
        # Its rest never ends, so that it stays in the row even with no cause.
        alarms[_WAITING] = Alarm(
            due=waiting_due or 0.0,
            waiting=int(waiting_due is not None),
            rest_until=_NEVER,
            set_at=set_at,
        )
    if landed_due is not None:
        alarms[_LANDED] = Alarm(due=landed_due, landed=1, set_at=set_at)
