"""The host's log on stderr: rich on a terminal, else plain lines or JSON lines."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from tarry.messages import json
from tarry.messages.codec import iso_time
from tarry.messages.text import clean, printable

_SHORTEST_SECRET = 8  # Hiding a shorter one would blank out ordinary words.


def secrets_in(value: Any, *, secret: bool = False) -> Iterator[str]:
    """The strings of a config that its classes keep out of their `repr`."""
    if isinstance(value, str):
        if secret:
            yield value
    elif attrs.has(type(value)):
        for field in attrs.fields(type(value)):
            yield from secrets_in(getattr(value, field.name), secret=secret or not field.repr)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from secrets_in(item, secret=secret)


class LogFormatter(logging.Formatter):
    """A formatter that hides the secrets that it has been told of.

    It also escapes control codes, so that no message can pass for another record or steer the
    terminal.
    """

    def __init__(self, style: str) -> None:
        super().__init__()
        self._log_style = style
        self._secrets: set[str] = set()

    def hide(self, *secrets: str) -> None:
        self._secrets.update(each for each in secrets if len(each) >= _SHORTEST_SECRET)

    def format(self, record: logging.LogRecord) -> str:
        message = self._redact(record.getMessage())
        trace = self._redact(self.formatException(record.exc_info)) if record.exc_info else ""
        at = iso_time(record.created)
        if self._log_style == "json":
            level = record.levelname.lower()
            fields = {"at": at, "level": level, "logger": record.name, "message": message}
            return json.lenient_dumps(fields | ({"traceback": trace} if trace else {}))
        text = printable(message).replace("\n", "\\n")
        text += "".join(f"\n    {line}" for line in printable(trace).splitlines())
        return (
            text if self._log_style == "rich" else f"{at} {record.levelname} {record.name}: {text}"
        )

    def _redact(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "[hidden]")
        return clean(text)


def start_logging(style: str, level: str) -> LogFormatter:
    """Send the log to stderr. `style` is "rich", "plain" or "json"."""
    handler: logging.Handler = logging.StreamHandler()
    if style == "rich":
        from rich.console import Console
        from rich.logging import RichHandler

        handler = RichHandler(console=Console(stderr=True), show_path=False, log_time_format="%X")
    formatter = LogFormatter(style)
    handler.setFormatter(formatter)
    # Libraries log whole URLs below WARNING, and a webhook's URL is a secret.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("tarry").setLevel(level.upper())
    logging.captureWarnings(True)
    return formatter
