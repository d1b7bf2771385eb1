"""Format 2. Each module has the steps for one subject."""

from tarry.store.migrations.format_2 import (
    actions,
    background,
    chats,
    conversations,
    core,
    erasure,
    listing,
    notes,
    origins,
    pages,
    spend,
)
from tarry.store.migrations.step import Step

STEPS: list[Step] = [
    *core.STEPS,
    *origins.STEPS,
    *actions.STEPS,
    *pages.STEPS,
    *spend.STEPS,
    *chats.STEPS,
    *conversations.STEPS,
    *listing.STEPS,
    *notes.STEPS,
    *background.STEPS,
    *erasure.STEPS,
]
