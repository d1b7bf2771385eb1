"""The host's log on stderr: rich on a terminal, else plain lines or JSON lines."""

import logging
import os

from tarry.messages import json
from tarry.messages.codec import iso_time
from tarry.messages.config import Config
from tarry.messages.secrets import Secrets, find_secrets, private_settings
from tarry.messages.text import clean, printable


def secrets_in(config: Config) -> list[str]:
    """What to keep out of the log: the secrets, and every other setting that might be one."""
    return [*find_secrets(config, os.environ), *[value for _, value in private_settings(config)]]


class LogFormatter(logging.Formatter):
    """A formatter that hides the secrets that it has been told of.

    It also escapes control codes, so that no message can pass for another record or steer the
    terminal.
    """

    def __init__(self, style: str) -> None:
        super().__init__()
        self._log_style = style
        self._secrets = Secrets()

    def hide(self, *secrets: str) -> None:
        self._secrets.add(*secrets)

    def format(self, record: logging.LogRecord) -> str:
        message = self._redact(record.getMessage())
        trace = self.formatException(record.exc_info) if record.exc_info else record.exc_text
        trace = self._redact(trace or "")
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
        return clean(self._secrets.mask(text))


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
