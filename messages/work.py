"""What waits in the store beside the queues: replies to deliver, approvals and timers."""

from typing import Any, Literal

import attrs

from tarry.messages.history import Channel

DeliveryState = Literal["waiting", "sending", "failed"]
ApprovalState = Literal["pending", "approved", "denied", "expired"]


@attrs.frozen
class Outgoing:
    """Text on its way to a channel or, without one, to the `reply_url` of its agent."""

    id: str  # Also its idempotency key.
    agent: str  # The address that said it.
    text: str
    at: float
    in_reply_to: tuple[str, ...] = ()
    channel: Channel | None = None
    sent_chars: int = 0  # Of a text that goes in parts.
    error: str | None = None  # Why the last attempt failed.


@attrs.frozen
class Undelivered:
    id: str
    agent: str
    state: DeliveryState
    destination: str
    text: str
    at: str  # ISO 8601.
    error: str | None = None


@attrs.frozen
class Approval:
    id: str
    agent: str  # The address that asked.
    tool: str
    arguments: dict[str, Any]
    state: ApprovalState
    requested_at: str  # ISO 8601.
    expires_at: str
    server: str | None = None


@attrs.frozen
class ApprovalRecord:
    """An approval, with what it takes to run its call and to answer in the right place."""

    approval: Approval
    expires: float
    call_name: str  # Finds this very tool, whatever others come and go.
    channel: Channel | None = None
    hops: int = 0


@attrs.frozen
class Reminder:
    id: str
    address: str
    due: float
    text: str
    channel: Channel | None = None
    hops: int = 0


@attrs.frozen
class NextRun:
    rhythm: str  # The schedule's timing when this was worked out. A new timing starts afresh.
    due: float


@attrs.frozen
class Upcoming:
    name: str
    agent: str
    timing: str
    next_at: str  # ISO 8601.
