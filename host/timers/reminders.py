"""Reminders: the tools with which an agent sets them, and the actor that sends them back."""

from collections.abc import Callable, Mapping
from datetime import datetime

import attrs

from tarry.messages.history import Message, Text
from tarry.messages.work import Reminder
from tarry.messages.writes import AT_ONCE, Write, agent_of
from tarry.messages.zones import iso_time_in, zone_named
from tarry.plugin import (
    Intake,
    Invocation,
    Reader,
    Signals,
    Tool,
    ToolOutput,
    Writer,
    function_tool,
)
from tarry.store import timers
from tarry.store.atomic import Atomic
from tarry.timers.schedules import LATE_SECONDS

PER_ADDRESS = 100
TEXT_CHARS = 10_000
FURTHEST_SECONDS = 10 * 366 * 86_400
_BATCH = 256


@attrs.frozen
class Reminders:
    """The reminders are in the store. A tool's docstring here is written for the model."""

    _intake: Intake
    _writer: Writer
    _reader: Reader
    _signals: Signals
    _now: Callable[[], float]
    _zones: Mapping[str, str]  # This has each agent's time zone.

    def tools(self, zone: str) -> list[Tool]:
        """The tools for an agent in this time zone."""
        setter = function_tool(self.set_reminder)
        description = f"{setter.spec.description} Without an offset, it is a time in {zone}."
        spec = attrs.evolve(setter.spec, description=description)
        return [
            attrs.evolve(setter, spec=spec, atomic=True),
            attrs.evolve(function_tool(self.list_reminders), atomic=True, idempotent=True),
            attrs.evolve(function_tool(self.cancel_reminder), atomic=True),
        ]

    async def set_reminder(
        self,
        invocation: Invocation,
        text: str,
        in_seconds: float | None = None,
        at: str | None = None,
    ) -> ToolOutput:
        """Have a message sent to yourself later, which wakes you. It survives restarts.

        Give either in_seconds, or at: an ISO 8601 time.
        """
        now, address = self._now(), invocation.address
        if (in_seconds is None) == (at is None):
            return ToolOutput.error("Give either in_seconds or at.")
        try:
            due = now + (in_seconds or 0) if at is None else self._seconds_of(address, at)
        except ValueError:
            return ToolOutput.error("at must be a date and a time, in the form YYYY-MM-DDTHH:MM.")
        if not now < due <= now + FURTHEST_SECONDS:
            shown = self._time_at(address, now)
            return ToolOutput.error(f"Give a time in the next ten years. It is {shown}.")
        if not text.strip() or len(text) > TEXT_CHARS:
            return ToolOutput.error(f"text must have from 1 to {TEXT_CHARS} characters.")
        if len(await self._pending(invocation)) >= PER_ADDRESS:
            return ToolOutput.error(f"You have {PER_ADDRESS} reminders already. Cancel one first.")
        id = self._intake.new_id()
        reminder = Reminder(
            id, address, due, text, invocation.channel, invocation.hops, invocation.origins
        )
        answer = f"Reminder {id} is set for {self._time_at(address, due)}."
        return ToolOutput.of(answer, timers.SetReminder(reminder, 0.0 if at else now))

    async def list_reminders(self, invocation: Invocation) -> ToolOutput:
        """List your reminders that are still to come."""
        pending = await self._pending(invocation)
        lines = [f"{r.id} {self._time_at(r.address, r.due)} {r.text}" for r in pending]
        origins = tuple({origin: None for each in pending for origin in each.origins})
        return ToolOutput((Text("\n".join(lines) or "You have no reminders."),), origins=origins)

    async def cancel_reminder(self, invocation: Invocation, id: str) -> ToolOutput:
        """Cancel one of your reminders."""
        for reminder in await self._pending(invocation):
            if reminder.id == id:
                return ToolOutput.of(f"Reminder {id} is cancelled.", timers.EndReminder(reminder))
        return ToolOutput.error(f"You have no reminder {id!r} still to come.")

    async def run(self) -> None:
        await self._signals.watch(timers.SIGNAL, self._send_due)

    def _zone_of(self, address: str) -> str:
        return self._zones.get(agent_of(address), "UTC")

    def _seconds_of(self, address: str, iso_time: str) -> float:
        """The tool takes text, since a schema's `date-time` would ask for an offset and seconds."""
        time = datetime.fromisoformat(iso_time.upper())
        return time.replace(tzinfo=time.tzinfo or zone_named(self._zone_of(address))).timestamp()

    def _time_at(self, address: str, seconds: float) -> str:
        return iso_time_in(seconds, self._zone_of(address))

    async def _pending(self, invocation: Invocation) -> list[Reminder]:
        return await self._reader.read(timers.reminders_of, invocation.address)

    async def _send_due(self) -> float | None:
        if ahead := await self._reader.read(timers.set_in_the_future, self._now()):
            await self._writer.commit(Atomic([timers.RedateReminder(each) for each in ahead]))
        due, earliest = await self._reader.read(timers.due_reminders, self._now(), _BATCH)
        ends = [timers.EndReminder(reminder, self._write(reminder)) for reminder in due]
        if ends:
            await self._writer.commit(Atomic(ends))
        return earliest

    def _write(self, reminder: Reminder) -> Write:
        """If this host's config lacks the agent, the write waits for a host that has it."""
        address = reminder.address
        late = self._now() - reminder.due > LATE_SECONDS
        when = self._time_at(address, reminder.due)
        heading = f"Late reminder, due at {when}" if late else "Reminder"
        message = Message(
            "user",
            (Text(f"[{heading}] {reminder.text}"),),
            source="reminder",
            tags=("late",) if late else (),
            channel=reminder.channel,
            hops=reminder.hops,
            origins=reminder.origins,
        )
        return Write.of(address, f"reminder:{reminder.id}", self._now(), message, AT_ONCE)
