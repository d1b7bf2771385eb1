"""Format 2: turns, approvals and reminders."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
