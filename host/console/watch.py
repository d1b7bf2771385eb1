"""Keeping the state up to date, at a pace that leaves the host its throughput.

The console pulls. It subscribes only to the selected address's turns, and lets go of those when
they come faster than anyone could read.
"""

from collections.abc import Callable
from contextlib import suppress

import trio

from tarry.actors.mailbox import Signal
from tarry.actors.runtime.nurseries import until
from tarry.console.source import Source
from tarry.console.state import ENTRIES, State, Transcript
from tarry.messages.errors import TarryError
from tarry.messages.history import Entry
from tarry.messages.status import Status
from tarry.messages.transfer import ListedAddress
from tarry.messages.work import Approval

FAILURES = (TarryError, OSError)
MOST_ADDRESSES = 100
POLL_SECONDS = 0.5
ANSWER_SECONDS = 5.0
_LONGEST_POLL_SECONDS = 3.0
_REST_PER_SECOND_OF_WORK = 80
_SELECT_SECONDS = 0.05  # Addresses that a held key passes over are not read.
_TURNS_PER_SECOND = 5
_LET_GO_SECONDS = 3.0
_STREAM_CHARS = 200_000


async def _rest(since: float, unless: trio.Event) -> None:
    """Wait in proportion to how long the last look took."""
    seconds = (trio.current_time() - since) * _REST_PER_SECOND_OF_WORK
    with trio.move_on_after(min(max(POLL_SECONDS, seconds), _LONGEST_POLL_SECONDS)):
        await unless.wait()


class Watch:
    """Owns the tasks that ask the host for news, and puts their answers into the state."""

    def __init__(self, source: Source, state: State, on_change: Callable[[], None]) -> None:
        self._source = source
        self._state = state
        self._on_change = on_change
        self._hurry = Signal()
        self._selected = Signal()
        self._followed = ""
        self._reading = trio.Lock()

    def refresh(self) -> None:
        self._hurry.notify()

    def select(self, address: str) -> None:
        if address != self._state.transcript.address:
            self._state.transcript, self._state.scroll = Transcript(address), 0
            self._selected.notify()

    async def find(self, prefix: str) -> None:
        """Look for the addresses that the user has asked for, unless that has changed since."""
        found = await self._list(prefix, MOST_ADDRESSES)
        if self._state.prefix == prefix:
            self._state.found = found

    async def _list(self, prefix: str, limit: int) -> list[ListedAddress]:
        return await self._source.call(
            "agent.list", list[ListedAddress], prefix=prefix, limit=limit
        )

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._poll_status)
            nursery.start_soon(self._poll_store)
            while True:
                selected, transcript = self._selected.listen(), self._state.transcript
                self._followed = transcript.address
                async with until(selected.wait):
                    if self._followed:
                        await self._follow(transcript)
                    await trio.sleep_forever()

    async def _poll_status(self) -> None:
        state = self._state
        while True:
            began, hurry = trio.current_time(), self._hurry.listen()
            try:
                with trio.fail_after(ANSWER_SECONDS):
                    state.report(
                        await self._source.call("host.status", Status, addresses=MOST_ADDRESSES)
                    )
            except trio.TooSlowError:
                state.lost = f"No answer within {ANSWER_SECONDS:g} s."
            except FAILURES as error:
                state.lost = str(error)
            if state.transcript.address != self._followed:
                self._selected.notify()
            self._on_change()
            await _rest(began, hurry)

    async def _poll_store(self) -> None:
        """This has a task of its own, so that the status goes on when the store is slow."""
        state, seen = self._state, None
        while True:
            began, hurry, status = trio.current_time(), self._hurry.listen(), state.status
            if status is None or state.lost:
                seen = None
            elif status.counters != seen or status.hosts or state.transcript.problem:
                with suppress(*FAILURES):
                    await self._read(state.transcript)
                    state.approvals = await self._source.call("approval.list", list[Approval])
                    seen = status.counters
                    if (prefix := state.prefix) is not None:
                        await self.find(prefix)
                self._on_change()
            await _rest(began, hurry)

    async def _read(self, transcript: Transcript) -> None:
        if not transcript.address:
            return
        async with self._reading:
            try:
                page = await self._source.call(
                    "agent.history",
                    list[Entry],
                    address=transcript.address,
                    after=transcript.settled,
                    limit=ENTRIES,
                    newest=True,
                )
            except FAILURES as error:
                transcript.problem = str(error)
            else:
                transcript.extend(page)
                with suppress(*FAILURES):  # A host of the first release has no such commands.
                    await self._read_marks(transcript)

    async def _read_marks(self, transcript: Transcript) -> None:
        """Find out whether the address is paused or erased, and which entries are hidden."""
        address = transcript.address
        own = [each for each in await self._list(address, 1) if each.address == address]
        self._state.selected = next(iter(own), None)
        if sum(each.entries for each in own) < len(transcript.entries):
            transcript.entries = []
        if transcript.entries:
            after = transcript.entries[0].seq - 1
            seqs = await self._source.call("agent.hidden", list[int], address=address, after=after)
            transcript.hidden = frozenset(seqs)

    async def _follow(self, transcript: Transcript) -> None:
        await trio.sleep(_SELECT_SECONDS)
        await self._read(transcript)
        while True:
            self._on_change()
            with suppress(*FAILURES):
                await self._stream(transcript)
            transcript.streaming = ""
            await trio.sleep(_LET_GO_SECONDS)

    async def _stream(self, transcript: Transcript) -> None:
        second, turns = 0, 0
        async with self._source.turn_events(transcript.address) as events:
            async for event in events:
                if event.name == "turn:text":
                    text = transcript.streaming + event.data["text"]
                    transcript.streaming = text[-_STREAM_CHARS:]
                elif event.name == "turn:reply":
                    now = int(trio.current_time())
                    second, turns = now, turns + 1 if now == second else 1
                    if turns > _TURNS_PER_SECOND:
                        return
                    await self._read(transcript)
                    transcript.streaming = ""
                else:  # The model starts again, or some events were missed.
                    transcript.streaming = ""
                self._on_change()
