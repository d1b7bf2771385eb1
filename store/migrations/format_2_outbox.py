"""Format 2: the outbox has a line for each address."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
