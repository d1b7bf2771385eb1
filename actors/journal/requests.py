"""The journal's messages."""

from typing import Any

import attrs

from tarry.actors.journal.shortfall import Shortfall
from tarry.actors.slot import Slot
from tarry.messages.writes import Receipt, Write
from tarry.store.operation import Operation


@attrs.frozen(eq=False)
class Offer:
    """Put a write on disk."""

    write: Write
    reply_to: Slot[Receipt] | None  # None if nobody waits, as after `send_nowait`.


@attrs.frozen(eq=False)
class Commit:
    """Apply an operation to the store."""

    operation: Operation[Any]
    reply_to: Slot[Any]
    urgent: bool = False  # It goes ahead of every operation that is not yet stored.


@attrs.frozen(eq=False)
class Secure:
    """Retry the ack and every held write, and say what is still not on disk."""

    reply_to: Slot[Shortfall | None]
    patient: bool = True  # Give the store its whole deadline, though intake waits meanwhile.


Request = Offer | Commit | Secure
