"""An agent's `system_files`, which are read again before each model call.

The files are read on a thread, and calls that start together share one reading. A new text counts
only once two readings agree, since an editor may be in the middle of saving it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import attrs
import trio

from tarry.messages.errors import ConfigError
from tarry.plugin import Alerts, Job, Signal, StartJob
from tarry.remembering.texts import UnreadableError, read_text

_SETTLE_SECONDS = 0.05  # A new text must stay the same for this long.
_READ_SECONDS = 0.5  # Calls wait no longer than this for a slow disk.
ALERT_SECONDS = 10.0

Reading = list[str | UnreadableError]  # It has an item for each file.


def read_files(paths: Sequence[Path]) -> Reading:
    reading: Reading = []
    for path in paths:
        try:
            reading.append(read_text(path))
        except UnreadableError as error:
            reading.append(error)
    return reading


def first_texts(agent: str, paths: Sequence[Path]) -> list[str]:
    """Read the files as a host starts. Raises `ConfigError`."""
    texts = []
    for path, found in zip(paths, read_files(paths), strict=True):
        if isinstance(found, UnreadableError):
            raise ConfigError(f"agents.{agent}.system_files: {path} {found}.")
        texts.append(found)
    return texts


def _joined(texts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, (text.strip("\n") for text in texts if text.strip())))


@attrs.define(eq=False)
class SystemFiles:
    """Owns the last good text of each of one agent's files."""

    _agent: str
    _paths: Sequence[Path]
    _texts: list[str]
    _start_job: StartJob
    _alerts: Alerts
    _now: Callable[[], float]
    text: str = attrs.Factory(lambda self: _joined(self._texts), takes_self=True)
    changed_at: float = 0.0
    _job: Job[Reading] | None = None  # This is the latest reading, which may still be running.
    _job_deadline: float = 0.0
    _problem: str | None = None
    _troubled: Signal = attrs.Factory(Signal)

    async def refresh(self) -> None:
        first = await self._read()
        if first == self._texts:
            self._problem = None
            return
        if first and any(map(self._is_new, first, self._texts)):
            await trio.sleep(_SETTLE_SECONDS)
            self._take_settled(first, await self._read())
        self._problem = self._find_problem(first)
        if self._problem:
            self._troubled.notify()

    async def alert_on_lasting_problems(self) -> None:
        alerted = None
        while True:
            if not self._problem:
                alerted = None
                await self._troubled.listen().wait()
            await trio.sleep(ALERT_SECONDS)
            await self.refresh()
            if self._problem and self._problem != alerted:
                alerted = self._problem
                reason = f"{alerted}. The agent goes on with the text that it had before."
                self._alerts.alert("system-file-unreadable", reason, agent=self._agent)

    async def _read(self) -> Reading | None:
        """None if the disk does not answer. It is never asked twice at once."""
        finished = self._job if self._job and self._job.done else None
        await trio.lowlevel.checkpoint()  # The turns that one commit has woken all get this far.
        if self._job is None or self._job is finished:
            self._job = self._start_job(partial(read_files, self._paths))
            self._job_deadline = trio.current_time() + _READ_SECONDS
        job, seconds = self._job, max(0.0, self._job_deadline - trio.current_time())
        return job.result() if await job.wait(seconds) else None

    @staticmethod
    def _is_new(found: str | UnreadableError, kept: str) -> bool:
        """A file of no bytes is what a save leaves if it has just begun, or the disk is full."""
        return isinstance(found, str) and found not in ("", kept)

    def _take_settled(self, first: Reading, second: Reading | None) -> None:
        for place, (found, again) in enumerate(zip(first, second or (), strict=False)):
            if isinstance(found, str) and found and found == again:
                self._texts[place] = found
        if (text := _joined(self._texts)) != self.text:
            self.text, self.changed_at = text, self._now()

    def _find_problem(self, reading: Reading | None) -> str | None:
        if reading is None:
            return "The disk that has the agent's system_files does not answer"
        for path, found, kept in zip(self._paths, reading, self._texts, strict=True):
            if isinstance(found, UnreadableError):
                return f"{path} {found}"
            if kept and not found:
                return f"{path} has no bytes. If it is meant to be empty, put a blank line in it"
        return None
