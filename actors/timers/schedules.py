"""One schedule's actor."""

import attrs
import trio

from tarry.actors.core import Core
from tarry.actors.intake import subject_name
from tarry.actors.watching import CLOCK_SECONDS
from tarry.messages.codec import iso_time
from tarry.messages.config.triggers import ScheduleConfig
from tarry.messages.history import Message, Text
from tarry.messages.work import NextRun, Upcoming
from tarry.messages.writes import Keyed, Write
from tarry.store.clock import SKEW_SECONDS
from tarry.store.timers import Advance, next_run

LATE_SECONDS = 10.0


@attrs.frozen
class Schedule:
    core: Core
    name: str
    config: ScheduleConfig

    async def run(self) -> None:
        core, config = self.core, self.config
        due = await self._load_next_run()
        while True:
            await core.gate.wait_open()
            now = core.now()
            if now >= due:
                following = NextRun(config.rhythm, config.next_after(now, due))
                late = now - due > LATE_SECONDS or config.next_after(due, due) <= now
                advance = Advance(self.name, config.agent, following, due, self._write(due, late))
                due = await core.journal.commit(advance)
            elif due > config.next_after(now) + SKEW_SECONDS:  # The clock has been put back.
                due = await self._load_next_run()
            else:
                await trio.sleep(min(due - now, CLOCK_SECONDS))

    async def _load_next_run(self) -> float:
        advance = Advance(self.name, self.config.agent, self._first_run())
        return await self.core.journal.commit(advance)

    async def report(self) -> Upcoming:
        config = self.config
        stored = await self.core.reader.read(next_run, self.name)
        if stored is None or stored.rhythm != config.rhythm:
            stored = self._first_run()
        return Upcoming(self.name, config.agent, config.rhythm, iso_time(stored.due))

    def _first_run(self) -> NextRun:
        return NextRun(self.config.rhythm, self.config.next_after(self.core.now()))

    def _write(self, due: float, late: bool) -> Write:
        """Under a key, so that runs do not pile up for an agent that is busy or stuck."""
        source, text = f"schedule:{self.name}", self.config.text
        if late:
            text = f"[Late: due at {iso_time(due)}. It stands for every run missed since.]\n{text}"
        message = Message("user", (Text(text),), self.name, source, ("late",) if late else ())
        keyed = Keyed(subject_name(source, "run"), initial=True)
        write_id = f"{source}:{iso_time(due)}"
        return self.core.intake.write(self.config.agent, message, id=write_id, keyed=keyed)
