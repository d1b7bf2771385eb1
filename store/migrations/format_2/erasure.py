"""What stays of an erased address."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
