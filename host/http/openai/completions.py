"""`POST /v1/chat/completions`: one write, and the reply of the turn that reads it."""

from functools import partial

import trio

from tarry.actors.runtime.nurseries import until
from tarry.api import write_ids
from tarry.api.drafts import make_write
from tarry.api.host import Host
from tarry.api.importing import write_from
from tarry.api.transfer_commands import seed_from
from tarry.http import openai_errors, sse, wire
from tarry.http.link import DisconnectedError
from tarry.http.openai import identity
from tarry.http.openai.answers import (
    REFUSAL,
    Envelope,
    ForwardText,
    event,
    finish_reason,
    with_bare_json,
)
from tarry.http.openai.body import ChatBody, read_body
from tarry.http.openai.models import check_model
from tarry.http.openai.usage import UsageReader
from tarry.http.request import Request
from tarry.http.responses import Response
from tarry.messages.access import Grant
from tarry.messages.errors import (
    ConflictError,
    ContentDiffersError,
    HostStoppedError,
    NotDurableError,
    OverloadedError,
)
from tarry.messages.history import Reply
from tarry.messages.writes import Draft, Receipt
from tarry.store.seeding import BeginShortLived

_GOES_ON = "The message is stored, and a retry of this request gets its answer."


class Completions:
    """Serves chat completions. A client that leaves ends its own wait, and never the turn."""

    def __init__(self, host: Host, closing: trio.Event) -> None:
        self._host = host
        self._closing = closing
        self._ids = identity.WriteIds(host.wiring)
        self._usage = UsageReader(host.wiring.reader)

    async def create(self, request: Request) -> Response | None:
        request.grant.require("send")
        body, draft, receipt = await self._send(request)
        id = f"chatcmpl-{identity.digest(f'{receipt.agent} {receipt.id}'.encode())}"
        envelope = Envelope(id, int(self._host.wiring.platform.now()), body.model)
        if body.stream:
            await self._stream(request, body, draft, receipt, envelope)
            return None
        reply = await self._wait(request, draft, receipt)
        if draft.output_schema is not None:
            reply = with_bare_json(reply)
        usage = await self._usage.of_turn(receipt.agent, receipt.id)
        return wire.plain_response(envelope.completion(reply, usage), 200)

    async def _send(self, request: Request) -> tuple[ChatBody, Draft, Receipt]:
        """Store the request's write, unless an earlier attempt has."""
        host, grant, data = self._host, request.grant, await request.body()
        body = read_body(data)
        check_model(host, grant, body.model)
        content, sender = write_from(body.messages[-1], len(body.messages) - 1)
        id = await self._ids.choose(grant, request.head.headers, data)
        if body.user:
            address = identity.user_address(body.model, body.user)
        else:
            address = identity.fresh_address(body.model, id)
        grant.require("send", address)
        schema = body.output_schema
        draft = Draft(content=content, id=id, sender=sender, wake=True, output_schema=schema)
        if body.user:
            body.messages = []  # A long conversation need not stay in memory for the turn.
            (pending,) = await host.submit(address, [draft], grant)
            receipt = await pending.wait()
        else:
            receipt = await self._begin_fresh(address, body, draft, grant)
        if not receipt.durable:
            raise NotDurableError(receipt)
        if receipt.content_differs:
            raise ContentDiffersError(id)
        if receipt.duplicate:
            await write_ids.check_own(host.wiring.reader, [receipt], grant)
            if receipt.state == "retracted":
                raise ConflictError("This request has come before, and has been erased since.")
        return body, draft, receipt

    async def _begin_fresh(
        self, address: str, body: ChatBody, draft: Draft, grant: Grant
    ) -> Receipt:
        """One commit stores the earlier messages and the write, and begins the turn."""
        host = self._host
        seed = await seed_from(host, address, body.earlier_messages(), grant.source)
        body.messages = []
        host.wiring.intake.check_open()
        write = make_write(host.wiring, address, draft, grant)
        operation = BeginShortLived(address, seed, write)
        if receipt := await host.wiring.writer.commit_soon(operation, accepts=write):
            return receipt
        problem = "The address of this request has been erased, or something else has used it."
        raise ConflictError(f"{problem} Send it as a new request.")

    async def _wait(self, request: Request, draft: Draft, receipt: Receipt) -> Reply:
        if reply := await self._host.wiring.replies.wait_briefly(receipt):
            return reply
        async with until(self._closing.wait, request.link.wait_while_there_is_room):
            return await self._host.reply_to(receipt, draft, request.grant)
        raise self._cut_short()

    def _cut_short(self) -> Exception:
        if self._closing.is_set():
            return HostStoppedError(f"The host is stopping. {_GOES_ON}")
        return OverloadedError(f"Too many clients wait for an answer. {_GOES_ON}")

    async def _stream(
        self, request: Request, body: ChatBody, draft: Draft, receipt: Receipt, envelope: Envelope
    ) -> None:
        async with request.stream(sse.HEADERS) as write:
            beat = partial(sse.keep_open, write, self._closing)
            try:
                async with until(beat, request.link.wait_while_there_is_room):
                    await write(envelope.chunk({"role": "assistant", "content": ""}))
                    await self._send_answer(request, draft, receipt, envelope, write)
                    if body.stream_options and body.stream_options.include_usage:
                        usage = await self._usage.of_turn(receipt.agent, receipt.id)
                        await write(envelope.usage_chunk(usage))
                    await write(b"data: [DONE]\n\n")
                    return
                raise self._cut_short()
            except DisconnectedError:
                raise
            except Exception as error:
                await write(event(openai_errors.describe(error)[1]))

    async def _send_answer(
        self, request: Request, draft: Draft, receipt: Receipt, envelope: Envelope, write: sse.Write
    ) -> None:
        text, reply = ForwardText(), None
        # JSON is sent once it has been checked. A write that the store has not seen may turn out
        # to have the id of another, so its text waits too.
        if draft.output_schema is None and receipt.duplicate is not None:
            async for each in self._host.wiring.streams.follow(receipt.agent, receipt.id):
                if isinstance(each, Reply):
                    reply = each
                elif piece := text.take(each):
                    await write(envelope.chunk({"content": piece}))
        reply = reply or await self._host.reply_to(receipt, draft, request.grant)
        if draft.output_schema is not None:
            reply = with_bare_json(reply)
        reason = finish_reason(reply)
        if reply.ending == "refused":
            await write(envelope.chunk({"refusal": REFUSAL}))
        elif piece := text.take(reply):
            await write(envelope.chunk({"content": piece}))
        await write(envelope.chunk({}, reason))
