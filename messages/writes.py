"""A write at each stage: the draft that a sender gives, the checked write, and its receipt."""

from collections.abc import Sequence
from typing import Any, Literal

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.frozen import statically_frozen
from tarry.messages.history import Block, Channel, Ending, Message
from tarry.messages.output import turn_key

WriteState = Literal["held", "queued", "landed", "read", "replaced", "retracted"]
CoalesceOutcome = Literal["first", "replaced", "appended", "retracted", "noted", "consumed"]


@attrs.frozen
class Coalesce:
    """A request that a write replace, or retract, the unread write that has the same key."""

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
    urgent: bool = False  # It wakes at once, and its address goes ahead of others that wait.
    output_schema: dict[str, Any] | None = None  # The reply must be JSON that fits this schema.


@attrs.frozen
class WakeTiming:
    """When a write wants a turn. Writes of one group share one alarm."""

    group: str = ""
    quiet_seconds: float = 0.0
    longest_seconds: float = 0.0
    interval_seconds: float = 0.0  # The least time between two wakes of the group.


AT_ONCE = WakeTiming()
URGENT = WakeTiming(group=" urgent")  # No wake rule has a group that starts with a space.


@attrs.frozen
class Notice:
    """One event whose content its server defers.

    The server gets it back when it is asked to render.
    """

    event_id: str
    timestamp: str
    data: Any = None


@attrs.frozen
class Keyed:
    """How a write takes part in coalescing. `store/coalescing.py` explains the terms."""

    subject: str  # The source, scope and key together, with no control codes.
    retract: bool = False
    initial: bool = False
    empty: bool = False  # The write is a retraction that has no text to say so.
    # With a notice, the server renders the content later, and the body is only the fallback.
    notice: Notice | None = None
    event_id: str | None = None  # The sender's name for the write, where that is not its id.
    # The channel that a reply goes to. If it has no message id, it gets the subject's last one.
    target: Channel | None = None
    context: dict[str, Any] | None = None  # What the renderer needs besides the notices.
    # How many subjects of the write's source one address may track.
    most_subjects: int | None = None
    # Every address that gets this event, if its source writes to several.
    recipients: tuple[str, ...] = ()


@attrs.frozen
class LatestState:
    """The mark of a write that reports a state, from a sender that repeats itself without an id.

    The write is a duplicate if the address's latest write under `key` had the same `digest`, and
    came less than `window_seconds` before.
    """

    key: str
    digest: str
    window_seconds: float


@statically_frozen
class Write:
    """A checked write. This is also the form of an entry in the recovery file."""

    address: str
    id: str
    at: float
    body: str  # The write's `Message`, as JSON.
    size: int  # The bytes that the write counts against its queue's cap.
    wake: WakeTiming | None = None
    keyed: Keyed | None = None
    channel_key: str | None = None  # Its `turn_key`, which names the channel that it came from.
    keep: bool = True  # The host holds the write in memory if no disk takes it.
    state: LatestState | None = None
    is_urgent: bool = False
    origins: tuple[str, ...] | None = None  # A recovery file of format 1 does not list them.

    @classmethod
    def of(
        cls, address: str, id: str, at: float, message: Message, wake: WakeTiming | None
    ) -> "Write":
        """A write that the host itself makes, which needs none of intake's checks."""
        body = to_json(message)
        size, channel_key = len(body) + len(id), turn_key(message, id)
        origins = message.all_origins
        return cls(
            address, id, at, body.decode(), size, wake, channel_key=channel_key, origins=origins
        )

    def find_origins(self) -> tuple[str, ...]:
        """The outside sources whose text the write may hold."""
        return from_json(self.body, Message).all_origins if self.origins is None else self.origins

    def differs_from(self, body: str) -> bool:
        """Whether another write's body has other content or another schema. No more is compared."""
        if body == self.body:
            return False
        own, other = from_json(self.body, Message), from_json(body, Message)
        return (own.content, own.output_schema) != (other.content, other.output_schema)


@attrs.frozen
class Coalesced:
    """What coalescing did with a write, and which earlier event of its subject it follows."""

    outcome: CoalesceOutcome
    prior_event_id: str | None = None


@attrs.frozen
class Receipt:
    """What a sender is told of its write: where the write is, and whether it is on disk."""

    id: str
    agent: str
    state: WriteState
    durable: bool
    duplicate: bool | None  # This is None while the store cannot be asked.
    coalesce: Coalesced | None = None
    reply: str | None = None
    ending: Ending | None = None
    # These fields belong to a write that is not durable.
    kept: bool | None = None
    problem: str | None = None
    # The write has the id of an earlier one with other content, so it was not stored.
    content_differs: bool = False
    output: Any = None  # This is the JSON value that answers a write with an output schema.


def agent_of(address: str) -> str:
    """`support:ticket-42` is an instance of the agent `support`."""
    return address.partition(":")[0]
