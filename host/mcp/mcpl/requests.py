"""Answering a server's requests on one connection: every one, in the order that they came.

Whatever has arrived is checked and put in line for the disk together, so that requests in flight
share a sync, and a server that sends more than the disk takes waits alone.

Events are taken while the host stops, too, since many servers never send one again.
"""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Protocol

import attrs
import trio

from tarry.mcp import rpc
from tarry.mcp.mcpl import schemas
from tarry.mcp.mcpl.admission import Admission, Admitted
from tarry.mcp.mcpl.commands import ServerCommands
from tarry.mcp.mcpl.policy import Policy, RefusalError, log_refusal
from tarry.mcp.rpc import Json, RpcError, RpcRequest
from tarry.messages.errors import InvalidInputError, TarryError
from tarry.messages.text import clean_json
from tarry.plugin import Writer

if TYPE_CHECKING:
    from tarry.mcp.frames import FrameRouter

_COMMANDS_AT_ONCE = 16
# During a flood the handler pauses after each batch. A bare checkpoint would starve other senders,
# whose writes each take many passes of the event loop.
_FLOOD_PAUSE_SECONDS = 0.01
_REGISTERING = ("channels/register", "channels/changed")
_NEVER_GRANTED = {"inference/request": "inferenceRequest", "model/info": "modelInfo"}


class SessionState(Protocol):
    """The part of an `McplSession` that changes while its `RequestHandler` runs."""

    policy: Policy
    renders_in_flight: int

    def note_manifest_changed(self) -> None: ...


@attrs.define(eq=False)
class RequestHandler:
    """Answers the requests of one connection, and owns the count of its running host commands."""

    _session: SessionState
    _admission: Admission
    _frames: "FrameRouter"
    _nursery: trio.Nursery
    _writer: Writer
    _commands: ServerCommands
    _commands_running: int = 0
    _last_begun: trio.Event | None = None  # Each command begins after the one before it has.

    async def register_channels_early(self, offered: Policy) -> None:
        """Answer only the requests that register channels, until this is cancelled.

        Some servers read nothing, not even their policy, until those have been answered.
        """
        while True:
            arrived = self._frames.inbox.arrived.listen()
            for request in self._frames.inbox.take_only(*_REGISTERING):
                self._admit(request, offered)
            await arrived.wait()

    async def run(self) -> None:
        inbox = self._frames.inbox
        while True:
            requests = await inbox.next_batch()
            policy = self._session.policy
            batch = [(each, events) for each in requests if (events := self._admit(each, policy))]
            await self._store_and_answer(batch)
            inbox.note_handled()
            await trio.sleep(_FLOOD_PAUSE_SECONDS if inbox.is_flooded else 0)

    async def _store_and_answer(self, batch: Sequence[tuple[RpcRequest, Admitted]]) -> None:
        """Submit all the writes before waiting for any, so that they share a commit."""
        writes = [write for _, admitted in batch for write in admitted.writes]
        replies = iter([self._writer.submit(write) for write in writes])
        for request, admitted in batch:
            own_replies = list(islice(replies, len(admitted.writes)))
            try:
                receipts = [await reply.wait() for reply in own_replies]
                self._answer(request, admitted.make_result(receipts))
            except TarryError as error:
                self._refuse(request, error)

    def _admit(self, request: RpcRequest, policy: Policy) -> Admitted | None:
        """Answer the request, unless its answer has to wait for the disk."""
        try:
            outcome = self._handle(request, policy)
        except TarryError as error:
            self._refuse(request, error)
            return None
        if isinstance(outcome, dict):
            self._answer(request, outcome)
            return None
        return outcome

    def _handle(self, request: RpcRequest, policy: Policy) -> Admitted | Json | None:
        """Return the writes to store, or the result, or None if a task will answer later."""
        admission, params = self._admission, clean_json(request.params)
        match request.method:
            case "push/event":
                return admission.push(policy, params)
            case "channels/incoming":
                return admission.incoming(policy, params)
            case "channels/register" | "channels/changed":
                policy.require("channels.register")
                return admission.channels.change(
                    policy, schemas.read(params, schemas.ChannelChanges)
                )
            case "channels/list":
                policy.require("channels.register")
                return {"channels": list(admission.channels.registered.values())}
            case "mcpl/manifestChanged":
                self._session.note_manifest_changed()
                return {}
            case "host/command":
                self._start_command(request, params)
                return None
            case "inference/request" if self._session.renders_in_flight:
                raise RpcError(rpc.INVALID_REQUEST, "no inference may be asked for in a render")
            case method if capability := _NEVER_GRANTED.get(method):
                message = f"the host does not offer {capability}"
                raise RpcError(rpc.CAPABILITY_DENIED, message, capability=capability)
        raise RpcError(rpc.METHOD_NOT_FOUND, f"the host has no method {request.method[:100]}")

    def _start_command(self, request: RpcRequest, params: object) -> None:
        """Run a command in a task. A quiesce may take minutes, and events must go on meanwhile."""

        async def run(earlier: trio.Event | None, begun: trio.Event) -> None:
            if earlier is not None:
                await earlier.wait()
            self._answer(request, await self._commands.run(params, begun))
            self._commands_running -= 1

        config = self._session.policy.config
        if not (config.allow_host_commands or config.may):
            message, line = "host commands are denied", "allow_host_commands = true"
            raise RefusalError(rpc.CAPABILITY_DENIED, message, line, capability="hostCommands")
        if self._commands_running == _COMMANDS_AT_ONCE:
            raise RpcError(rpc.UNAVAILABLE, f"{_COMMANDS_AT_ONCE} host commands are running")
        self._commands_running += 1
        earlier, self._last_begun = self._last_begun, trio.Event()
        self._nursery.start_soon(run, earlier, self._last_begun)

    def _answer(self, request: RpcRequest, result: Json) -> None:
        if request.id is not None:
            self._frames.send({"id": request.id, "result": result})

    def _refuse(self, request: RpcRequest, error: TarryError) -> None:
        if isinstance(error, InvalidInputError):
            error = schemas.invalid("params", str(error))
        elif not isinstance(error, RpcError):
            error = RpcError(rpc.UNAVAILABLE, str(error))
        log_refusal(self._admission.log, error)
        if request.id is not None:
            body = {"code": error.number, "message": str(error), "data": error.data}
            self._frames.send({"id": request.id, "error": body})
