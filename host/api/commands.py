"""The host's own commands. Plugins add theirs, and a process adds `host.restart`."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import attrs

from tarry.actors.runtime.nurseries import until
from tarry.api import write_ids
from tarry.api.address_commands import address_commands
from tarry.api.bodies import Address, MessageBody, plain_entry
from tarry.api.erase_commands import erase_commands
from tarry.api.host import Host
from tarry.api.record_commands import record_commands
from tarry.api.settings_commands import settings_commands
from tarry.api.transfer_commands import transfer_commands
from tarry.commands.actions import MOST_LISTED
from tarry.commands.command import Caller, Command, Later, WithStatus, documented
from tarry.commands.mode import mode_commands
from tarry.messages import limits
from tarry.messages.access import Grant
from tarry.messages.actions import Action
from tarry.messages.errors import ConflictError, ContentDiffersError, NotDurableError
from tarry.messages.history import Entry, Reply
from tarry.messages.status import LineStatus, Status
from tarry.messages.work import Undelivered
from tarry.messages.writes import Draft, Receipt

Seq = Annotated[int, documented("The seq of an entry, or 0.", minimum=0, exclusiveMaximum=1 << 62)]
PageSize = Annotated[int, documented("How many entries.", minimum=1, maximum=limits.HISTORY_PAGE)]
ActionCount = Annotated[int, documented("How many actions.", minimum=1, maximum=MOST_LISTED)]


class SendParams(MessageBody, kw_only=True):
    """A message, where it goes, and whether to wait for the reply."""

    address: Address
    wait: bool = False


@attrs.frozen
class Health:
    """Whether work is moving, why not, and what waits. Nothing in it names an address."""

    ok: bool
    problems: list[str]
    quiesced: bool
    oldest_wait_seconds: float
    lines: list[LineStatus]


def health_of(host: Host) -> Health:
    problems, quiesced = host.problems(), host.wiring.gate.quiesced
    return Health(not problems, problems, quiesced, host.oldest_wait_seconds(), host.lines())


def host_commands(host: Host) -> list[Command]:
    outbox = host.features.outbox

    async def send(params: SendParams, caller: Caller) -> Later[WithStatus[Receipt]]:
        """Send a message, and answer once it is on disk or, with `wait`, once it has its reply."""
        # The WebSocket and `/commands/` come here. HTTP's own route has `Routes.send` instead.
        draft = params.draft()
        (pending,) = await host.submit(params.address, [draft], caller.grant)

        async def acknowledge() -> WithStatus[Receipt]:
            receipts = [await pending.wait()]
            if not receipts[0].durable:
                raise NotDurableError(receipts[0])
            if receipts[0].duplicate:
                await write_ids.check_own(host.wiring.reader, receipts, caller.grant)
            status = await add_replies(host, receipts, [draft], caller) if params.wait else 202
            return WithStatus(receipts[0], status)

        return acknowledge

    async def receipt(
        caller: Caller, address: Address, id: str, wait: bool = False
    ) -> WithStatus[Receipt]:
        """Say how far a write has come. With `wait`, answer once it has its reply."""
        receipts = [await host.receipt(address, id)]
        status = await add_replies(host, receipts, [None], caller) if wait else 200
        return WithStatus(receipts[0], status)

    async def history(
        address: Address,
        after: Seq = 0,
        limit: PageSize = limits.HISTORY_PAGE,
        newest: bool = False,
    ) -> list[Entry]:
        """Read a page of the entries past the seq `after`, or with `newest` the last page."""
        return await host.history(address, after=after, limit=limit, newest=newest)

    async def cancel(address: Address) -> bool:
        """Stop the address's turn, and its approved calls that have not started.

        If the result is true, no tool starts and no reply leaves. If not, nothing was running.
        """
        host.wiring.intake.agent(address)
        return await host.wiring.canceller.cancel(address)

    async def status(caller: Caller, addresses: int = 50) -> Status:
        """Show the mode, counters, the busiest addresses, servers, spend, hosts and alerts."""
        return host.status(addresses, grant=caller.grant)

    async def actions(
        caller: Caller, before: str | None = None, limit: ActionCount = 100
    ) -> list[Action]:
        """List what operators have done, newest first. `before` is the id of an action."""
        return await host.action_log.newest(caller.grant, before, limit)

    async def health() -> WithStatus[Health]:
        """Say whether work is moving. The status is 503 if it is not."""
        report = health_of(host)
        return WithStatus(report, 200 if report.ok else 503)

    async def undelivered(caller: Caller) -> list[Undelivered]:
        """List up to 1,000 replies that have not arrived, the failed ones first."""
        return await outbox.undelivered(grant=caller.grant)

    async def resend(caller: Caller, id: str) -> int:
        """Send a failed reply again, with no new model call."""
        return await outbox.resend(id, grant=caller.grant)

    async def resend_all(caller: Caller) -> int:
        """Send every failed reply again."""
        return await outbox.resend(grant=caller.grant)

    async def discard(caller: Caller, id: str) -> bool:
        """Give up on an undelivered reply, and let those behind it go."""
        await outbox.discard(id, grant=caller.grant)
        return True

    agent = "/agents/{address}"
    scoped = partial(Command, checks_addresses=True)
    of_reply = partial(scoped, address_of=outbox.address_of)
    return [
        Command(
            "message.send",
            send,
            "send",
            f"POST {agent}/messages",
            statuses=(200, 202),
            in_order=True,
        ),
        Command(
            "message.receipt", receipt, "read", f"GET {agent}/messages/{{id}}", statuses=(200, 202)
        ),
        Command(
            "agent.history",
            history,
            "read",
            f"GET {agent}/history",
            key="entries",
            encode=lambda entries: list(map(plain_entry, entries)),
        ),
        Command("agent.cancel", cancel, "manage", f"POST {agent}/cancel", key="cancelled"),
        *address_commands(host),
        *erase_commands(host),
        *settings_commands(host),
        *transfer_commands(host),
        *record_commands(host),
        *mode_commands(host.wiring.mode),
        scoped("host.status", status, "read", "GET /status"),
        scoped("action.list", actions, "read", "GET /actions", key="actions"),
        Command("host.health", health, None, "GET /health", statuses=(200, 503)),
        scoped("reply.list", undelivered, "read", "GET /replies", key="replies"),
        of_reply("reply.resend", resend, "manage", "POST /replies/{id}/resend", key="resent"),
        scoped("reply.resend_all", resend_all, "manage", "POST /replies/resend", key="resent"),
        of_reply("reply.discard", discard, "manage", "POST /replies/{id}/discard", key="discarded"),
    ]


async def add_replies(
    host: Host, receipts: list[Receipt], drafts: Sequence[Draft | None], caller: Caller
) -> int:
    """Put each reply into its receipt. Returns 200, or 202 if the wait was cut short."""
    is_one_write = len(receipts) == 1 and drafts[0]
    if is_one_write and (reply := await host.wiring.replies.wait_briefly(receipts[0])):
        receipts[0] = _answered(receipts[0], reply)
        return 200
    async with until(caller.closing, caller.gone):
        for index, receipt in enumerate(receipts):
            receipts[index] = await _with_reply(host, receipt, drafts[index], caller.grant)
        return 200
    return 202


async def _with_reply(host: Host, receipt: Receipt, draft: Draft | None, grant: Grant) -> Receipt:
    """The receipt once it has its reply, or once it is replaced or retracted and will get none."""
    try:
        if draft:
            reply = await host.reply_to(receipt, draft, grant)
        else:
            reply = await host.wait_for_reply(receipt.agent, receipt.id)
    except ContentDiffersError:
        raise
    except ConflictError:
        if draft:
            await write_ids.check_own(host.wiring.reader, [receipt], grant)
        return attrs.evolve(receipt, state=(await host.receipt(receipt.agent, receipt.id)).state)
    return _answered(receipt, reply)


def _answered(receipt: Receipt, reply: Reply) -> Receipt:
    return attrs.evolve(
        receipt,
        state="read",
        durable=True,
        kept=None,
        reply=reply.text,
        ending=reply.ending,
        output=reply.output,
    )
