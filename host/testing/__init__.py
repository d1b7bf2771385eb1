"""For testing agents on trio's mock clock: no thread, file or socket is used."""

from tarry.testing.memory import MemoryStore, open_test_host
from tarry.testing.scripted import ScriptedModel, Step, call

__all__ = ["MemoryStore", "ScriptedModel", "Step", "call", "open_test_host"]
