"""A courier for each line of the outbox that has something waiting, and none for the rest.

Each new reply signals the name of its line, so it costs the same however many lines are stuck.
"""

from collections.abc import Callable

import attrs
import trio

from tarry.actors.outbox.courier import Courier
from tarry.actors.outbox.throttle import Throttle
from tarry.actors.reader import Reader
from tarry.actors.runtime.nurseries import until
from tarry.actors.runtime.retry import retrying
from tarry.actors.signals import POLL_SECONDS, Signals
from tarry.messages.errors import StoreUnavailableError
from tarry.store import outbox

_COURIERS_AT_ONCE = 100  # A sweep starts so many before other tasks get their turn.


@attrs.frozen(kw_only=True)
class Dispatcher:
    """Starts the couriers of one run of the outbox."""

    new_courier: Callable[..., Courier]
    throttles: dict[str, Throttle]  # The key is the destination.
    couriers: trio.Nursery
    stopping: trio.Event
    signals: Signals
    reader: Reader
    run_id: str
    shared: bool
    by_line: dict[str, Courier]  # The dispatcher keeps the running couriers here.
    note_change: Callable[[], None]

    async def run(self) -> None:
        """Returns when the outbox is asked to stop."""
        with self.signals.collect(outbox.SIGNAL) as signals:
            self.couriers.start_soon(self._sweep)
            async with until(self.stopping.wait):
                while True:
                    await signals.wait()
                    self._dispatch_new(signals.take())
            self._dispatch_new(signals.take())

    def _dispatch_new(self, lines: list[str]) -> None:
        for line in lines:
            self._dispatch(line, failures=0)

    async def _sweep(self) -> None:
        """Find the lines that no signal will name: an earlier run's, and those of dead hosts."""
        shared, retry = self.shared, retrying(StoreUnavailableError, most_seconds=2)
        while True:
            lines: dict[str, bool] = await retry(
                self.reader.read, outbox.free_lines, self.run_id, shared=shared
            )
            for number, (line, was_tried) in enumerate(lines.items(), 1):
                self._dispatch(line, failures=1 if was_tried else 0)
                if number % _COURIERS_AT_ONCE == 0:
                    await trio.lowlevel.checkpoint()
            if shared:
                with trio.move_on_after(POLL_SECONDS):
                    await self.stopping.wait()
            if not shared or self.stopping.is_set():
                return

    def _dispatch(self, line: str, *, failures: int) -> None:
        """See to it that a courier looks at the line."""
        self.note_change()
        if courier := self.by_line.get(line):
            courier.has_more = True
            return
        destination = outbox.destination_of(line)
        if destination not in self.throttles:
            if self.shared:
                return  # Another host may have it in its config.
            self.throttles[destination] = Throttle()  # Its rows fail, and say why.
        courier = self.new_courier(
            line=line, throttle=self.throttles[destination], failures=failures
        )
        self.by_line[line] = courier
        self.couriers.start_soon(self._carry, courier)

    async def _carry(self, courier: Courier) -> None:
        await courier.run()
        del self.by_line[courier.line]
