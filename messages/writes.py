"""A write at each stage: as a sender drafts it, as the journal carries it, and its receipt."""

from collections.abc import Sequence
from typing import Any, Literal

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.history import Block, Channel, Ending, Message

WriteState = Literal["held", "queued", "landed", "read", "replaced", "retracted"]
CoalesceOutcome = Literal["first", "replaced", "appended", "retracted", "noted", "consumed"]


@attrs.frozen
class Coalesce:
    """Asks that a write replace, or retract, the unread one that has the same key."""

    key: str
    retract: bool = False
    initial: bool = False


@attrs.frozen
class Draft:
    """What a sender gives: the body of `POST /agents/{address}/messages`."""

    text: str | None = None
    content: Sequence[Block] | None = None
    id: str | None = None
    sender: str | None = None
    wake: bool | None = None  # None leaves it to the wake rules.
    tags: Sequence[str] = ()
    coalesce: Coalesce | None = None


@attrs.frozen
class WakeTiming:
    """When a write wants a turn. Writes of one group share one alarm."""

    group: str = ""
    quiet_seconds: float = 0.0
    longest_seconds: float = 0.0
    interval_seconds: float = 0.0  # The least time between two wakes of the group.


AT_ONCE = WakeTiming()


@attrs.frozen
class Notice:
    """One deferred occurrence, kept to be handed back to its server when it renders."""

    event_id: str
    timestamp: str
    data: Any = None


@attrs.frozen
class Keyed:
    """A write's part in coalescing."""

    subject: str  # The whole identity: source, scope and key. Holds no control codes.
    retract: bool = False
    initial: bool = False
    empty: bool = False  # A retraction that carries no deletion notice.
    notice: Notice | None = None  # Makes the write deferred, and its content the fallback.
    event_id: str | None = None  # The sender's name for the write, where that is not its id.
    target: Channel | None = None  # Without a message id, it inherits the subject's last one.
    context: dict[str, Any] | None = None  # What the renderer of a deferred write needs.
    most_subjects: int | None = None  # Caps those of its source, at each address.
    recipients: tuple[str, ...] = ()  # All who get this event, if its source writes to several.


@attrs.frozen
class LatestState:
    """Marks a write that reports a state, from a sender that repeats itself without an id.

    The write is a duplicate if the address's latest write under `key` had the same `digest`, and
    came less than `window_seconds` before.
    """

    key: str
    digest: str
    window_seconds: float


@attrs.frozen
class Write:
    """A checked write. This is also the form of an entry in the recovery file."""

    address: str
    id: str
    at: float
    body: str  # Its `Message`, as JSON.
    size: int  # What it counts against the cap.
    wake: WakeTiming | None = None
    keyed: Keyed | None = None
    channel_key: str | None = None  # The `Channel.key` of where it came from, if it is a channel.
    keep: bool = True  # Hold it in memory if no disk takes it.
    state: LatestState | None = None

    @classmethod
    def of(
        cls, address: str, id: str, at: float, message: Message, wake: WakeTiming | None
    ) -> "Write":
        """A write that the host itself makes, which needs none of intake's checks."""
        body, channel = to_json(message), message.channel
        size, channel_key = len(body) + len(id), channel.key if channel else None
        return cls(address, id, at, body.decode(), size, wake, channel_key=channel_key)

    def differs_from(self, body: str) -> bool:
        """Whether another write's body has other content. A retry may differ in all else."""
        if body == self.body:
            return False
        return from_json(body, Message).content != from_json(self.body, Message).content


@attrs.frozen
class Coalesced:
    outcome: CoalesceOutcome
    prior_event_id: str | None = None


@attrs.frozen
class Receipt:
    id: str
    agent: str
    state: WriteState
    durable: bool
    duplicate: bool | None  # None while the store cannot be asked.
    coalesce: Coalesced | None = None
    reply: str | None = None
    ending: Ending | None = None
    # Of a write that is not durable:
    kept: bool | None = None
    problem: str | None = None
    # Of a duplicate:
    content_differs: bool = False  # The id is that of other content, and this was not stored.


def agent_of(address: str) -> str:
    """`support:ticket-42` is an instance of the agent `support`."""
    return address.partition(":")[0]
