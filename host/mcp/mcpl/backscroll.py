"""The earlier messages that a server gives when a channel is opened, as a model is shown them."""

from typing import Any

from tarry.mcp.content import content_of
from tarry.mcp.mcpl import schemas
from tarry.mcp.rpc import Json, RpcError
from tarry.messages.errors import InvalidInputError
from tarry.messages.history import Text


def backscroll_of(opened: Json, limit: int) -> Json:
    """Read the result of `channels/open`. Of more than `limit` messages, the newest are kept."""
    given = opened.get("history")
    messages = given if isinstance(given, list) else []
    is_truncated = opened.get("historyTruncated") is True or len(messages) > limit
    return {"history": list(map(_shown, messages[-limit:])), "historyTruncated": is_truncated}


def _shown(given: Any) -> Json:
    """The channel is open by now, so one bad message must not lose the others."""
    try:
        message = schemas.read(given, schemas.IncomingMessage)
        blocks = content_of(message.content)
    except (RpcError, InvalidInputError):
        return {"error": "This message is malformed."}
    texts = [each.text if isinstance(each, Text) else "[attachment not shown]" for each in blocks]
    shown = {
        "message": message.message_id,
        "thread": message.thread_id,
        "from": message.author and (message.author.name or message.author.id),
        "at": message.timestamp,
        "text": "\n".join(texts),
    }
    return {key: value for key, value in shown.items() if value is not None}
