"""Jobs and delegated tasks."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
