"""The messages of the flush supervisor.

They compare by identity, so two that look alike are still two requests, and each gets an answer.
"""

from typing import Any

import attrs

from tarry.messages.frozen import statically_frozen
from tarry.messages.protocol import Answer, Recipient
from tarry.messages.writes import Receipt, Write


@statically_frozen(eq=False)
class AcceptWrite:
    """Put a write on disk."""

    write: Write
    reply_to: Recipient[Receipt] | None  # This is None if nobody waits, as after `send_nowait`.


@statically_frozen(eq=False)
class Commit:
    """Apply an operation to the store."""

    operation: Any  # This is a `store.operation.Operation`, which `messages` may not import.
    reply_to: Answer[Any]
    urgent: bool = False  # An urgent commit goes ahead of every operation that is not yet stored.
    # The operation accepts this waking write of a sender, and gives its receipt if it is stored.
    accepts: Write | None = None


@attrs.frozen
class HeldReport:
    """How many writes are in memory only, and why.

    `cap_bytes` is set if a full queue is one of the reasons. Otherwise, `error` says why the last
    attempt to reach a disk failed.
    """

    held: int
    cap_bytes: int | None
    error: Exception | None


@attrs.frozen(eq=False)
class PersistHeld:
    """Try again to store each held write, and say what is still not on disk."""

    reply_to: Answer[HeldReport | None]
    # A patient request gives the store its whole deadline, though new writes wait meanwhile.
    patient: bool = True
    abandoning: bool = False  # The host will quiesce whatever the answer, so warn of what is held.


FlushMessage = AcceptWrite | Commit | PersistHeld
