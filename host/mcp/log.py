"""What is logged of one server. However much it says, the log gets a bounded share."""

import logging
import math

import trio

from tarry.messages.text import printable

logger = logging.getLogger("tarry.servers")

_LINE_CHARS = 500
_LINES_PER_PERIOD = 100
_MOST_ADVICE_LINES = 100
_PERIOD_SECONDS = 10.0


def shorten(text: object, most_chars: int = _LINE_CHARS) -> str:
    """A server's text as one printable line, cut to a length."""
    whole = str(text)
    line = printable(whole[:most_chars]).replace("\n", "\\n")
    return line + "…" if len(whole) > most_chars else line


class ServerLog:
    """Logs under one server's name, and owns the count that limits how much it may log."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._advised: set[str] = set()
        self._lines = 0
        self._period_end = -math.inf

    def always(self, text: str, level: int = logging.INFO) -> None:
        """Log a change in the server's state. The pause between restarts limits these lines."""
        logger.log(level, "Server %s: %s", self.name, shorten(text, 2 * _LINE_CHARS))

    def note(self, text: str, level: int = logging.INFO) -> None:
        """Log a line, unless the server has used up its lines for this period."""
        if (now := trio.current_time()) >= self._period_end:
            self._lines, self._period_end = 0, now + _PERIOD_SECONDS
        self._lines += 1
        if self._lines <= _LINES_PER_PERIOD:
            self.always(text, level)
        elif self._lines == _LINES_PER_PERIOD + 1:
            logger.warning("Server %s says too much. Some of its lines are left out.", self.name)

    def warn(self, text: str) -> None:
        self.note(text, logging.WARNING)

    def warn_once(self, text: str) -> None:
        """Log a fixed text the first time that it applies."""
        if text not in self._advised:
            self._advised.add(text)
            self.always(text, logging.WARNING)

    def advise(self, problem: str, config_line: str) -> None:
        """Name, once, the line of config by which the operator can allow what was refused."""
        if config_line not in self._advised and len(self._advised) < _MOST_ADVICE_LINES:
            self._advised.add(config_line)
            logger.warning(
                "Server %s: %s. To allow that, set this under [servers.%s]: %s",
                *(self.name, shorten(problem), self.name, shorten(config_line)),
            )
