"""A running host, as Python code sees it. The commands in `commands.py` are built on this."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, overload

import attrs
import trio

from tarry.actors.events import Watcher
from tarry.actors.mailbox import ReplyTo
from tarry.actors.outbox.actor import Outbox
from tarry.api import installation, write_ids
from tarry.api.asking import Asking
from tarry.api.drafts import make_write
from tarry.api.managing import Managing
from tarry.api.status import StatusReader, narrowed
from tarry.api.wiring import Wiring
from tarry.approvals.requests import Approvals
from tarry.commands.actions import ActionLog
from tarry.commands.command import Caller, Command
from tarry.commands.table import CommandTable
from tarry.mcp.servers import McpServers
from tarry.messages import limits
from tarry.messages.access import OWNER, Grant
from tarry.messages.actions import Action
from tarry.messages.errors import (
    ContentDiffersError,
    InvalidInputError,
    NotDurableError,
    TooLargeError,
    UnknownAgentError,
)
from tarry.messages.history import Block, Entry, Reply, TypedReply
from tarry.messages.status import ActorStatus, AddressStatus, Counters, HostMode, LineStatus, Status
from tarry.messages.stream import StreamEvent
from tarry.messages.writes import Coalesce, Draft, Receipt
from tarry.store import reads
from tarry.timers.schedules import Schedule
from tarry.tools.typed_output import TypedStream, TypedStreamEvent, schema_for, typed_reply
from tarry.webhooks.webhook import Webhook

T = TypeVar("T")


class HostFeatures(SimpleNamespace):
    """`host.features`: the outbox, and the `api` of each plugin under the plugin's name."""

    approvals: Approvals
    outbox: Outbox
    schedules: Mapping[str, Schedule]
    servers: McpServers
    webhooks: Mapping[str, Webhook]

    if TYPE_CHECKING:
        # Any other name is a plugin's. With the inherited `Any`, a misspelt one would go unnoticed.
        def __getattribute__(self, name: str) -> object: ...


class Host(Managing):
    """A running host. Call it only from its own trio loop. Cancelling a call withdraws nothing."""

    def __init__(self, wiring: Wiring, own_commands: Callable[["Host"], list[Command]]) -> None:
        """`own_commands` is `host_commands`, which is passed in as it imports this module."""
        self.wiring = wiring
        self.config = wiring.config
        apis = {name: parts.api for name, parts in wiring.plugins.items() if parts.api is not None}
        self.features = HostFeatures(outbox=wiring.outbox, **apis)
        self._status = StatusReader(
            wiring.config,
            wiring.gate,
            wiring.disk,
            wiring.addresses.awake,
            wiring.services.resting,
            wiring.platform.now,
            wiring.addresses.line_statistics,
        )
        self._started = trio.current_time()
        self.action_log = ActionLog(
            wiring.writer, wiring.reader, wiring.disk, wiring.intake.new_id, wiring.platform.now
        )
        self.commands = CommandTable([*own_commands(self), *wiring.commands], self.action_log)
        wiring.table.extend(self.commands)

    async def command(self, name: str, /, **parameters: object) -> Any:
        """Run one of the host's or a plugin's commands, and return what its function returns.

        The parameters have their Python names, and are checked as those of a request are.
        """
        command = self.commands.find(name)
        keys = {field.name: key for key, field in command.fields.items()}
        fields = {keys.get(key, key): value for key, value in parameters.items()}
        return await command.run(fields, Caller())

    async def send(
        self,
        address: str,
        text: str | None = None,
        *,
        content: Sequence[Block] | None = None,
        id: str | None = None,
        sender: str | None = None,
        wake: bool | None = None,
        tags: Sequence[str] = (),
        coalesce: Coalesce | None = None,
        urgent: bool = False,
    ) -> Receipt:
        """Returns once the write is on disk, and raises `NotDurableError` if it is not.

        Sending the same `id` again is the same write. `wake` overrides the wake rules.
        Cancelling the call does not withdraw the write.
        """
        self.wiring.intake.check_open()
        draft = Draft(text, content, id, sender, wake, tags, coalesce, urgent)
        receipt = await self.wiring.writer.submit(make_write(self.wiring, address, draft)).wait()
        if not receipt.durable:
            raise NotDurableError(receipt)
        return receipt

    async def send_many(self, address: str, drafts: Sequence[Draft]) -> list[Receipt]:
        """Send in order. If any draft is invalid, none is sent. Check each receipt's `durable`."""
        return [await receipt.wait() for receipt in await self.submit(address, drafts)]

    async def submit(
        self, address: str, drafts: Sequence[Draft], grant: Grant = OWNER
    ) -> list[ReplyTo[Receipt]]:
        """Fix the order of writes now, and wait for their receipts later.

        The writes have the grant's source. Its right to send there has been checked already.
        """
        intake = self.wiring.intake
        await self.wiring.writer.wait_for_room()
        intake.check_open()
        try:
            intake.agent(address)
        except UnknownAgentError as error:
            raise grant.without_hint(error) from None
        if len(drafts) > limits.WRITES_PER_REQUEST:
            raise TooLargeError(f"a list may hold up to {limits.WRITES_PER_REQUEST} messages")
        writes = []
        for index, draft in enumerate(drafts):
            try:
                writes.append(make_write(self.wiring, address, draft, grant))
            except InvalidInputError as error:
                raise type(error)(f"[{index}]: {error}") if len(drafts) > 1 else error from None
        return [self.wiring.writer.submit(write) for write in writes]

    def send_nowait(
        self,
        address: str,
        text: str | None = None,
        *,
        content: Sequence[Block] | None = None,
        id: str | None = None,
        sender: str | None = None,
        wake: bool | None = None,
        tags: Sequence[str] = (),
        coalesce: Coalesce | None = None,
        urgent: bool = False,
    ) -> Receipt:
        """Send without waiting, for a caller that has answered its source already.

        The write is kept in memory until a disk takes it. Raises `NotDurableError` only past the
        limit on held writes.
        """
        self.wiring.intake.check_open()
        draft = Draft(text, content, id, sender, wake, tags, coalesce, urgent)
        write = make_write(self.wiring, address, draft, keep=True)
        receipt = Receipt(write.id, address, "held", durable=False, duplicate=None, kept=True)
        if not self.wiring.disk.accept_nowait(write):
            problem = f"{limits.HELD_BYTES // limits.MIB} MiB of writes are in memory already"
            raise NotDurableError(attrs.evolve(receipt, kept=False, problem=problem))
        return receipt

    @overload
    async def ask(
        self,
        address: str,
        text: str | None = None,
        *,
        content: Sequence[Block] | None = None,
        id: str | None = None,
        sender: str | None = None,
        tags: Sequence[str] = (),
        urgent: bool = False,
        output: None = None,
        output_schema: dict[str, Any] | None = None,
    ) -> Reply: ...

    @overload
    async def ask(
        self,
        address: str,
        text: str | None = None,
        *,
        content: Sequence[Block] | None = None,
        id: str | None = None,
        sender: str | None = None,
        tags: Sequence[str] = (),
        urgent: bool = False,
        output: type[T],
    ) -> TypedReply[T]: ...

    async def ask(
        self,
        address: str,
        text: str | None = None,
        *,
        content: Sequence[Block] | None = None,
        id: str | None = None,
        sender: str | None = None,
        tags: Sequence[str] = (),
        urgent: bool = False,
        output: type[Any] | None = None,
        output_schema: dict[str, Any] | None = None,
    ) -> Reply:
        """Send a write that wakes the agent, and wait for the reply of the turn that reads it.

        With a type as `output`, the reply's `output` is of that type, or else `InvalidOutputError`
        is raised. Raises `ConflictError` if `id` is that of an earlier write with other content.
        """
        self.wiring.intake.check_open()
        schema = schema_for(output, output_schema)
        draft = Draft(text, content, id, sender, True, tags, None, urgent, schema)
        receipt = await self.wiring.writer.submit(make_write(self.wiring, address, draft)).wait()
        if not receipt.durable:
            raise NotDurableError(receipt)
        if receipt.duplicate is False:
            reply = await self.wiring.replies.wait(address, receipt.id, just_sent=True)
        else:
            reply = await self.reply_to(receipt, draft)
        return reply if output is None else typed_reply(reply, output)

    @overload
    def stream(
        self,
        address: str,
        text: str | None = None,
        *,
        content: Sequence[Block] | None = None,
        id: str | None = None,
        sender: str | None = None,
        tags: Sequence[str] = (),
        urgent: bool = False,
        output: None = None,
        output_schema: dict[str, Any] | None = None,
    ) -> AsyncIterator[StreamEvent]: ...

    @overload
    def stream(
        self,
        address: str,
        text: str | None = None,
        *,
        content: Sequence[Block] | None = None,
        id: str | None = None,
        sender: str | None = None,
        tags: Sequence[str] = (),
        urgent: bool = False,
        output: type[T],
    ) -> AsyncIterator[TypedStreamEvent[T]]: ...

    def stream(
        self,
        address: str,
        text: str | None = None,
        *,
        content: Sequence[Block] | None = None,
        id: str | None = None,
        sender: str | None = None,
        tags: Sequence[str] = (),
        urgent: bool = False,
        output: type[Any] | None = None,
        output_schema: dict[str, Any] | None = None,
    ) -> AsyncIterator[StreamEvent]:
        """As `ask`, but gives the events of the turn as they happen, and its `Reply` last.

        The write is sent at the first step. Leaving the loop early does not stop the turn.
        """
        schema = schema_for(output, output_schema)
        draft = Draft(text, content, id, sender, True, tags, None, urgent, schema)
        follow = partial(self.wiring.streams.follow_sent, draft=draft, reply_to=self.reply_to)
        events = Asking(partial(self.submit, address, [draft]), follow)
        return events if output is None else TypedStream(events, output)

    async def reply_to(self, receipt: Receipt, draft: Draft, grant: Grant = OWNER) -> Reply:
        """Wait for the reply to a draft that was sent, and never take that to other content."""
        differs = receipt.content_differs
        if not differs:
            reply = await self.wiring.replies.wait(receipt.agent, receipt.id)
            if receipt.duplicate is None:  # The store was away, and could not compare them then.
                write = self.wiring.intake.from_draft(
                    receipt.agent, attrs.evolve(draft, id=receipt.id)
                )
                differs = await self.wiring.reader.read(reads.content_differs, write)
                await write_ids.check_own(self.wiring.reader, [receipt], grant)
        if differs:
            raise ContentDiffersError(receipt.id)
        return reply

    async def wait_for_reply(self, address: str, id: str) -> Reply:
        """Raises `ConflictError` if the write is replaced or retracted instead."""
        self.wiring.intake.check_write_id(address, id)
        return await self.wiring.replies.wait(address, id)

    async def receipt(self, address: str, id: str) -> Receipt:
        self.wiring.intake.check_write_id(address, id)
        return await self.wiring.replies.receipt(address, id)

    async def history(
        self,
        address: str,
        *,
        after: int = 0,
        limit: int = limits.HISTORY_PAGE,
        newest: bool = False,
    ) -> list[Entry]:
        """A page of the entries past the seq `after`, oldest first: the first page, or the last."""
        self.wiring.intake.agent(address)
        if not 1 <= limit <= limits.HISTORY_PAGE:
            raise InvalidInputError(f"limit must be from 1 to {limits.HISTORY_PAGE}")
        if not 0 <= after < 1 << 62:
            raise InvalidInputError("after must be the seq of an entry, or 0")
        read = self.wiring.reader.read_long
        return await read(reads.history, address, after, limit=limit, newest=newest)

    async def cancel(self, address: str) -> bool:
        """Stop the address's turn, and its approved calls that have not started.

        True means that no tool starts and no reply leaves. False means that there was nothing to
        stop. Raises `StoreUnavailableError` if the store is away and that cannot be promised.
        """
        self.wiring.intake.agent(address)
        work = partial(self.wiring.canceller.cancel, address)
        return await self.action_log.run(work, OWNER, "agent.cancel", address)

    async def quiesce(
        self, reason: str | None = None, timeout: float = 120.0, abandon: bool = False
    ) -> HostMode:
        """Stop turns from starting and writes from landing, while intake goes on.

        Waits up to `timeout` seconds for live turns. Raises `QuiesceBlockedError` if writes are
        in memory only, unless `abandon` is set, which also cancels the turns that outlast the wait.
        """
        work = partial(self.wiring.mode.quiesce, reason, timeout, abandon)
        return await self.action_log.run(work, OWNER, "host.quiesce")

    async def resume(self, force: bool = False) -> HostMode:
        """Serve again. Without `force`, raises `ResumeBlockedError` if an agent cannot run."""
        work = partial(self.wiring.mode.resume, force)
        return await self.action_log.run(work, OWNER, "host.resume")

    async def actions(self, *, before: str | None = None, limit: int = 100) -> list[Action]:
        """What operators have done, newest first. `before` is the id of an action."""
        return await self.action_log.newest(OWNER, before, limit)

    def host_mode(self) -> HostMode:
        return self.wiring.mode.current()

    def problems(self) -> list[str]:
        """Why work is not moving. Empty on a healthy host."""
        return self._status.problems()

    def oldest_wait_seconds(self) -> float:
        """How long the oldest queued write has waited."""
        return self._status.oldest_wait_seconds()

    def address_status(self, address: str) -> AddressStatus:
        """What one address is doing, and why it waits if it does."""
        return self._status.busiest({address}, 1)[0]

    def lines(self) -> list[LineStatus]:
        """Each line that has work running or waiting, the longest first. None names an address."""
        lines = [*self.wiring.line_statistics(), *self._status.parked_lines()]
        return sorted(lines, key=lambda line: -line.waiting)

    def status(self, most_addresses: int = 50, *, grant: Grant = OWNER) -> Status:
        wiring, disk, active = self.wiring, self.wiring.disk, self._status.active_addresses(grant)
        status = Status(
            host_mode=self.host_mode(),
            uptime_seconds=round(trio.current_time() - self._started, 3),
            store_available=disk.store_available,
            problems=tuple(self.problems()),
            oldest_wait_seconds=self._status.oldest_wait_seconds(
                None if grant.covers_all else active
            ),
            agents=tuple(self.config.agents),
            active_addresses=len(active),
            addresses=tuple(self._status.busiest(active, most_addresses)),
            counters=Counters(
                writes=disk.receipts.writes,
                turns=wiring.replies.turns,
                commits=disk.connection.commits,
                commit_seconds=disk.connection.commit_seconds,
            ),
            actors=(
                *wiring.services.statistics(),
                ActorStatus("agents", wiring.addresses.restarts, 0),
            ),
            alerts=tuple(wiring.alerts.latest),
            servers=tuple(self.features.servers.report()),
            spend=tuple(wiring.spend_limits.report()),
            hosts=tuple(wiring.cluster.hosts),
            lines=tuple(self.lines()),
            models=tuple(wiring.model_statistics()),
            version=installation.VERSION,
            location=installation.LOCATION,
        )
        return status if grant.covers_all else narrowed(status, grant)

    def events(self, *names: str, address: str | None = None) -> AbstractContextManager[Watcher]:
        """`with host.events("turn:*") as events: async for event in events: ...`"""
        return self.wiring.events.watch(*names, address=address)
