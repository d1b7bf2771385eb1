"""What is logged of one server. However much it says, the log gets a bounded share."""

import logging
import math

import trio

from tarry.messages.text import printable

logger = logging.getLogger("tarry.servers")

_LINE_CHARS = 500
_LINES = 100
_PERIOD_SECONDS = 10.0


def shorten(text: object, most: int = _LINE_CHARS) -> str:
    """A server's text as one printable line, cut to a length."""
    whole = str(text)
    line = printable(whole[:most]).replace("\n", "\\n")
    return line + "…" if len(whole) > most else line


class ServerLog:
    def __init__(self, name: str) -> None:
        self.name = name
        self._advised: set[str] = set()
        self._lines = 0
        self._period_end = -math.inf

    def state(self, text: str, level: int = logging.INFO) -> None:
        """Always logged. The pause between restarts is what bounds these."""
        logger.log(level, "Server %s: %s", self.name, shorten(text, 2 * _LINE_CHARS))

    def note(self, text: str, level: int = logging.INFO) -> None:
        if (now := trio.current_time()) >= self._period_end:
            self._lines, self._period_end = 0, now + _PERIOD_SECONDS
        self._lines += 1
        if self._lines <= _LINES:
            self.state(text, level)
        elif self._lines == _LINES + 1:
            logger.warning("Server %s says too much. Some of its lines are left out.", self.name)

    def warn(self, text: str) -> None:
        self.note(text, logging.WARNING)

    def advise(self, problem: str, line: str) -> None:
        """Name, once, the line of config by which the operator can allow what was refused."""
        if line not in self._advised and len(self._advised) < _LINES:
            self._advised.add(line)
            logger.warning(
                "Server %s: %s. To allow that, set this under [servers.%s]: %s",
                *(self.name, shorten(problem), self.name, shorten(line)),
            )
