"""For testing agents under trio or asyncio, with no file or socket. Trio's mock clock works."""

from tarry.testing.memory import MemoryStore, open_test_host
from tarry.testing.scripted import ScriptedModel, Step, call

__all__ = ["MemoryStore", "ScriptedModel", "Step", "call", "open_test_host"]
