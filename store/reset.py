"""Starting an address afresh. Its history stays as it is, and the model's view of it changes."""

import attrs

from tarry.messages.history import View
from tarry.store.operation import AddressOperation
from tarry.store.transaction import Transaction

_FIRST_WAKING = "SELECT min(seq) FROM entries WHERE address = ? AND seq > ? AND wake IS NOT NULL"


@attrs.frozen
class Reset(AddressOperation[int | None]):
    """Put the history out of the model's reach, up to the first write that is owed a turn.

    Gives the seq of the last entry that is out of reach, or None if a turn is open.
    """

    def apply(self, tx: Transaction) -> int | None:
        address = tx.address(self.address)
        pending = address.pending
        if pending.turn:
            return None
        [(owed,)] = tx.entries(_FIRST_WAKING, (address.name, address.read_mark))
        through: int = owed - 1 if owed else address.head
        pending.view = View(floor=through, reset=through, room_tokens=pending.view.room_tokens)
        pending.origins = {name: seq for name, seq in pending.origins.items() if seq > through}
        return through
