"""What a history is made of, in a form that belongs to no provider."""

from collections.abc import Iterable
from typing import Any, Literal

import attrs
import orjson

from tarry.messages.errors import InvalidInputError
from tarry.messages.text import clean, clean_json


@attrs.frozen
class Text:
    text: str = attrs.field(converter=clean)


@attrs.frozen
class Image:
    media_type: str
    data: str  # Base64.


@attrs.frozen
class Thinking:
    """A provider's reasoning block, which goes back to the same model exactly or not at all."""

    model: str
    block: dict[str, Any] = attrs.field(converter=clean_json)


@attrs.frozen
class ToolCall:
    id: str  # The host's own, never the provider's.
    name: str = attrs.field(converter=clean)
    arguments: dict[str, Any] = attrs.field(converter=clean_json)
    problem: str | None = None  # Why the call must not run, such as arguments that were cut off.


Block = Text | Image | Thinking | ToolCall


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
        elif not isinstance(block, Text) or not isinstance(block.text, str):
            raise InvalidInputError("content may hold only text and image blocks")


# A notice is the host speaking. A summary stands in for older entries.
Role = Literal["user", "assistant", "tool", "notice", "summary"]
Ending = Literal["replied", "silent", "cancelled", "stopped"]


@attrs.frozen
class Channel:
    """A place on an MCPL server that a message came from, and that its reply goes to."""

    server: str
    id: str
    message_id: str | None = None
    thread_id: str | None = None

    @property
    def key(self) -> str:
        """One string for all that decides who sees a reply. A turn answers only one key."""
        thread = [self.thread_id] if self.thread_id else []
        return orjson.dumps([self.server, self.id, *thread]).decode()

    @classmethod
    def from_key(cls, key: str) -> "Channel":
        server, id, *thread = orjson.loads(key)
        return cls(server, id, thread_id=thread[0] if thread else None)


@attrs.frozen
class Usage:
    input_tokens: int = 0  # All of them, the cached ones included.
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@attrs.frozen
class Message:
    role: Role
    content: tuple[Block, ...] = ()
    # Of a write:
    sender: str | None = None
    source: str = "api"  # Or "server:NAME", "webhook:NAME", "schedule:NAME", "agent:ADDRESS".
    tags: tuple[str, ...] = ()
    channel: Channel | None = None
    hops: int = 0  # How many agents passed it on.
    approved: ToolCall | None = None  # A call that a person allowed. Reading the write runs it,
    approval_id: str | None = None  # unless this approval has been withdrawn by then.
    # Of a tool's result:
    call_id: str | None = None
    is_error: bool = False
    # Of a model's answer:
    usage: Usage | None = None
    # Of the entry that closes a turn:
    ending: Ending | None = None
    reply_id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join([block.text for block in self.content if type(block) is Text])

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.content if type(block) is ToolCall]


@attrs.frozen
class Entry:
    """A message at its place in a history. `seq` rises, with gaps where a write was removed."""

    seq: int
    at: float  # When it was accepted or produced, in seconds since the epoch.
    message: Message
    write_id: str | None = None
    wakes: bool = False  # It is a write that asked for a turn.
    coalesced: bool = False  # It is a write that came under a key.
    late_seconds: float = 0.0  # How long it waited in the queue.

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
class View:
    """Which part of a history goes into requests. The entries themselves never change."""

    floor: int = 0  # Entries up to here are left out,
    summary: int = 0  # and the entry at this seq stands in for them.
    masked: tuple[int, ...] = ()  # Entries that a provider rejected, shown as a marker.
    imageless: tuple[int, ...] = ()  # Entries whose images it rejected.
    thinking_floor: int = 0  # Thinking blocks up to here are dropped.
    room_tokens: int = 0  # What the entries may take, if the provider takes less than the budget.


@attrs.frozen
class Reply:
    """How a turn ended. `text` is empty unless `ending` is "replied"."""

    id: str
    agent: str
    text: str
    in_reply_to: tuple[str, ...]
    ending: Ending = "replied"
