"""A host in another process, as async code sees it under trio or asyncio."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, cast, overload
from urllib.parse import urlencode

import anyio
import httpx2
from anyio.abc import TaskGroup

from tarry.api.managing import Managing
from tarry.messages import limits
from tarry.messages.actions import Action
from tarry.messages.errors import NotDurableError
from tarry.messages.history import Block, Entry, Reply, TypedReply
from tarry.messages.status import Event, HostMode, LineStatus, Status
from tarry.messages.stream import StreamEvent
from tarry.messages.writes import Coalesce, Draft, Receipt
from tarry.remote import wire
from tarry.remote.connection import ANSWER_SECONDS, Connection, Location, Request, SetbackError
from tarry.remote.features import RemoteApprovals, RemoteFeatures, RemoteOutbox
from tarry.remote.feeds import TurnStream, Watchers, read_turn

if TYPE_CHECKING:
    from tarry.tools.typed_output import TypedStreamEvent

T = TypeVar("T")

RETRY_SECONDS = 60.0


class AskOptions(TypedDict, total=False):
    """The keywords that every form of `ask` and `stream` takes."""

    content: Sequence[Block] | None
    id: str | None
    sender: str | None
    tags: Sequence[str]
    urgent: bool


def _typed() -> ModuleType:
    """The code for typed answers is slow to load, so only a caller that wants one loads it."""
    return import_module("tarry.tools.typed_output")


def _messages_path(address: str) -> str:
    return f"/agents/{wire.escape(address)}/messages"


def _sending(address: str, draft: Draft, query: str = "") -> Request:
    body = wire.message_body(draft)
    return Request(target=_messages_path(address) + query, body=body, write_id=body["id"])


def _following(address: str, id: str) -> Request:
    return Request(method="GET", target=f"{_messages_path(address)}/{wire.escape(id)}/stream")


class RemoteHost(Managing):
    """A running host, with the methods of `Host`. Cancelling a call withdraws nothing."""

    def __init__(self, connection: Connection, tasks: TaskGroup) -> None:
        self._connection = connection
        self._tasks = tasks
        self._watchers = Watchers(connection, tasks)
        self.features = RemoteFeatures(RemoteApprovals(self), RemoteOutbox(self))

    async def command(self, name: str, /, **parameters: object) -> Any:
        """Run a command. One of the host's own gives its typed result, and a plugin's its JSON."""
        known = wire.COMMANDS.get(name, wire.KnownCommand())
        body = wire.command_body(name, parameters)
        request = Request(
            target=f"/commands/{wire.escape(name)}",
            body=body,
            is_repeatable=known.is_repeatable,
            write_id=body["id"] if name in wire.WRITING_COMMANDS else None,
            # A slow command is waited for, unless another attempt could take its place.
            seconds=ANSWER_SECONDS if known.is_repeatable and not body.get("wait") else None,
        )
        return known.read(await self._call(request))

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
        """Returns once the write is on disk. Sending the same `id` again is the same write."""
        draft = Draft(text, content, id, sender, wake, tags, coalesce, urgent)
        return wire.read_receipt(await self._call(_sending(address, draft)), draft)

    async def send_many(self, address: str, drafts: Sequence[Draft]) -> list[Receipt]:
        """Send in order. If any draft is invalid, none is sent. Check each receipt's `durable`."""
        request = Request(target=_messages_path(address), body=list(map(wire.message_body, drafts)))
        retries = self._connection.retries(request)
        while True:
            receipts = list(map(wire.read_receipt, await self._call(request), drafts))
            held = next((receipt for receipt in receipts if not receipt.durable), None)
            if held is None:
                return receipts
            try:
                await retries.wait_or_raise(SetbackError(NotDurableError(held)))
            except NotDurableError:
                return receipts

    @overload
    async def ask(
        self,
        address: str,
        text: str | None = None,
        *,
        output: None = None,
        output_schema: dict[str, Any] | None = None,
        **options: Unpack[AskOptions],
    ) -> Reply: ...

    @overload
    async def ask(
        self,
        address: str,
        text: str | None = None,
        *,
        output: type[T],
        **options: Unpack[AskOptions],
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
        """Send a write that wakes the agent, and wait for the reply of the turn that reads it."""
        schema = output_schema if output is None else _typed().schema_for(output, output_schema)
        draft = Draft(text, content, id, sender, True, tags, None, urgent, schema)
        reply = await self._ask(address, draft)
        return reply if output is None else cast(Reply, _typed().typed_reply(reply, output))

    @overload
    def stream(
        self,
        address: str,
        text: str | None = None,
        *,
        output: None = None,
        output_schema: dict[str, Any] | None = None,
        **options: Unpack[AskOptions],
    ) -> AsyncIterator[StreamEvent]: ...

    @overload
    def stream(
        self,
        address: str,
        text: str | None = None,
        *,
        output: type[T],
        **options: Unpack[AskOptions],
    ) -> "AsyncIterator[TypedStreamEvent[T]]": ...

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
        schema = output_schema if output is None else _typed().schema_for(output, output_schema)
        draft = Draft(text, content, id, sender, True, tags, None, urgent, schema)
        events = TurnStream(self._tasks, partial(self._ask, address, draft))
        return events if output is None else _typed().TypedStream(events, output)

    def follow(self, address: str, id: str) -> AsyncIterator[StreamEvent]:
        """The events of the turn that reads an earlier write, and its `Reply` last."""
        return TurnStream(self._tasks, partial(self._read_turn, _following(address, id)))

    async def wait_for_reply(self, address: str, id: str) -> Reply:
        """Raises `ConflictError` if the write is replaced or retracted instead."""
        return await self._read_turn(_following(address, id), lambda event: None)

    async def receipt(self, address: str, id: str) -> Receipt:
        return cast(Receipt, await self.command("message.receipt", address=address, id=id))

    async def history(
        self,
        address: str,
        *,
        after: int = 0,
        limit: int = limits.HISTORY_PAGE,
        newest: bool = False,
    ) -> list[Entry]:
        """A page of the entries past the seq `after`, oldest first: the first page, or the last."""
        page = self.command(
            "agent.history", address=address, after=after, limit=limit, newest=newest
        )
        return cast(list[Entry], await page)

    async def cancel(self, address: str) -> bool:
        """Stop the address's turn, and its approved calls that have not started."""
        return cast(bool, await self.command("agent.cancel", address=address))

    async def quiesce(
        self, reason: str | None = None, timeout: float = 120.0, abandon: bool = False
    ) -> HostMode:
        """Stop turns from starting and writes from landing, while intake goes on."""
        mode = self.command(
            "host.quiesce", reason=reason, timeout_ms=timeout * 1000, abandon=abandon
        )
        return cast(HostMode, await mode)

    async def resume(self, force: bool = False) -> HostMode:
        """Serve again. Without `force`, raises `ResumeBlockedError` if an agent cannot run."""
        return cast(HostMode, await self.command("host.resume", force=force))

    async def actions(self, *, before: str | None = None, limit: int = 100) -> list[Action]:
        """What operators have done, newest first. `before` is the id of an action."""
        return cast(list[Action], await self.command("action.list", before=before, limit=limit))

    async def host_mode(self) -> HostMode:
        return cast(HostMode, await self.command("host.mode"))

    async def status(self, most_addresses: int = 50) -> Status:
        return cast(Status, await self.command("host.status", addresses=most_addresses))

    async def problems(self) -> list[str]:
        """Why work is not moving. Empty on a healthy host."""
        return list((await self.status(0)).problems)

    async def oldest_wait_seconds(self) -> float:
        """How long the oldest queued write has waited."""
        return (await self.status(0)).oldest_wait_seconds

    async def lines(self) -> list[LineStatus]:
        """Each line that has work running or waiting, the longest first."""
        return list((await self.status(0)).lines)

    def events(
        self, *names: str, address: str | None = None
    ) -> AbstractContextManager[AsyncIterator[Event]]:
        """`with host.events("turn:*") as events: async for event in events: ...`"""
        query = urlencode({"names": ",".join(names), "address": address or ""})
        return self._watchers.watch(Request(method="GET", target=f"/events?{query}"))

    async def _call(self, request: Request) -> Any:
        await self._watchers.wait_started()
        return await self._connection.call(request)

    async def _ask(
        self,
        address: str,
        draft: Draft,
        on_event: Callable[[StreamEvent], None] = lambda event: None,
    ) -> Reply:
        return await self._read_turn(_sending(address, draft, "?stream=true"), on_event)

    async def _read_turn(self, request: Request, on_event: Callable[[StreamEvent], None]) -> Reply:
        await self._watchers.wait_started()
        return await read_turn(self._connection, request, on_event)


@asynccontextmanager
async def connect(
    where: str | os.PathLike[str], *, token: str | None = None, retry_seconds: float = RETRY_SECONDS
) -> AsyncIterator[RemoteHost]:
    """Reach the host at a URL, or the one that runs a config file on this machine.

    A call gives up once its attempts have failed for `retry_seconds`.
    """
    location = Location.of(where, token)
    make_client = partial(
        httpx2.AsyncClient,
        limits=httpx2.Limits(max_connections=None),  # Each waiting `ask` holds a connection.
        trust_env=not location.is_local,  # A proxy must not be sent the token of a local host.
    )
    http = await anyio.to_thread.run_sync(make_client)  # Loading certificates is slow.
    try:
        async with http, anyio.create_task_group() as tasks:
            yield RemoteHost(Connection(http, location, retry_seconds), tasks)
            tasks.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        (error,) = group.exceptions  # The client's tasks raise nothing, so this is the block's own.
    raise error
