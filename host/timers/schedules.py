"""One schedule's actor."""

from collections.abc import Callable

import attrs
import trio

from tarry.messages.codec import iso_time
from tarry.messages.config.chat import room_named
from tarry.messages.config.triggers import ScheduleConfig
from tarry.messages.history import Message, Text
from tarry.messages.work import NextRun, Upcoming
from tarry.messages.writes import Keyed, Write
from tarry.messages.zones import iso_time_in
from tarry.plugin import CLOCK_SECONDS, Intake, ModeControl, Reader, Writer, subject_name
from tarry.store.timers import Advance, is_too_far_ahead, next_run

LATE_SECONDS = 10.0


@attrs.frozen
class Schedule:
    """Fires one schedule. The date of its next run is in the store, and not here."""

    name: str
    config: ScheduleConfig
    _intake: Intake
    _writer: Writer
    _reader: Reader
    _mode: ModeControl
    _now: Callable[[], float]

    async def run(self) -> None:
        config = self.config
        due = await self._writer.commit(Advance(self.name, config))
        while True:
            await self._mode.wait_serving()
            now = self._now()
            if now >= due:
                late = now - due > LATE_SECONDS or config.next_after(due, due) <= now
                write = self._write(due, late)
                due = await self._writer.commit(Advance(self.name, config, due, write))
            elif is_too_far_ahead(config, due, now):
                due = await self._writer.commit(Advance(self.name, config))
            else:
                await trio.sleep(min(due - now, CLOCK_SECONDS))

    async def report(self) -> Upcoming:
        config = self.config
        stored = await self._reader.read(next_run, self.name)
        if stored is None or stored.rhythm != config.rhythm:
            stored = NextRun(config.rhythm, config.next_after(self._now()))
        return Upcoming(self.name, config.agent, config.rhythm, iso_time(stored.due))

    def _write(self, due: float, late: bool) -> Write:
        """Under a key, so that runs do not pile up for an agent that is busy or stuck."""
        source, text = f"schedule:{self.name}", self.config.text
        agents_zone = self._intake.agent(self.config.agent).timezone
        zone = self.config.timezone or agents_zone
        if late:
            when = iso_time_in(due, zone)
            text = f"[Late: due at {when}. It stands for every run missed since.]\n{text}"
        tags, own_zone = ("late",) if late else (), None if zone == agents_zone else zone
        if room := room_named(self.config.reply_to or ""):  # Each run gets a thread of its own.
            room = attrs.evolve(room, message_id=iso_time(due))
        message = Message("user", (Text(text),), self.name, source, tags, room, timezone=own_zone)
        keyed = Keyed(subject_name(source, "run"), initial=True)
        write_id = f"{source}:{iso_time(due)}"
        return self._intake.write(self.config.agent, message, id=write_id, keyed=keyed)
