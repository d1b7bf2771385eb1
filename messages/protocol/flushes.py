"""The messages of the flush supervisor. Each is equal only to itself, and gets its own answer."""

from typing import Any

import attrs

from tarry.messages.protocol import Answer
from tarry.messages.writes import Receipt, Write


@attrs.frozen(eq=False)
class AcceptWrite:
    """Put a write on disk."""

    write: Write
    reply_to: Answer[Receipt] | None  # None if nobody waits, as after `send_nowait`.


@attrs.frozen(eq=False)
class Commit:
    """Apply an operation to the store."""

    operation: Any  # A `store.operation.Operation`, which this layer cannot name.
    reply_to: Answer[Any]
    urgent: bool = False  # It goes ahead of every operation that is not yet stored.


@attrs.frozen
class HeldReport:
    """Why writes are held: the cap if that is a reason, and otherwise the last failed write."""

    held: int
    cap_bytes: int | None
    error: Exception | None


@attrs.frozen(eq=False)
class PersistHeld:
    """Try again to store each held write, and say what is still not on disk."""

    reply_to: Answer[HeldReport | None]
    patient: bool = True  # Give the store its whole deadline, though intake waits meanwhile.
    abandoning: bool = False  # The host will quiesce whatever the answer, so warn of what is held.


FlushMessage = AcceptWrite | Commit | PersistHeld
