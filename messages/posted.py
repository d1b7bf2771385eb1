"""How a turn knows that the model has itself posted where the turn's reply would go.

Whoever runs a send tool ends its result with `NOTE`. The model reads that, and the turn finds it in
its stored entries, so a restart changes nothing.
"""

from tarry.messages.history import Message, Text, ToolCall

# The chat servers that speak MCPL give their send tools these names. The last is the host's own.
SEND_TOOLS = ("send_message", "reply_message", "send_dm", "reply_to_message", "channel_publish")
NOTE = Text(
    "That is where you are answering. So if you give your final reply now, it is not posted as "
    "well. To say more there, send another message."
)


def has_posted(call: ToolCall, result: Message) -> bool:
    """The call's name may start with its server's."""
    return call.name.endswith(SEND_TOOLS) and not result.is_error and result.content[-1:] == (NOTE,)
