"""What a push says of the chat message that it brings, and so where its reply goes.

A push's `origin` is the server's own to define. So a member of another shape is ignored, and never
a reason to refuse the push.
"""

from collections.abc import Sequence
from typing import Any

import attrs

from tarry.mcp.mcpl.channels import Channels
from tarry.mcp.mcpl.policy import Policy
from tarry.messages import limits
from tarry.messages.history import Channel

# A push with one of these tags only refers to a message, and asks for no answer.
_REFERRING_TAGS = frozenset(
    {"chat:reaction", "chat:reaction-remove", "chat:edited", "chat:deleted"}
)


@attrs.frozen
class Origin:
    """Who wrote a message, and where. With no `channel`, its reply goes to none."""

    channel: Channel | None = None
    sender: str | None = None
    message_id: str | None = None


def _id_of(value: Any) -> str | None:
    text = str(value) if type(value) is int else value
    return text if isinstance(text, str) and 0 < len(text) <= limits.ID_CHARS else None


def read_origin(
    given: Any, tags: Sequence[str], server: str, channels: Channels, policy: Policy
) -> Origin:
    """Read a push's `origin`. Its `channelId` is the platform's own id, and never gives a route."""
    if not isinstance(given, dict):
        return Origin()
    author = given.get("authorName")
    sender = author[: limits.SENDER_CHARS] if author and isinstance(author, str) else None
    channel_id = _id_of(given.get("mcplChannelId"))
    message_id, thread_id = _id_of(given.get("messageId")), _id_of(given.get("threadId"))
    # A reply that is meant for a thread must not go to the whole channel.
    is_thread_unreadable = thread_id is None and given.get("threadId") not in (None, "")
    if (
        channel_id in channels.registered
        and policy.permits(channel_id)
        and "channels.publish" in policy.capabilities
        and _REFERRING_TAGS.isdisjoint(tags)
        and not is_thread_unreadable
    ):
        return Origin(Channel(server, channel_id, message_id, thread_id), sender, message_id)
    return Origin(None, sender, message_id)


def closed_channel_note(policy: Policy, descriptor: dict[str, Any]) -> str:
    """Tell the model what it can do about a message that reached it from a closed channel."""
    note = "this channel is closed, so you do not see its other messages. Your reply goes there"
    if "channels.lifecycle" in policy.capabilities:
        note += ". To follow it, call channel_open"
    can_acknowledge = "acknowledgment" in descriptor.get("capabilities", {})
    if can_acknowledge and "channels.acknowledge" in policy.capabilities:
        note += ". To show only that you have seen the message, call channel_acknowledge"
    return f"{note}. To decline, answer NO_REPLY"
