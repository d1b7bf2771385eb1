"""Answering a server's requests on one connection: every one, in the order that they came.

Whatever has arrived is checked and handed to the journal together, so that requests in flight
share a sync, and a server that sends more than the disk takes waits alone.

Events are taken while the host stops, too, since many servers never send one again.
"""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

import trio

from tarry.actors.servers import rpc
from tarry.actors.servers.mcpl import forms
from tarry.actors.servers.mcpl.admission import Admitted
from tarry.actors.servers.mcpl.commands import run_command
from tarry.actors.servers.mcpl.policy import Policy, RefusalError
from tarry.actors.servers.rpc import Json, Request, RpcError
from tarry.messages.errors import InvalidInputError, TarryError
from tarry.messages.text import clean_json

if TYPE_CHECKING:
    from tarry.actors.servers.frames import Frames
    from tarry.actors.servers.mcpl.peer import Peer

_COMMANDS_AT_ONCE = 16
_FLOOD_PAUSE_SECONDS = 0.01  # Other senders need many turns of the loop for one write.
_REGISTERING = ("channels/register", "channels/changed")
_NEVER_GRANTED = {"inference/request": "inferenceRequest", "model/info": "modelInfo"}


class Desk:
    def __init__(self, peer: "Peer", frames: "Frames", nursery: trio.Nursery) -> None:
        self._peer = peer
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
            policy = self._peer.policy
            admitted = [(each, it) for each in requests if (it := self._admit(each, policy))]
            await self._store(admitted)
            inbox.note_handled()
            await trio.sleep(_FLOOD_PAUSE_SECONDS if inbox.is_flooded else 0)

    async def _store(self, admitted: Sequence[tuple[Request, Admitted]]) -> None:
        writes = [write for _, it in admitted for write in it.writes]
        slots = iter(await self._peer.core.journal.submit(writes))
        for request, it in admitted:
            own = list(islice(slots, len(it.writes)))
            try:
                self._answer(request, it.result([await slot.wait() for slot in own]))
            except TarryError as error:
                self._refuse(request, error)

    def _admit(self, request: Request, policy: Policy) -> Admitted | None:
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

    def _handle(self, request: Request, policy: Policy) -> Admitted | Json | None:
        peer, params = self._peer, clean_json(request.params)
        match request.method:
            case "push/event":
                return peer.admission.push(policy, params)
            case "channels/incoming":
                return peer.admission.incoming(policy, params)
            case "channels/register" | "channels/changed":
                policy.require("channels.register")
                return peer.channels.change(policy, forms.read(params, forms.ChannelChanges))
            case "channels/list":
                policy.require("channels.register")
                return {"channels": list(peer.channels.registered.values())}
            case "mcpl/manifestChanged":
                peer.manifest_changed.set()
                return {}
            case "host/command":
                self._start_command(request, params)
                return None
            case "inference/request" if peer.renders:
                raise RpcError(rpc.INVALID_REQUEST, "no inference may be asked for in a render")
            case method if capability := _NEVER_GRANTED.get(method):
                message = f"the host does not offer {capability}"
                raise RpcError(rpc.CAPABILITY_DENIED, message, capability=capability)
        raise RpcError(rpc.METHOD_NOT_FOUND, f"the host has no method {request.method[:100]}")

    def _start_command(self, request: Request, params: object) -> None:
        """A quiesce may wait for minutes, and intake goes on meanwhile."""

        async def run() -> None:
            self._answer(request, await run_command(self._peer.controller, params))
            self._commands -= 1

        if not self._peer.server.config.allow_host_commands:
            message, line = "host commands are denied", "allow_host_commands = true"
            raise RefusalError(rpc.CAPABILITY_DENIED, message, line, capability="hostCommands")
        if self._commands == _COMMANDS_AT_ONCE:
            raise RpcError(rpc.UNAVAILABLE, f"{_COMMANDS_AT_ONCE} host commands are running")
        self._commands += 1
        self._nursery.start_soon(run)

    def _answer(self, request: Request, result: Json) -> None:
        if request.id is not None:
            self._frames.send({"id": request.id, "result": result})

    def _refuse(self, request: Request, error: TarryError) -> None:
        if isinstance(error, InvalidInputError):
            error = forms.invalid("params", str(error))
        elif not isinstance(error, RpcError):
            error = RpcError(rpc.UNAVAILABLE, str(error))
        self._peer.log_refusal(error)
        if request.id is not None:
            body = {"code": error.number, "message": str(error), "data": error.data}
            self._frames.send({"id": request.id, "error": body})
