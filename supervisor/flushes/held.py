"""The writes that are in memory only, in order for each address."""

from collections.abc import Iterable
from itertools import islice

from tarry.messages import limits
from tarry.messages.writes import Write


class HeldWrites:
    """Owns the writes that no disk has taken, and the count of their bytes."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self.at_cap: set[str] = set()  # The first held write of each of these is over the cap.
        self._count = 0
        self._writes: dict[str, dict[str, Write]] = {}

    def __len__(self) -> int:
        return self._count

    @property
    def addresses(self) -> Iterable[str]:
        return self._writes.keys()

    def count(self, address: str) -> int:
        return len(self._writes.get(address, ()))

    def get(self, address: str, write_id: str) -> Write | None:
        return self._writes[address].get(write_id) if address in self._writes else None

    def first(self, address: str, count: int) -> list[Write]:
        return list(islice(self._writes.get(address, {}).values(), count))

    def has_room(self, size_bytes: int) -> bool:
        return self.size_bytes + size_bytes <= limits.HELD_BYTES

    def add(self, write: Write) -> None:
        self._writes.setdefault(write.address, {})[write.id] = write
        self._count += 1
        self.size_bytes += write.size

    def release(self, write: Write) -> None:
        if held := self.get(write.address, write.id):
            del self._writes[write.address][write.id]
            self._count -= 1
            self.size_bytes -= held.size
            if not self._writes[write.address]:
                del self._writes[write.address]
                self.at_cap.discard(write.address)
