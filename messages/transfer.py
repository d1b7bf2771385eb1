"""The list of addresses, and a history as it is exported and imported."""

from typing import Any, Literal

import attrs

from tarry.messages import json
from tarry.messages.errors import InvalidInputError

Format = Literal["json", "markdown"]


@attrs.frozen(kw_only=True)
class ListedAddress:
    """An address that has something stored, whether it is awake or asleep."""

    address: str
    entries: int  # A fork's count includes the entries that it shares.
    queued: int
    # This is the date of its newest entry or queued write, in ISO 8601. A new fork has none.
    last_activity_at: str | None = None
    paused: bool
    fork_of: str | None = None


@attrs.frozen
class Export:
    """One page of an export. If there is more, `next` is the `after` of the next page."""

    messages: list[dict[str, Any]] | None = None
    markdown: str | None = None
    next: int | None = None


@attrs.define
class ExportWriter:
    """Turns the pages of one export, which it must be given in order, into one file's bytes."""

    _format: Format
    _has_begun: bool = False

    def part(self, messages: list[dict[str, Any]] | None, markdown: str | None) -> bytes:
        if self._format == "markdown":
            return (markdown or "").encode()
        # Control codes are escaped, since the file may be printed to a terminal.
        items = json.lenient_dumps(messages or [])[1:-1].encode()
        start = b"," * bool(items) if self._has_begun else b'{"messages":['
        self._has_begun = True
        return start + items

    def end(self) -> bytes:
        return b"]}\n" if self._format == "json" else b""


def messages_in(file: bytes) -> list[Any]:
    """The messages of a file that has a list of them, or an object with `messages`."""
    try:
        found = json.lenient_loads(file)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"the file is not JSON: {error}") from None
    messages = found.get("messages") if isinstance(found, dict) else found
    if not isinstance(messages, list):
        raise InvalidInputError('the file must have a list of messages, or {"messages": [...]}')
    return messages
