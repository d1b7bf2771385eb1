"""Telling whether a call of a server's own send tool has posted where the turn's reply would go.

No specification covers these tools, so this goes by the arguments that the known servers take. In
doubt the answer is no, since a second post does less harm than a lost reply.
"""

from tarry.mcp.rpc import Json
from tarry.messages.history import Channel

_CHANNEL_KEYS = ("channelId", "channel_id", "channel")
_MESSAGE_KEYS = ("messageId", "message_id")
_THREAD_KEYS = ("threadId", "thread_id", "threadTs", "thread_ts", "topic")
_USER_KEYS = ("userId", "user_id", "user")


def _argument(arguments: Json, keys: tuple[str, ...]) -> str | None:
    return next((str(arguments[key]) for key in keys if arguments.get(key)), None)


def _names_of(channel: Channel, descriptor: Json) -> set[str]:
    """A tool may take a channel's MCPL id, its label, or the platform's own id."""
    names = {channel.id}
    if isinstance(label := descriptor.get("label"), str):
        names |= {label, label.partition(" (")[0]}  # "#ops (Acme)" is also "#ops".
    if isinstance(address := descriptor.get("address"), dict):
        names |= {str(address[key]) for key in _CHANNEL_KEYS if key in address}
    return names


def posts_to(channel: Channel, descriptor: Json, tool: str, arguments: Json) -> bool:
    """Whether this call of a send tool posts in the channel and thread of `channel`."""
    if tool == "send_dm":
        user = (_argument(arguments, _USER_KEYS) or "").removeprefix("@")
        return not channel.thread_id and user in descriptor.get("metadata", {}).values()
    named = _argument(arguments, _CHANNEL_KEYS)
    if named and named not in _names_of(channel, descriptor):
        return False
    answered = _argument(arguments, _MESSAGE_KEYS)
    if answered and answered in (channel.message_id, channel.thread_id):
        return True
    return bool(named) and _argument(arguments, _THREAD_KEYS) == channel.thread_id
