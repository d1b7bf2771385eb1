"""From OpenAI-style chat messages to a history that the audit and every provider take.

In such a history, the results of a round's calls come straight after the calls, every turn has an
entry that ends it, no text is blank, and the agent does not speak first.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Literal

import attrs
import msgspec

from tarry.messages import limits, results
from tarry.messages.codec import to_json
from tarry.messages.errors import InvalidInputError, TooLargeError
from tarry.messages.history import (
    OUTSIDE_SOURCES,
    RECALL_TOOLS,
    Block,
    Document,
    Entry,
    Image,
    Message,
    Text,
    ToolCall,
    check_content,
)
from tarry.messages.text import clean, parse_json

MOST_MESSAGES = 50_000
_MOST_ORIGINS = 100
_TOOL_NAME_CHARS = 64
_NOT_IN_TOOL_NAME = re.compile(r"[^\w-]", re.ASCII)
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w-]+=[\w.-]+)*;base64,", re.ASCII)
_AGENT_BEGINS = "This conversation begins with a message of yours."
_TURN_ENDS = "This turn ended without an answer."
_NO_RESULT = "The outcome is unknown: the history was exported before this call had its result."


class _Function(msgspec.Struct):
    """The tool that a call names. OpenAI gives the arguments as JSON text."""

    name: str
    arguments: str | dict[str, Any] | None = None


class _Call(msgspec.Struct):
    """One of an answer's `tool_calls`."""

    id: str
    function: _Function


class _Given(msgspec.Struct):
    """One message. Fields that are not named here are ignored, as clients add many of their own."""

    role: Literal["user", "assistant", "tool", "system", "developer"]
    content: str | list[dict[str, Any]] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    function_call: Any = None
    # An export adds the remaining fields.
    seq: int | None = None
    at: datetime | None = None
    kind: str | None = None
    ending: str | None = None
    origins: list[str] | None = None
    hidden: bool = False
    before_reset: bool = msgspec.field(default=False, name="beforeReset")
    may_quote_hidden: bool = msgspec.field(default=False, name="mayQuoteHidden")
    is_error: bool = msgspec.field(default=False, name="isError")


def history_from(
    messages: Sequence[object], *, source: str, now: float, new_id: Callable[[], str]
) -> list[Entry]:
    """The entries, with seqs from 1. Raises `InvalidInputError`, which names the bad message."""
    if len(messages) > MOST_MESSAGES:
        raise TooLargeError(f"there are {len(messages)} messages, and the limit is {MOST_MESSAGES}")
    history = _History(source, now, new_id)
    for index, fields in enumerate(messages):
        try:
            history.add(msgspec.convert(fields, _Given), index)
        except (msgspec.ValidationError, InvalidInputError) as error:
            kind = TooLargeError if isinstance(error, TooLargeError) else InvalidInputError
            raise kind(f"messages[{index}]: {error}") from None
    return history.finish()


def write_from(fields: object, index: int) -> tuple[tuple[Block, ...], str | None]:
    """The content and the sender of the message that is to get an answer."""
    try:
        given = msgspec.convert(fields, _Given)
        if given.role != "user":
            raise InvalidInputError(f"the last message must have the role user, not {given.role}")
        if not (content := _content(given.content)):
            raise InvalidInputError("it is empty")
        return content, _name_of(given)
    except (msgspec.ValidationError, InvalidInputError) as error:
        raise InvalidInputError(f"messages[{index}]: {error}") from None


@attrs.define
class _History:
    """Owns the entries that have been made so far, and the calls that wait for their results."""

    _source: str
    _now: float
    _new_id: Callable[[], str]
    _entries: list[Entry] = attrs.Factory(list)
    _origins: set[str] = attrs.Factory(set)
    _open_calls: dict[str, str] = attrs.Factory(dict)  # The given id leads to the host's own.
    _recalls: set[str] = attrs.Factory(set)  # These calls, by the host's ids, read the history.
    _calls_index: int = 0  # The open calls are those of this message.
    _are_calls_exported: bool = False

    def add(self, given: _Given, index: int) -> None:
        if given.before_reset:
            return
        origins = self._note_origins(given)  # What was hidden may have shaped what was not.
        if given.hidden or given.kind == "summary":
            return
        if given.role != "tool" and self._open_calls:
            raise InvalidInputError(f"it comes too early, as {self._missing_result}")
        if given.role != "assistant" and given.tool_calls:
            raise InvalidInputError("only an assistant's message may have tool_calls")
        content = _content(given.content)
        if given.role == "assistant":
            message = self._answer(given, content, index)
        elif given.role == "tool":
            message = self._result(given, content)
        else:
            message = self._write(given, content)
        if message is None:
            return
        if (size := len(to_json(message))) > limits.WRITE_BYTES:
            raise TooLargeError(f"it has {size} bytes, and the limit is {limits.WRITE_BYTES}")
        if not self._entries and message.role == "assistant":
            self._append(Message("notice", (Text(_AGENT_BEGINS),)), given.at)
        self._append(attrs.evolve(message, origins=origins), given.at)

    def finish(self) -> list[Entry]:
        if self._open_calls and not self._are_calls_exported:
            raise InvalidInputError(f"the messages end too early, as {self._missing_result}")
        for id in self._open_calls.values():
            self._append(Message("tool", (Text(_NO_RESULT),), call_id=id, is_error=True), None)
        entries = self._entries
        if not entries:
            return []
        last = max((n for n, entry in enumerate(entries) if not entry.write_id), default=None)
        if last is not None and entries[last].role == "tool":
            end = Message("notice", (Text(_TURN_ENDS),), ending="stopped", reply_id=self._reply())
            entries.insert(last + 1, Entry(0, entries[last].at, end))
        # The last entry carries the marks of the messages that were left out too.
        marked = attrs.evolve(entries[-1].message, origins=tuple(sorted(self._origins)))
        entries[-1] = attrs.evolve(entries[-1], message=marked)
        return [attrs.evolve(entry, seq=seq) for seq, entry in enumerate(entries, 1)]

    @property
    def _missing_result(self) -> str:
        id = next(iter(self._open_calls))[:100]
        return f"the call {id!r} of messages[{self._calls_index}] has no result"

    def _reply(self) -> str:
        return f"reply_{self._new_id()}"

    def _note_origins(self, given: _Given) -> tuple[str, ...]:
        """A mark can only restrict an address, so those that an export names are believed."""
        named = {clean(each) for each in (self._source, *(given.origins or ()))}
        origins = sorted(each for each in named if each.startswith(OUTSIDE_SOURCES))
        self._origins.update(origins)
        if len(self._origins) > _MOST_ORIGINS or any(len(o) > limits.ID_CHARS for o in origins):
            raise InvalidInputError(
                f"a history may have {_MOST_ORIGINS} origins, of {limits.ID_CHARS} characters each"
            )
        return tuple(origins)

    def _append(self, message: Message, date: datetime | None) -> None:
        at = min(max(date.timestamp(), 0.0), self._now) if date and date.tzinfo else self._now
        write_id = f"import-{self._new_id()}" if message.role == "user" else None
        self._entries.append(Entry(0, at, message, write_id))

    def _write(self, given: _Given, content: tuple[Block, ...]) -> Message | None:
        """A system message becomes a write, since no sender may speak with the host's voice."""
        if not content:
            if given.role != "user":
                return None
            raise InvalidInputError("it is empty")
        name = _name_of(given)
        return Message("user", content, name if given.role == "user" else "system", self._source)

    def _result(self, given: _Given, content: tuple[Block, ...]) -> Message:
        if given.tool_call_id not in self._open_calls:
            id = given.tool_call_id and given.tool_call_id[:100]
            raise InvalidInputError(f"its tool_call_id, {id!r}, names no call that lacks a result")
        call_id = self._open_calls.pop(given.tool_call_id or "")
        if given.may_quote_hidden and call_id in self._recalls:
            content = (Text(results.STALE),)
        return Message("tool", content, call_id=call_id, is_error=given.is_error)

    def _answer(self, given: _Given, content: tuple[Block, ...], index: int) -> Message | None:
        if given.function_call is not None:
            raise InvalidInputError("function_call is not supported. Use tool_calls")
        if not all(type(block) is Text for block in content):
            raise InvalidInputError("an assistant's content may hold only text")
        content = content or _content(given.refusal)
        if not given.tool_calls:
            if not content:
                return None
            ending: Any = given.ending if given.ending in ("silent", "cut_off") else "replied"
            # In an export, a name marks a person's reply. Other programs put a bot's name there.
            person = _name_of(given) if given.seq is not None else None
            # The store knows a person's reply by its id, and an undo leaves such a reply alone.
            reply_id = f"said_{self._new_id()}" if person else self._reply()
            return Message("assistant", content, person, ending=ending, reply_id=reply_id)
        self._calls_index, self._are_calls_exported = index, given.seq is not None
        return Message("assistant", (*content, *map(self._call, given.tool_calls)))

    def _call(self, call: _Call) -> ToolCall:
        """Providers differ in the ids and the names that they take, so both are made plain."""
        if call.id in self._open_calls:
            raise InvalidInputError(f"two of its calls have the id {call.id[:100]!r}")
        arguments = call.function.arguments or {}
        problem = f"the arguments of the call {call.id[:100]!r} are not a JSON object"
        try:
            parsed = parse_json(arguments) if isinstance(arguments, str) else arguments
        except InvalidInputError as error:
            raise InvalidInputError(f"{problem}: {error}") from None
        if not isinstance(parsed, dict):
            raise InvalidInputError(problem)
        id = self._open_calls[call.id] = f"call_{self._new_id()}"
        name = _NOT_IN_TOOL_NAME.sub("_", call.function.name[:_TOOL_NAME_CHARS]) or "_"
        if name in RECALL_TOOLS:
            self._recalls.add(id)
        return ToolCall(id, name, parsed)


def _name_of(given: _Given) -> str | None:
    if len(given.name or "") > limits.SENDER_CHARS:
        raise InvalidInputError(f"name must be text of up to {limits.SENDER_CHARS} characters")
    return given.name and clean(given.name)


def _content(content: str | list[dict[str, Any]] | None) -> tuple[Block, ...]:
    """The blocks, without blank text, which providers reject."""
    blocks = [Text(content)] if isinstance(content, str) else list(map(_block, content or ()))
    check_content(blocks)
    return tuple(block for block in blocks if not isinstance(block, Text) or block.text.strip())


def _block(part: dict[str, Any]) -> Block:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return Text(text)
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return Image(*_read_data_url(url, "an image's url"))
        case {"type": "file", "file": {"file_data": str(url)} as file}:
            return Document(*_read_data_url(url, "a file's file_data"), file.get("filename"))
    raise InvalidInputError(
        f"a content part of the type {str(part.get('type'))[:50]!r} cannot be read. A part is "
        "text with text, image_url with image_url.url, or file with file.file_data"
    )


def _read_data_url(url: str, what: str) -> tuple[str, str]:
    """The media type, and the data in base64."""
    found = _DATA_URL.match(url)
    if not found:
        raise InvalidInputError(
            f"{what} must have the form data:TYPE;base64,DATA. The host fetches no URL"
        )
    data = url[found.end() :].replace("\n", "").replace("\r", "")
    try:
        b64decode(data, validate=True)
    except ValueError:
        raise InvalidInputError(f"the data in {what} is not base64") from None
    return found[1], data
