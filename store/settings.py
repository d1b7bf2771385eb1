"""Changing an address's own context and model."""

import attrs

from tarry.messages.turns import Settings
from tarry.store.operation import AddressOperation
from tarry.store.transaction import Transaction


def changed(old: Settings | None, change: Settings) -> Settings:
    """A field of `change` that is None leaves the old value, and an empty one clears it."""
    old = old or Settings()
    return Settings(
        context=old.context if change.context is None else change.context or None,
        model=old.model if change.model is None else change.model or None,
    )


@attrs.frozen
class ChangeSettings(AddressOperation[Settings | None]):
    """Gives the settings that now hold, or None if an open turn keeps them from changing."""

    change: Settings

    def apply(self, tx: Transaction) -> Settings | None:
        address = tx.address(self.address)
        pending = address.pending
        old = pending.settings or Settings()
        new = changed(old, self.change)
        if new == old:
            return new
        if pending.turn:
            return None
        pending.settings = None if new == Settings() else new
        if address.head:
            # A signature holds only after the prompt it had, and a learnt limit only for its model.
            room_tokens = pending.view.room_tokens if new.model == old.model else 0
            pending.view = attrs.evolve(
                pending.view, thinking_floor=address.head, room_tokens=room_tokens
            )
        return new
