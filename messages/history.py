"""What a history is made of, in a form that belongs to no provider."""

import binascii
from collections.abc import Iterable
from typing import Any, Generic, Literal, TypeVar

import attrs

from tarry.messages import json, limits
from tarry.messages.errors import InvalidInputError
from tarry.messages.text import clean, clean_json

T_co = TypeVar("T_co", covariant=True)


@attrs.frozen
class Text:
    """A block of text."""

    text: str = attrs.field(converter=clean)


@attrs.frozen
class Image:
    """An image, with its data in base64."""

    media_type: str
    data: str


def _clean_name(name: str | None) -> str | None:
    """A file name that is not UTF-8 has lone surrogates. `check_content` refuses other types."""
    return clean(name) if isinstance(name, str) else name


@attrs.frozen
class Document:
    """A PDF or a text file, with its data in base64."""

    media_type: str
    data: str
    name: str | None = attrs.field(default=None, converter=_clean_name)

    def decode(self) -> bytes:
        """The file's bytes. Raises `ValueError` unless `data` is base64, which may have lines."""
        return binascii.a2b_base64(self.data.replace("\n", "").replace("\r", ""), strict_mode=True)


@attrs.frozen
class Thinking:
    """A provider's reasoning block, which goes back to the same model exactly or not at all."""

    model: str
    block: dict[str, Any] = attrs.field(converter=clean_json)

    @property
    def is_signed(self) -> bool:
        """Whether it holds only after the very request that led to it, as Anthropic's blocks do."""
        return self.block.get("type") in ("thinking", "redacted_thinking")


@attrs.frozen
class ToolCall:
    """A model's request to run a tool."""

    id: str  # The host makes this id. A provider's own id is never used.
    name: str = attrs.field(converter=clean)
    arguments: dict[str, Any] = attrs.field(converter=clean_json)
    problem: str | None = None  # Why the call must not run, such as arguments that were cut off.


Block = Text | Image | Document | Thinking | ToolCall


def check_content(blocks: Iterable[object]) -> None:
    """Raises `InvalidInputError` unless a user's code has given blocks that can be stored."""
    for block in blocks:
        if isinstance(block, Image):
            parts = block.media_type, block.data
            if not all(isinstance(part, str) and part.isascii() for part in parts):
                raise InvalidInputError(
                    "an Image takes its media type and its data as text, with the data in base64, "
                    "as from base64.b64encode(data).decode()"
                )
        elif isinstance(block, Document):
            _check_document(block)
        elif not isinstance(block, Text) or not isinstance(block.text, str):
            raise InvalidInputError("content may hold only text, image and document blocks")


def _check_document(document: Document) -> None:
    kind, most = document.media_type, limits.MEDIA_TYPE_CHARS
    if not (isinstance(kind, str) and kind.isascii() and kind.isprintable() and len(kind) <= most):
        raise InvalidInputError(
            f"a document's media type must be ASCII text of up to {most} characters, such as "
            "application/pdf or text/csv"
        )
    name, most = document.name, limits.FILE_NAME_CHARS
    if name is not None and not (isinstance(name, str) and len(name) <= most):
        raise InvalidInputError(f"a document's name must be text of up to {most} characters")
    try:
        document.decode()
    except (AttributeError, TypeError, ValueError):
        raise InvalidInputError(
            "a document takes its data as text in base64, as from base64.b64encode(data).decode()"
        ) from None


# A "notice" is the host speaking. A "summary" stands in for older entries.
Role = Literal["user", "assistant", "tool", "notice", "summary"]
# The config can limit which tools the text of these kinds of source may lead to.
OUTSIDE_SOURCES = ("webhook:", "server:", "token:", "chat:")
RECALL_TOOLS = ("search_history", "read_entry")  # These read the history of their own address.
Ending = Literal["replied", "silent", "cancelled", "stopped", "cut_off", "refused"]


@attrs.frozen
class Channel:
    """Where a message came from, and where its reply goes. `server` may also name a plugin."""

    server: str
    id: str
    message_id: str | None = None
    thread_id: str | None = None

    @property
    def key(self) -> str:
        """The server, channel and thread as one string. A turn answers writes of only one key."""
        thread = [self.thread_id] if self.thread_id else []
        return json.dumps([self.server, self.id, *thread]).decode()

    @classmethod
    def from_key(cls, key: str) -> "Channel":
        server, id, *thread = json.loads(key)
        return cls(server, id, thread_id=thread[0] if thread else None)


@attrs.frozen
class Usage:
    """The tokens that one model call took."""

    input_tokens: int = 0  # This count includes the cached tokens.
    output_tokens: int = 0  # This count includes the reasoning.
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    long_cache_write_tokens: int = 0  # So many of those are cached for an hour, which costs more.
    # These say that the call was served at another price, as "flex" or "fast".
    service_tier: str | None = None
    speed: str | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@attrs.frozen
class Message:
    """One item of a history: a write, a model's answer, a tool's result, a notice or a summary."""

    role: Role
    content: tuple[Block, ...] = ()
    # These fields belong to a write.
    sender: str | None = None
    # A source is "api", "server:NAME", "webhook:NAME", "schedule:NAME" or "agent:ADDRESS", for
    # example.
    source: str = "api"
    tags: tuple[str, ...] = ()
    channel: Channel | None = None
    hops: int = 0  # How many agents have passed the message on.
    timezone: str | None = None  # The write's time is shown in this zone, and not in the agent's.
    # A turn that reads the write runs the `approved` call, unless its approval has been withdrawn.
    approved: ToolCall | None = None
    approval_id: str | None = None
    output_schema: dict[str, Any] | None = None  # The reply must be JSON that fits this schema.
    traceparent: str | None = None  # This is the W3C trace context in which it was sent.
    # A write or a tool's result may pass on text from these outside sources.
    origins: tuple[str, ...] = ()
    # These fields belong to a tool's result.
    call_id: str | None = None
    is_error: bool = False
    # This field belongs to a model's answer.
    usage: Usage | None = None
    # These fields belong to the entry that closes a turn.
    ending: Ending | None = None
    reply_id: str | None = None
    has_output: bool = False  # The text is JSON that fits the schema of a typed ask.
    # These fields belong to a write from a chat. If `channel` does not have the platform's id for
    # the message that the write brings or refers to, `message_id` has it.
    message_id: str | None = None
    note: str | None = None  # The host adds these words to the write's header.

    @property
    def text(self) -> str:
        content = self.content
        if len(content) == 1 and type(content[0]) is Text:  # Most messages are one text.
            return content[0].text
        return "\n".join([block.text for block in content if type(block) is Text])

    @property
    def all_origins(self) -> tuple[str, ...]:
        """Every outside source whose text this may hold, its own included."""
        if self.source.startswith(OUTSIDE_SOURCES):
            return (self.source, *self.origins)
        return self.origins

    @property
    def calls(self) -> list[ToolCall]:
        content = self.content
        if len(content) == 1 and type(content[0]) is Text:
            return []
        return [block for block in content if type(block) is ToolCall]


@attrs.frozen
class Entry:
    """A message at its place in a history. `seq` rises, with gaps where a write was removed."""

    seq: int
    at: float  # When the message was accepted or produced, in seconds since the epoch.
    message: Message
    write_id: str | None = None
    wakes: bool = False  # The entry is a write that asked for a turn.
    coalesced: bool = False  # The entry is a write that came with a coalescing key.
    late_seconds: float = 0.0  # How long the write waited in the queue.

    @property
    def role(self) -> Role:
        return self.message.role

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def content(self) -> tuple[Block, ...]:
        return self.message.content


@attrs.frozen
class Masks:
    """The entries that one model's provider has rejected."""

    model: str
    masked: tuple[int, ...] = ()  # A marker stands in for each of these.
    imageless: tuple[int, ...] = ()  # A marker stands in for their images and documents.


@attrs.frozen
class Hidden:
    """A stretch of a history that a person has taken out of the model's reach."""

    first: int
    last: int
    head: int  # The history ended at this seq when that was done.
    is_undo: bool = False  # Only a turn's own entries are taken. The writes among them stay.

    def covers(self, seq: int, *, is_write: bool) -> bool:
        return self.first <= seq <= self.last and not (self.is_undo and is_write)


@attrs.frozen
class View:
    """Which part of a history goes into requests. The entries themselves never change."""

    floor: int = 0  # Entries up to this seq are left out.
    summary: int = 0  # The entry at this seq stands in for those that are left out.
    reset: int = 0  # Entries up to this seq are out of the model's reach, even for a search.
    hidden: tuple[Hidden, ...] = ()  # These are in the order in which they were made.
    masks: tuple[Masks, ...] = ()
    # Format 1 stored masks without their model, so these two hold for every model.
    masked: tuple[int, ...] = ()
    imageless: tuple[int, ...] = ()
    # Up to this seq, thinking blocks that are signed with all that came before them are dropped.
    thinking_floor: int = 0
    reasoning_floor: int = 0  # Up to this seq, all thinking blocks are dropped.
    # If a provider has refused requests that fit the configured budget, this is the smaller token
    # budget that the entries get. The field's name is part of the stored format.
    room_tokens: int = 0

    def hides(self, entry: Entry) -> bool:
        is_write = entry.write_id is not None
        return any(each.covers(entry.seq, is_write=is_write) for each in self.hidden)

    def may_quote_hidden(self, seq: int) -> bool:
        """Whether a summary or a search at this seq could still see what is hidden now."""
        return any(each.first < seq <= each.head for each in self.hidden)


@attrs.frozen
class Reply:
    """How a turn ended. `text` is empty unless `ending` is "replied"."""

    id: str
    agent: str
    text: str
    in_reply_to: tuple[str, ...]
    ending: Ending = "replied"
    output: Any = None  # This is the JSON value that answers a typed ask.


@attrs.frozen
class TypedReply(Reply, Generic[T_co]):
    """The reply to `ask(..., output=T)`. Its `output` is a `T`."""

    output: T_co = attrs.field(default=None)
