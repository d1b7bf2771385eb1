"""Reading the text files that people write for an agent."""

import codecs
from pathlib import Path

MOST_BYTES = 1 << 20


class UnreadableError(Exception):
    """A file gives no text. The message is the rest of a sentence that starts with its name."""


def read_text(path: Path) -> str:
    """Read UTF-8, or the UTF-16 that Windows saves. This blocks. Raises `UnreadableError`."""
    try:
        if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
            raise UnreadableError("is not a regular file")
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except FileNotFoundError:
        raise UnreadableError("does not exist") from None
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise UnreadableError(f"cannot be read: {why}") from None
    if len(data) > MOST_BYTES:
        raise UnreadableError("is larger than 1 MiB")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableError(f"is not UTF-8 text (line {line})") from None
    if "\0" in text:
        raise UnreadableError("is not UTF-8 text (it has a NUL)")
    return text.replace("\r\n", "\n").replace("\r", "\n")
