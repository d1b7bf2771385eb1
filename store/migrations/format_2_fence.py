"""Format 2: older hosts are fenced."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
