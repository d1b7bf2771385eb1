"""The WebSocket: requests that run side by side, their responses, and the host's events."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import msgspec
import trio

from tarry.actors.events import Watcher
from tarry.actors.runtime.nurseries import until
from tarry.api.host import Host
from tarry.commands.command import Caller, Command, Later, convert
from tarry.commands.table import CommandTable
from tarry.http import wire
from tarry.http.frames import WebSocket, open_websocket
from tarry.http.request import Request
from tarry.messages.access import Grant
from tarry.messages.errors import InvalidInputError
from tarry.messages.text import clean_json

REQUESTS_IN_FLIGHT = 1_024  # Past this, the host reads no more until it has answered some.


class _RequestFrame(msgspec.Struct):
    """A frame from the client. Its fields are checked later, so that a refusal can have its id."""

    type: Any = None
    id: Any = None
    command: Any = None
    params: Any = None


_REQUEST = msgspec.json.Decoder(_RequestFrame)


def _with_address(command: Command, params: dict[str, Any]) -> dict[str, Any]:
    """On the WebSocket, `agent` is another name for the `address` that a command needs."""
    field = command.fields.get("address")
    if not field or not field.required or "agent" in command.fields:
        return params
    address = params.pop("agent", None) or params.pop("address", None)
    if not isinstance(address, str):
        raise InvalidInputError("params.agent must be the address of an agent")
    if params.get("address") is not None and len(command.fields) > 1:
        raise InvalidInputError("Object contains unknown field `address`")
    params["address"] = address
    return {"address": address} if command.name == "agent.cancel" else params


async def serve_websocket(
    host: Host, commands: CommandTable, closing: trio.Event, request: Request
) -> None:
    """Any token may open one. Without "read" it gets no events, and is refused if it names some."""
    params, grant = convert(dict(request.query), wire.EventParams), request.grant
    with ExitStack() as stack:
        events = None
        if "read" in grant.rights or params.patterns not in ([], ["none"]):
            watch = host.wiring.events.watch(*params.patterns, address=params.address, grant=grant)
            events = stack.enter_context(watch)
        async with open_websocket(request) as socket:
            await WebSocketSession(commands, socket, closing, grant).run(events)


class WebSocketSession:
    """One client's socket. It owns the requests that have been read and are not answered yet."""

    def __init__(
        self, commands: CommandTable, socket: WebSocket, closing: trio.Event, grant: Grant
    ) -> None:
        self._commands = commands
        self._socket = socket
        self._closing = closing
        # A client that leaves cancels its requests.
        self._caller = Caller(closing.wait, grant=grant)
        self._in_flight = trio.Semaphore(REQUESTS_IN_FLIGHT)

    async def run(self, events: Watcher | None) -> None:
        """When the host closes, each request that was read is answered before the socket ends."""
        async with (
            until(partial(self._pass_on, events) if events else trio.sleep_forever),
            trio.open_nursery() as nursery,
            until(self._closing.wait),
        ):
            while await self._read_request(nursery):
                pass

    async def _pass_on(self, events: Watcher) -> None:
        async for batch in events.batches():
            for each in batch:
                name = wire.dumps(each.event.name)
                frame = b'{"type":"event","event":%b,"data":%b}' % (name, each.data_json)
                await self._socket.send(frame)

    async def _read_request(self, nursery: trio.Nursery) -> bool:
        """Returns False once no more will come."""
        try:  # Frames that came together share a commit only if nothing yields between them.
            self._in_flight.acquire_nowait()
        except trio.WouldBlock:
            await self._in_flight.acquire()
        if (message := await self._socket.receive()) is None:
            return False
        id, size = None, len(message)
        try:
            request = wire.decode(message, _REQUEST)
            del message
            id = clean_json(request.id)
            with trio.CancelScope(shield=True):
                nursery.start_soon(self._answer, id, size, *await self._begin(request))
        except Exception as error:
            await self._respond(_failure(id, error), size)
        return True

    async def _begin(self, request: _RequestFrame) -> tuple[Command, Later[Any]]:
        """Do the part that must keep the connection's order, and return the rest."""
        name, params = request.command, {} if request.params is None else request.params
        if request.type != "request" or not isinstance(name, str) or type(params) is not dict:
            raise InvalidInputError('a frame must be {"type": "request", id, command, params}')
        command = self._commands.find(name)
        command.admit(self._caller.grant)
        return command, await command.begin(_with_address(command, params), self._caller)

    async def _answer(self, id: object, size: int, command: Command, work: Later[Any]) -> None:
        try:
            result, _ = await command.finish(work)
            data = command.to_json(result)
            if command.name == "host.status":  # Here it also has the mode's fields at its top.
                data = {**data["hostMode"], **data}
            response = wire.dumps({"type": "response", "id": id, "success": True, "data": data})
        except Exception as error:
            response = _failure(id, error)
        await self._respond(response, size)

    async def _respond(self, response: bytes, request_size: int) -> None:
        await self._socket.send(response)
        self._socket.let_go(request_size)
        self._in_flight.release()


def _failure(id: object, error: Exception) -> bytes:
    return wire.dumps(
        {"type": "response", "id": id, "success": False, **wire.describe_error(error)}
    )
