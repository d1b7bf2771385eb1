"""What comes of managing a conversation."""

import attrs

from tarry.messages.errors import ConflictError
from tarry.messages.history import Entry


class NothingToChangeError(ConflictError):
    """There is no turn to undo or to redo."""


@attrs.frozen
class ViewChange:
    """What an undo, a redo or a hide has done."""

    count: int  # It has taken or put back so many turns, or so many entries if it was given those.
    first: int  # The change is to the entries from this seq, through the next.
    through: int
    last_visible: Entry | None  # The model's context now ends with this entry.


@attrs.frozen
class Fork:
    """An address that has been started from another's history."""

    address: str
    parent: str
    at: int  # It shares the entries up to this seq.


@attrs.frozen
class Turns:
    """Whether an address may take turns, and whether it is in one."""

    paused: bool
    in_turn: bool
