"""Listing addresses by name."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
