"""What HTTP and the WebSocket both do, where it is more than one call to the host."""

import attrs
import trio

from tarry.actors.runtime.nurseries import until
from tarry.api.host import Host
from tarry.http import wire
from tarry.messages.errors import ConflictError, ContentDiffersError, HostStoppedError
from tarry.messages.status import HostMode
from tarry.messages.writes import Draft, Receipt


async def with_reply(host: Host, receipt: Receipt, draft: Draft | None = None) -> Receipt:
    """The receipt once it has its reply, or once it is replaced or retracted and will get none."""
    try:
        if draft:
            reply = await host.reply_to(receipt, draft)
        else:
            reply = await host.wait_for_reply(receipt.agent, receipt.id)
    except ContentDiffersError:
        raise
    except ConflictError:
        return attrs.evolve(receipt, state=(await host.receipt(receipt.agent, receipt.id)).state)
    return attrs.evolve(
        receipt, state="read", durable=True, kept=None, reply=reply.text, ending=reply.ending
    )


async def history(host: Host, address: str, page: wire.HistoryParams) -> object:
    entries = await host.history(address, after=page.after, limit=page.limit, newest=page.newest)
    return {"entries": [wire.plain_entry(entry) for entry in entries]}


async def quiesce(host: Host, params: wire.QuiesceParams, closing: trio.Event) -> HostMode:
    async with until(closing.wait):
        return await host.quiesce(params.reason, params.timeout_ms / 1000, params.abandon)
    raise HostStoppedError("The host is stopping. Check its mode when it is back.")
