"""Agents' notes."""

from tarry.store.migrations.step import Step

STEPS: list[Step] = []
