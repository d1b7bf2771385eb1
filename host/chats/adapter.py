"""What the chats' logic asks of a platform, and what a platform's adapter hands to it.

An adapter only translates. It turns the platform's events into the classes here, and a `Post` into
a call of the platform's API. It stores nothing, and decides nothing about who is heard, which
address gets a message or whether that wakes an agent.

A *room* is a channel, a group or a direct chat. The ids of rooms, threads, messages and people are
the platform's own, as text.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, NoReturn

import attrs

from tarry.messages.errors import TarryError
from tarry.plugin import Finding, ReadBody

# refused      The platform does not take the token, or the token lacks a scope.
# too_fast     The platform has a rate limit.
# gone         The room does not exist, or the bot may not use it.
# rejected     The platform will never take this very request.
# unreachable  Anything else. The request may have taken effect, and waiting may mend it.
Failure = Literal["refused", "too_fast", "gone", "rejected", "unreachable"]


class ChatError(TarryError):
    """A call of a platform has failed. The message holds no token and no URL."""

    def __init__(
        self, kind: Failure, message: str, retry_after_seconds: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after_seconds = retry_after_seconds


@attrs.frozen
class Person:
    """Whoever wrote a message or pressed a button."""

    id: str  # `allow` and `approvers` are matched against this, and never against the name.
    name: str | None = None
    is_bot: bool = False

    @property
    def label(self) -> str:
        return f"{self.name} ({self.id})" if self.name and self.name != self.id else self.id


@attrs.frozen
class File:
    """An image or a document that came with a message, and has not been downloaded."""

    reference: str = attrs.field(repr=False)  # The adapter finds the file by this.
    media_type: str
    name: str | None = None
    size_bytes: int | None = None


@attrs.frozen(kw_only=True)
class Said:
    """A message of anyone but the bot. It is harmless to hand one over twice."""

    room: str
    id: str
    author: Person
    text: str
    files: Sequence[File] = ()
    is_direct: bool = False
    thread: str | None = None  # The id of the thread's first message, or any other lasting name.
    replies_to: str | None = None  # The id of the message that it answers.
    mentions_us: bool = False
    answers_us: bool = False  # The platform itself says that it answers one of the bot's messages.
    # The platform cannot say what a message answers, so it counts as answering the one before it
    # in its thread.
    answers_latest: bool = False


@attrs.frozen
class Edited:
    """A message as it is after an edit. `said` has the original's id, and the editor as author."""

    said: Said
    edit_id: str  # No other edit of the message has this id.


@attrs.frozen
class Deleted:
    """A message has been deleted."""

    room: str
    id: str


@attrs.frozen
class Echo:
    """One of the bot's own posts has come back, with the `Post.key` that it was sent under."""

    room: str
    id: str
    key: str
    thread: str | None = None


@attrs.frozen(kw_only=True)
class Pressed:
    """Someone has pressed a button on a message, or has reacted with a thumb."""

    room: str
    message_id: str
    person: Person
    decision: Literal["approve", "deny"]
    approval_id: str | None = None  # A button carries this, and a reaction cannot.
    reference: str | None = attrs.field(default=None, repr=False)  # It is for `answer_press`.


@attrs.frozen
class Malformed:
    """An event that the adapter cannot make sense of. It is set aside, and the cursor goes on."""

    problem: str
    raw: bytes


@attrs.frozen
class Missed:
    """Some messages are out of reach, as in a gap that cannot be filled. It raises an alert."""

    why: str  # This is a sentence.
    room: str | None = None


@attrs.frozen
class Encrypted:
    """A room's messages cannot be read, as they are encrypted."""

    room: str


Event = Said | Edited | Deleted | Echo | Pressed | Malformed | Missed | Encrypted


@attrs.frozen(kw_only=True)
class Inbox:
    """Where an adapter hands in what it receives. It lets any error of these functions through."""

    # `take(events, cursor)` returns once the events are on disk, in order, and then the cursor if
    # one is given. Only then may the adapter acknowledge them.
    take: Callable[[Sequence[Event], str | None], Awaitable[None]]
    hears: Callable[[Person], bool]  # It says whether `allow` has the person.
    # It gives each room and thread that has had a message since a date, the latest first.
    threads_since: Callable[[float], Awaitable[list[tuple[str, str]]]]


@attrs.frozen(kw_only=True)
class Post:
    """One message to send. Its text is Markdown that fits, and must not be able to ping anyone."""

    room: str
    text: str
    key: str  # Every attempt at this message has the same key.
    thread: str | None = None
    replies_to: str | None = None  # The id of the message that asked.
    approval_id: str | None = None  # The message asks for this approval, and gets its buttons.
    # If this date is set, an attempt at or after it may have arrived without the host knowing.
    maybe_sent_since: float | None = None


class Adapter:
    """One `[chats.NAME]` table's way to its platform. Every method may raise `ChatError`.

    Only `receive` is limited to one host at a time. The rest must work without it.
    """

    part_chars: int  # A post's Markdown has at most this many UTF-16 units.
    typing_seconds: float  # Typing is shown anew this often.
    how_to_decide = ""  # A platform with no buttons adds this to a request for approval.
    has_drafts = False
    takes_hook = False

    async def receive(self, cursor: str | None, inbox: Inbox) -> NoReturn:
        """Hand in all that has come since the cursor, in order, and then each event as it comes.

        With no cursor, the chat is new, and what was said before is left alone. After an error,
        this is called again with the cursor that was last stored. It calls `inbox.take`, with no
        events if need be, as soon as it knows that the connection works.
        """
        raise NotImplementedError

    async def receive_hook(
        self, headers: Mapping[str, str], read_body: ReadBody, inbox: Inbox
    ) -> object:
        """Answer `POST /hooks/NAME` on any host, if `takes_hook` is set."""
        raise NotImplementedError

    async def post(self, post: Post) -> str:
        """Make one attempt to send a message, and return its id."""
        raise NotImplementedError

    async def replace(self, message_id: str, post: Post) -> None:
        """Change the text of one of the bot's messages, and take away its buttons."""
        raise NotImplementedError

    async def show_typing(self, room: str, thread: str | None, is_typing: bool) -> None:
        raise NotImplementedError

    async def show_draft(self, room: str, thread: str | None, number: int, text: str) -> None:
        """Show an unfinished answer in a direct chat, in a form that vanishes by itself."""
        raise NotImplementedError

    async def answer_press(self, pressed: Pressed, text: str) -> None:
        """Tell only the person who pressed what came of it, where the platform can."""

    async def download(self, file: File, most_bytes: int) -> bytes:
        """A file that is larger than `most_bytes` is `rejected`."""
        raise NotImplementedError

    async def check(self) -> Sequence[Finding]:
        """For `tarry check`: try the token, without taking any event or posting anything."""
        raise NotImplementedError

    async def check_room(self, room: str) -> None:
        """For `tarry check`: raises `ChatError` unless the bot is in the room."""
        raise NotImplementedError
