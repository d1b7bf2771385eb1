"""Answering a server's requests on one connection: every one, in the order that they came.

Whatever has arrived is checked and put in line for the disk together, so that requests in flight
share a sync, and a server that sends more than the disk takes waits alone.

Events are taken while the host stops, too, since many servers never send one again.
"""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Protocol

import trio

from tarry.mcp import rpc
from tarry.mcp.mcpl import schemas
from tarry.mcp.mcpl.admission import Admission, Admitted
from tarry.mcp.mcpl.channels import Channels
from tarry.mcp.mcpl.commands import run_command
from tarry.mcp.mcpl.policy import Policy, RefusalError, log_refusal
from tarry.mcp.rpc import Json, RpcError, RpcRequest
from tarry.mcp.server import McpServer
from tarry.messages.errors import InvalidInputError, TarryError
from tarry.messages.text import clean_json
from tarry.plugin import ModeControl, Writer

if TYPE_CHECKING:
    from tarry.mcp.frames import Frames

_COMMANDS_AT_ONCE = 16
_FLOOD_PAUSE_SECONDS = 0.01  # Other senders need many turns of the loop for one write.
_REGISTERING = ("channels/register", "channels/changed")
_NEVER_GRANTED = {"inference/request": "inferenceRequest", "model/info": "modelInfo"}


class Session(Protocol):
    """What a handler needs of the `McplSession` that starts it."""

    server: McpServer
    admission: Admission
    channels: Channels
    policy: Policy
    manifest_changed: trio.Event
    renders: int


class RequestHandler:
    """Answers the requests of one connection."""

    def __init__(
        self,
        session: Session,
        frames: "Frames",
        nursery: trio.Nursery,
        writer: Writer,
        mode: ModeControl,
    ) -> None:
        self._writer = writer
        self._mode = mode
        self._session = session
        self._frames = frames
        self._nursery = nursery
        self._commands = 0

    async def register_early(self, offered: Policy) -> None:
        """Some servers read nothing until their channels are answered, not even the policy."""
        while True:
            arrived = self._frames.inbox.arrived.listen()
            for request in self._frames.inbox.take_only(*_REGISTERING):
                self._admit(request, offered)
            await arrived.wait()

    async def run(self) -> None:
        inbox = self._frames.inbox
        while True:
            while not (requests := inbox.take()):
                await inbox.arrived.wait()
            policy = self._session.policy
            admitted = [(each, it) for each in requests if (it := self._admit(each, policy))]
            await self._store(admitted)
            inbox.note_handled()
            await trio.sleep(_FLOOD_PAUSE_SECONDS if inbox.is_flooded else 0)

    async def _store(self, admitted: Sequence[tuple[RpcRequest, Admitted]]) -> None:
        writes = [write for _, it in admitted for write in it.writes]
        receipts = iter([self._writer.submit(write) for write in writes])
        for request, it in admitted:
            own = list(islice(receipts, len(it.writes)))
            try:
                self._answer(request, it.result([await receipt.wait() for receipt in own]))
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
        session, params = self._session, clean_json(request.params)
        match request.method:
            case "push/event":
                return session.admission.push(policy, params)
            case "channels/incoming":
                return session.admission.incoming(policy, params)
            case "channels/register" | "channels/changed":
                policy.require("channels.register")
                return session.channels.change(policy, schemas.read(params, schemas.ChannelChanges))
            case "channels/list":
                policy.require("channels.register")
                return {"channels": list(session.channels.registered.values())}
            case "mcpl/manifestChanged":
                session.manifest_changed.set()
                return {}
            case "host/command":
                self._start_command(request, params)
                return None
            case "inference/request" if session.renders:
                raise RpcError(rpc.INVALID_REQUEST, "no inference may be asked for in a render")
            case method if capability := _NEVER_GRANTED.get(method):
                message = f"the host does not offer {capability}"
                raise RpcError(rpc.CAPABILITY_DENIED, message, capability=capability)
        raise RpcError(rpc.METHOD_NOT_FOUND, f"the host has no method {request.method[:100]}")

    def _start_command(self, request: RpcRequest, params: object) -> None:
        """A quiesce may wait for minutes, and intake goes on meanwhile."""

        async def run() -> None:
            self._answer(request, await run_command(self._mode, params))
            self._commands -= 1

        if not self._session.server.config.allow_host_commands:
            message, line = "host commands are denied", "allow_host_commands = true"
            raise RefusalError(rpc.CAPABILITY_DENIED, message, line, capability="hostCommands")
        if self._commands == _COMMANDS_AT_ONCE:
            raise RpcError(rpc.UNAVAILABLE, f"{_COMMANDS_AT_ONCE} host commands are running")
        self._commands += 1
        self._nursery.start_soon(run)

    def _answer(self, request: RpcRequest, result: Json) -> None:
        if request.id is not None:
            self._frames.send({"id": request.id, "result": result})

    def _refuse(self, request: RpcRequest, error: TarryError) -> None:
        if isinstance(error, InvalidInputError):
            error = schemas.invalid("params", str(error))
        elif not isinstance(error, RpcError):
            error = RpcError(rpc.UNAVAILABLE, str(error))
        log_refusal(self._session.server.log, error)
        if request.id is not None:
            body = {"code": error.number, "message": str(error), "data": error.data}
            self._frames.send({"id": request.id, "error": body})
