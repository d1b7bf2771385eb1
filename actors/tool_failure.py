"""From a tool's exception to what the model is told, and what the log is."""

import re
import traceback

from tarry.actors.ports import ToolOutput
from tarry.messages.history import Text
from tarry.messages.text import clean

_TRACEBACK_LINES = 100  # The log gets so many from each end of a traceback.
_TRACEBACK_LINE_CHARS = 4_000
_ERROR_CHARS = 10_000
_LAST_WORD = re.compile(r"(?<=[^\w+/%.~-])[\w+/%.~-]{1,500}\Z")
# These are the words of asyncio and of trio when code that needs asyncio runs without it.
_SIGNS_OF_ASYNCIO = ("no running event loop", "trio.run received unrecognized yield message")
_NEEDS_ASYNCIO = "\nThe tool uses asyncio, so it must be an async function with @tarry.on_asyncio."


def failure(error: BaseException) -> ToolOutput:
    """The error result for an exception that a tool has raised. This function never raises."""
    lines = [_cut(line, _TRACEBACK_LINE_CHARS, "…\n") for line in traceback.format_exception(error)]
    if len(lines) > 2 * _TRACEBACK_LINES:
        lines[_TRACEBACK_LINES:-_TRACEBACK_LINES] = ["…\n"]
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    try:
        message = str.__str__(str(error))[:_ERROR_CHARS]
    except BaseException:  # The user's `__str__` may raise anything, even SystemExit.
        message = "(its message cannot be shown)"
    needs_asyncio = isinstance(error, RuntimeError | TypeError) and message.startswith(
        _SIGNS_OF_ASYNCIO
    )
    hint = _NEEDS_ASYNCIO if needs_asyncio else ""
    shown = Text(_cut(f"{type(error).__name__}: {message}", _ERROR_CHARS - len(hint), "…") + hint)
    return ToolOutput((shown,), is_error=True, traceback=clean("".join(lines)))


def _cut(text: str, most_chars: int, ending: str) -> str:
    """Cut between words. Secrets are masked later, and half of one would not be recognised."""
    if len(text) <= most_chars:
        return text
    return _LAST_WORD.sub("", text[: most_chars - len(ending)]) + ending
