"""The events of the one turn that reads a write. The turn's `Reply` is the last of them."""

import attrs

from tarry.messages.history import Reply, ToolCall
from tarry.messages.work import Approval


@attrs.frozen
class TextDelta:
    """The next piece of what the model is writing."""

    text: str


@attrs.frozen
class TextVoid:
    """The text since the last tool call, or else since the start, is not what the model says."""


@attrs.frozen
class ToolStarted:
    """The model has made a call. It is stored, and may yet be held or wait for approval."""

    call: ToolCall


@attrs.frozen
class ToolEnded:
    """A call has its result."""

    call_id: str
    text: str
    is_error: bool


@attrs.frozen
class ApprovalRequested:
    """A call waits for a person. The turn goes on without it."""

    approval: Approval


StreamEvent = TextDelta | TextVoid | ToolStarted | ToolEnded | ApprovalRequested | Reply

# Server-sent events have these names.
EVENT_NAMES: dict[type, str] = {
    TextDelta: "text",
    TextVoid: "void",
    ToolStarted: "tool_started",
    ToolEnded: "tool_ended",
    ApprovalRequested: "approval",
    Reply: "reply",
}
