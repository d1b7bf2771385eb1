"""The one line to disk: the store, then the recovery file, then memory.

Every write and every change of the store is a message to `supervisor.FlushSupervisor`. It makes
one commit at a time, so settling a failed commit never overlaps the next append.
"""
