"""Pages for urgent writes."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
