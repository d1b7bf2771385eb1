"""The coalescer: renders an address's deferred notices just before a request is assembled.

What a keyed write replaces is decided by `store.coalescing`, inside the commit that accepts it.
That makes the decision atomic with the read mark, also across hosts. What is left for an actor
is the part that waits: asking a server to render, once for all recipients.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import assert_never

import trio

from tarry.actors.mailbox import Mailbox, ReplyTo
from tarry.actors.ports import Renderer
from tarry.actors.writer import Writer
from tarry.messages.protocol.coalescer import CoalescerMessage, Render, Rendered
from tarry.store.subjects import Freeze, Frozen, Materialize

logger = logging.getLogger("tarry.coalescer")

_RENDER_SECONDS = 10.0

NoticeBatch = tuple[str, str]  # It names a subject, and one of the subject's batches.


async def render(coalescer: Mailbox[CoalescerMessage], address: str) -> None:
    """Returns once each batch that the address had pending is content, or is gone."""
    while True:
        reply_to: ReplyTo[None] = ReplyTo()
        coalescer.send(Render(address, reply_to))
        with suppress(InterruptedError):  # The coalescer has crashed, and its successor is asked.
            return await reply_to.wait()


class CoalescerActor:
    """Owns the renders that are under way, and the requests that wait for them."""

    def __init__(self, writer: Writer, renderers: Mapping[str, Renderer]) -> None:
        self._writer = writer
        self._renderers = renderers  # The key is the name of a server.
        self._under_way: set[NoticeBatch] = set()
        self._waiting: dict[Render, set[NoticeBatch]] = {}

    async def run(self, inbox: Mailbox[CoalescerMessage]) -> None:
        try:
            async with trio.open_nursery() as nursery:
                while True:
                    match message := await inbox.receive():
                        case Render():
                            for frozen in await self._freeze(message):
                                nursery.start_soon(self._render, frozen, inbox)
                        case Rendered(subject, batch_id):
                            self._under_way.discard((subject, batch_id))
                        case _:
                            assert_never(message)
                    self._answer_finished()
        finally:  # After a crash the batches stay frozen, and the next request takes them up.
            for request in self._waiting:
                request.reply_to.fail(InterruptedError())

    async def _freeze(self, request: Render) -> list[Frozen]:
        """Close the address's batches to new notices. Returns those that nobody is rendering."""
        batches = self._waiting[request] = set()
        unrendered = []
        for frozen in await self._writer.commit(Freeze(request.address)):
            batch = frozen.subject, frozen.batch.id
            batches.add(batch)
            if batch not in self._under_way:
                self._under_way.add(batch)
                unrendered.append(frozen)
        return unrendered

    async def _render(self, frozen: Frozen, inbox: Mailbox[CoalescerMessage]) -> None:
        """A batch gets its fallback if its renderer fails, hangs, or has left the config."""
        server, content = (frozen.batch.context or {}).get("server", ""), None
        if renderer := self._renderers.get(server):
            try:
                with trio.fail_after(_RENDER_SECONDS):
                    content = await renderer(frozen)
            except Exception:
                logger.exception("The renderer of %s failed", server)
        await self._writer.commit(Materialize(frozen.subject, frozen.batch.id, content))
        inbox.send(Rendered(frozen.subject, frozen.batch.id))

    def _answer_finished(self) -> None:
        for request, batches in list(self._waiting.items()):
            if batches.isdisjoint(self._under_way):
                del self._waiting[request]
                request.reply_to.answer(None)
