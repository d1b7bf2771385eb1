"""A part of a system prompt that follows some files. They are looked at before a model call.

A thread reads them, since a disk may hang. A change counts only once two readings agree, since an
editor may be in the middle of saving it.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import attrs
import trio

from tarry.messages.errors import ConfigError
from tarry.plugin import Alerts, Job, Signal, StartJob

_SETTLE_SECONDS = 0.05  # A new text must stay the same for this long.
_READ_SECONDS = 0.5  # Calls wait no longer than this for a slow disk.
_MOST_NAMED = 10  # A message names this many problems, and counts the rest.
ALERT_SECONDS = 10.0


@attrs.frozen
class Unreadable:
    """What a reading has in the place of a text."""

    problem: str  # This is a sentence that names the file.


Reading = dict[Path, str | Unreadable]


class Source(Protocol):
    """Some files, and what they add to a prompt. It owns the last good version of each."""

    key: str  # The key of the agent's config that names the files.
    look_seconds: float  # After a look, calls do without one for this long.

    def read(self) -> Reading:
        """Read the files. It blocks."""

    def take(self, reading: Reading) -> tuple[str, list[str]]:
        """Take in a reading. Gives the prompt's text, and a sentence for each problem."""

    def alert(self, alerts: Alerts, agent: str, problem: str) -> None:
        """Tell the operator of a problem that has lasted."""


def _joined(problems: list[str]) -> str:
    rest = len(problems) - _MOST_NAMED
    return ". ".join(problems[:_MOST_NAMED]) + (f". Other problems: {rest}" if rest > 0 else "")


class Watched:
    """Owns the text of one agent's source. Making it reads the files, and raises `ConfigError`."""

    def __init__(
        self,
        agent: str,
        source: Source,
        start_job: StartJob,
        alerts: Alerts,
        now: Callable[[], float],
    ) -> None:
        self._agent = agent
        self._source = source
        self._start_job = start_job
        self._alerts = alerts
        self._now = now
        self._job: Job[Reading] | None = None  # This is a thread's reading, which may be running.
        self._job_deadline = 0.0
        self._next_look = -math.inf
        self._has_answered = True
        self._troubled = Signal()
        self._taken = source.read()
        self.text, self._problems = source.take(self._taken)
        self.changed_at = 0.0
        if self._problems:
            raise ConfigError(f"agents.{agent}.{source.key}: {_joined(self._problems)}.")

    async def refresh(self) -> None:
        if trio.current_time() < self._next_look:
            return
        first = await self._read()
        self._has_answered = first is not None
        if first is not None and first != self._taken:
            await trio.sleep(_SETTLE_SECONDS)
            if (second := await self._read()) is not None:
                self._take_settled(first, second)
        if first == self._taken:
            self._next_look = trio.current_time() + self._source.look_seconds
        if self._trouble:
            self._troubled.notify()

    async def alert_on_lasting_problems(self) -> None:
        alerted = None
        while True:
            if not self._trouble:
                alerted = None
                await self._troubled.listen().wait()
            await trio.sleep(ALERT_SECONDS)
            await self.refresh()
            if self._trouble and self._trouble != alerted:
                alerted = self._trouble
                self._source.alert(self._alerts, self._agent, alerted)

    @property
    def _trouble(self) -> str:
        if self._has_answered:
            return _joined(self._problems)
        return f"The disk that has the agent's {self._source.key} does not answer"

    async def _read(self) -> Reading | None:
        """None if the disk does not answer. It is never asked twice at once."""
        finished = self._job if self._job and self._job.done else None
        await trio.lowlevel.checkpoint()  # The turns that one commit has woken all get this far.
        if self._job is None or self._job is finished:
            self._job = self._start_job(self._source.read)
            self._job_deadline = trio.current_time() + _READ_SECONDS
        job, seconds = self._job, max(0.0, self._job_deadline - trio.current_time())
        return job.result() if await job.wait(seconds) else None

    def _take_settled(self, first: Reading, second: Reading) -> None:
        unsettled = {path for path in first | second if first.get(path) != second.get(path)}
        as_before = {path: it for path, it in self._taken.items() if path in unsettled}
        self._taken = {path: it for path, it in second.items() if path not in unsettled} | as_before
        text, self._problems = self._source.take(self._taken)
        if text != self.text:
            self.text, self.changed_at = text, self._now()
