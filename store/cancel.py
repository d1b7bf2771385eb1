"""Cancelling a turn.

Once a cancel commits, no host starts a call of the turn or stores its reply.
"""

from collections.abc import Collection
from pathlib import Path

import attrs

from tarry.messages import limits
from tarry.messages.codec import from_json, to_json
from tarry.messages.errors import BootError
from tarry.messages.work import Approval
from tarry.store import approvals
from tarry.store.folder import Folder
from tarry.store.operation import AddressOperation
from tarry.store.transaction import Transaction


@attrs.frozen
class Cancelled:
    """What a `Cancel` did: whether it found an open turn, and which approvals it withdrew."""

    had_turn: bool
    withdrawn: list[Approval]


@attrs.frozen
class Cancel(AddressOperation[Cancelled]):
    """Mark an address's open turn as cancelled."""

    withdraws_approvals: bool  # Also stop the approved calls that have not started.
    turn_after: int | None = None  # If given, do nothing unless the open turn has this `after`.

    def apply(self, tx: Transaction) -> Cancelled:
        turn = tx.address(self.address).pending.turn
        if self.turn_after is not None and (turn is None or turn.after != self.turn_after):
            return Cancelled(had_turn=False, withdrawn=[])
        if turn:
            turn.cancelled = True
            tx.signals.add("work")
        withdrawn = approvals.withdraw(tx, self.address) if self.withdraws_approvals else []
        return Cancelled(had_turn=turn is not None, withdrawn=withdrawn)


@attrs.frozen
class CancelFile:
    """`recovery/cancelled-turns.json`: the cancels that were made during a store outage."""

    folder: Folder

    @property
    def path(self) -> Path:
        return self.folder.recovery_file.with_name("cancelled-turns.json")

    def read(self) -> frozenset[Cancel]:
        try:
            text = self.folder.disk.read(self.path, 0, limits.HELD_BYTES).decode("utf-8-sig")
            return frozenset(from_json(text, list[Cancel]))
        except FileNotFoundError:
            return frozenset()
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise BootError(
                f"{self.path} cannot be read: {error}. Nothing was changed. If you delete it, the "
                "turns that it names go on, so start quiesced and cancel them again."
            ) from error

    def write(self, cancels: Collection[Cancel]) -> None:
        disk = self.folder.disk
        if cancels:
            disk.replace(self.path, to_json(sorted(cancels, key=repr)) + b"\n")
        else:
            disk.remove(self.path)
            disk.sync(self.path.parent)
