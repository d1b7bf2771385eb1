"""`push/render`: asking a server for the content of its deferred events, just before a turn.

A deferred event brings only a *notice* that something changed, and a fallback text.
"""

import trio

from tarry.mcp import rpc
from tarry.mcp.content import content_of
from tarry.mcp.mcpl.session import McplSession
from tarry.mcp.rpc import Json, RpcError
from tarry.messages import limits
from tarry.messages.codec import to_json, to_plain
from tarry.messages.errors import TarryError, TooLargeError
from tarry.messages.history import Block, Message
from tarry.store.coalescing import NoticeBatch
from tarry.store.subjects import Frozen

RENDER_SECONDS = 5.0


async def render(session: McplSession, frozen: Frozen) -> tuple[Block, ...] | None:
    """Return the content for a batch of notices, or None if the agent is to get the fallback.

    If the server may no longer push the event, return no blocks, which drops the batch.
    """
    context = frozen.batch.context or {}
    if context["binding"] != session.admission.identity.binding:
        return None  # The name is now that of another server.
    subject, content = context["subject"], None
    with trio.move_on_after(RENDER_SECONDS):
        await session.channels.wait_loaded()
        await session.server.wait_started()
        if frozen.fresh and session.server.connection and _has_authority(session, subject):
            content = await _ask(session, subject, frozen.batch)
    return content if _has_authority(session, subject) else ()


def _has_authority(session: McplSession, subject: Json) -> bool:
    try:
        session.admission.require_authority(
            session.policy, subject["featureSet"], subject.get("channelId")
        )
    except RpcError as error:
        return error.number == rpc.UNAVAILABLE  # A store that cannot be read revokes nothing.
    return True


async def _ask(session: McplSession, subject: Json, batch: NoticeBatch) -> tuple[Block, ...] | None:
    params = {
        **subject,
        "eventId": batch.notices[-1].event_id,
        "notices": [to_plain(notice) for notice in batch.notices],
        "dropped": batch.dropped,
    }
    session.renders_in_flight += 1
    try:
        content = content_of((await session.server.request("push/render", params)).get("content"))
        if len(to_json(Message("user", content))) > limits.WRITE_BYTES:
            raise TooLargeError(f"it has more than {limits.WRITE_BYTES} bytes")
    except TarryError as error:
        session.server.log.warn(f"a render failed, so its fallback is used: {error}")
        return None
    finally:
        session.renders_in_flight -= 1
    return content
