"""What waits in the store beside the queues: replies to deliver, approvals and timers."""

from typing import Any, Literal

import attrs

from tarry.messages.access import Grant
from tarry.messages.history import Channel, Ending

DeliveryState = Literal["waiting", "sending", "failed"]
ApprovalState = Literal["pending", "approved", "denied", "expired"]

REQUEST_PREFIX = "approval_"  # This and an approval's id make the id of the post that asks for it.


def decision_id(approval_id: str, state: ApprovalState) -> str:
    """The id of the write that tells an agent what has become of an approval."""
    return f"approval:{approval_id}:{state}"


@attrs.frozen
class Outgoing:
    """Text on its way to a channel or, without one, to the `reply_url` of its agent."""

    id: str  # The id is also the idempotency key of the post.
    agent: str  # The address that said it.
    text: str
    at: float
    in_reply_to: tuple[str, ...] = ()
    channel: Channel | None = None
    sent_chars: int = 0  # How much has been delivered, if the text goes out in parts.
    error: str | None = None  # Why the last attempt failed.
    ending: Ending = "replied"  # With any other ending, the text is a notice of it.
    amends: str | None = None  # In a chat, the text goes on top of the earlier item with this id.
    traceparent: str | None = None  # Its delivery belongs to this W3C trace context.


@attrs.frozen
class Undelivered:
    """A reply that is still in the outbox, as a list shows it."""

    id: str
    agent: str
    state: DeliveryState
    destination: str
    text: str
    at: str  # ISO 8601.
    error: str | None = None


@attrs.frozen
class Approval:
    """A tool call that needs a person's consent, and what has been decided."""

    id: str
    agent: str  # The address that asked.
    tool: str
    arguments: dict[str, Any]
    state: ApprovalState
    requested_at: str  # ISO 8601.
    expires_at: str
    server: str | None = None
    call_id: str | None = None  # This is the id of the model's call that asked.
    why: str | None = None  # It is set if the call waits because of what the address has read.
    newer_writes: int = 0  # So many writes came after the request, and before any decision.
    decided_by: str | None = None  # This is the name of a token or of a person.
    decided_at: str | None = None
    reason: str | None = None  # The model is shown this.


@attrs.frozen
class Verdict:
    """A decision on an approval. One that no person has made, such as an expiry, has no `by`."""

    state: ApprovalState
    by: Grant | None = None
    reason: str | None = None


@attrs.frozen
class ApprovalRecord:
    """An approval, with what it takes to run its call and to answer in the right place."""

    approval: Approval
    expires: float
    call_name: str  # This name finds the same tool even if other tools come and go.
    channel: Channel | None = None
    hops: int = 0
    origins: tuple[str, ...] = ()  # The arguments may hold text from these outside sources.
    after: int | None = None  # The model had read up to this seq. Format 1 does not say.
    traceparent: str | None = None  # The decision's write continues this W3C trace context.


@attrs.frozen
class Reminder:
    """Text that an agent has asked to be sent at a later time."""

    id: str
    address: str
    due: float
    text: str
    channel: Channel | None = None
    hops: int = 0
    origins: tuple[str, ...] = ()  # The text may come from these outside sources.


@attrs.frozen
class NextRun:
    """When a schedule fires next, as the store keeps it."""

    # This is the schedule's timing when `due` was worked out. If the timing changes, `due` is void.
    rhythm: str
    due: float


@attrs.frozen
class Upcoming:
    """A schedule and its next run, as a list shows them."""

    name: str
    agent: str
    timing: str
    next_at: str  # ISO 8601.
