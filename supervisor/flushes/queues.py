"""What each address has waiting as of the last commit, and telling those who act on it."""

from collections.abc import Callable

from tarry.actors.mailbox import Signal
from tarry.messages.turns import QueueState
from tarry.store.transaction import Committed


class QueueStates:
    """A copy of the store's counts, which each commit brings up to date."""

    def __init__(self, on_work: Callable[[str], None], on_signal: Callable[[str], None]) -> None:
        self.by_address: dict[str, QueueState] = {}
        self.queued = 0
        self.queued_bytes = 0
        self.changed = Signal()
        self._on_work = on_work  # It is given each address that a commit leaves with work.
        self._on_signal = on_signal

    def size_bytes(self, address: str) -> int:
        queue = self.by_address.get(address)
        return queue.queued_bytes if queue else 0

    def note(self, committed: Committed) -> None:
        if committed.surveyed:
            self.by_address.clear()
            self.queued = self.queued_bytes = 0
        for address, queue in committed.queues.items():
            if before := self.by_address.get(address):
                self.queued -= before.queued
                self.queued_bytes -= before.queued_bytes
            if queue:
                self.by_address[address] = queue
                self.queued += queue.queued
                self.queued_bytes += queue.queued_bytes
                self._on_work(address)
            elif before:
                del self.by_address[address]
        for name in sorted(committed.signals):  # So their order does not depend on hashes.
            self._on_signal(name)
        self.changed.notify()
