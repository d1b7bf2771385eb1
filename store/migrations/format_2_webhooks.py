"""Format 2: webhook deliveries."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
