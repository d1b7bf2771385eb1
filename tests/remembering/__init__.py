"""Prompt files, notes, skills and settings."""
