"""Spend by address."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
