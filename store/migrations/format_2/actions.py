"""The record of operators' actions."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
