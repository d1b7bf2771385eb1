"""Writes that the clock sends: schedules, and the reminders that agents set."""
