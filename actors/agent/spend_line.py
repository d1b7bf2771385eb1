"""Where turns wait for a spending ceiling."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from tarry.actors.line import Line


class SpendLine(Line):
    """Owns the waits of one agent's turns that a ceiling holds.

    It has no places to give out. To be hurried ends a wait, since an urgent turn may use the
    reserve. The status counts these turns among the parked ones.
    """

    def __init__(self) -> None:
        super().__init__("spend", places=0)
        self._waits: dict[str, trio.CancelScope] = {}

    @contextmanager
    def waiting_for(self, address: str, seconds: float) -> Iterator[None]:
        """The block is left after `seconds`, or as soon as the address is hurried."""
        with trio.move_on_after(seconds) as self._waits[address]:
            try:
                yield
            finally:
                del self._waits[address]

    def hurry(self, address: str) -> None:
        if wait := self._waits.get(address):
            wait.cancel()
