"""Which sources each address has read from."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
