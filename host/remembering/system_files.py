"""An agent's `system_files`, as a source of its prompt."""

from collections.abc import Sequence
from pathlib import Path

from tarry.plugin import Alerts
from tarry.remembering.texts import UnreadableError, read_text
from tarry.remembering.watching import Reading, Unreadable


class SystemFiles:
    """Owns the last good text of each of one agent's files."""

    key = "system_files"
    look_seconds = 0.0

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._texts = dict.fromkeys(paths, "")

    def read(self) -> Reading:
        reading: Reading = {}
        for path in self._paths:
            try:
                reading[path] = read_text(path)
            except UnreadableError as error:
                reading[path] = Unreadable(f"{path} {error}")
        return reading

    def take(self, reading: Reading) -> tuple[str, list[str]]:
        problems = []
        for path, kept in self._texts.items():
            if isinstance(found := reading[path], Unreadable):
                problems.append(found.problem)
            elif kept and not found:  # A save that has just begun leaves this, or a full disk.
                advice = "If it is meant to be empty, put a blank line in it"
                problems.append(f"{path} has no bytes. {advice}")
            else:
                self._texts[path] = found
        texts = (self._texts[path] for path in self._paths)
        joined = "\n\n".join(text.strip("\n") for text in texts if text.strip())
        return joined, problems

    def alert(self, alerts: Alerts, agent: str, problem: str) -> None:
        reason = f"{problem}. The agent goes on with the text that it had before."
        alerts.alert("system-file-unreadable", reason, agent=agent)
