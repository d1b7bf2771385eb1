"""The WebSocket: requests that run side by side, their responses, and the host's events."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
import trio
from starlette.websockets import WebSocket

from tarry.actors.events import Watcher
from tarry.actors.mailbox import ReplyTo
from tarry.actors.runtime.nurseries import until
from tarry.api.host import Host
from tarry.http import actions, wire
from tarry.messages.codec import to_plain
from tarry.messages.errors import (
    InvalidInputError,
    NotDurableError,
    TarryError,
)
from tarry.messages.text import clean_json
from tarry.messages.writes import Draft, Receipt

REQUESTS_IN_FLIGHT = 1_024  # Past this, the host reads no more until it has answered some.
_SERVICE_RESTART = 1012

Work = Callable[[], Awaitable[object]]


class _Request(msgspec.Struct):
    type: Any = None
    id: Any = None
    command: Any = None
    params: Any = None


class _Send(wire.MessageBody):
    wait: bool = False


class _Write(wire.Params):
    id: str


_REQUEST = msgspec.json.Decoder(_Request)


def _take_address(params: dict[str, Any]) -> str:
    address = params.pop("agent", None) or params.pop("address", None)
    if not isinstance(address, str):
        raise InvalidInputError("params.agent must be the address of an agent")
    return address


class Session:
    def __init__(self, host: Host, socket: WebSocket, closing: trio.Event) -> None:
        self._host = host
        self._socket = socket
        self._closing = closing
        self._room = trio.Semaphore(REQUESTS_IN_FLIGHT)
        self._gone = trio.Event()
        self._commands: dict[str, Callable[[dict[str, Any]], Awaitable[object]]] = {
            "message.receipt": self._receipt,
            "agent.history": self._history,
            "agent.cancel": self._cancel,
            "host.quiesce": self._quiesce,
            "host.resume": self._resume,
            "host.status": self._status,
        }

    async def run(self) -> None:
        """When the host closes, each request that was read is answered before the socket ends."""
        params = wire.convert(dict(self._socket.query_params), wire.EventParams)
        with self._host.events(*params.patterns, address=params.address) as events:
            await self._socket.accept()
            async with (
                until(self._gone.wait, partial(self._pass_on, events)),
                trio.open_nursery() as nursery,
                until(self._closing.wait),
            ):
                while True:
                    await self._read_request(nursery)
        await self._socket.close(_SERVICE_RESTART)

    async def _pass_on(self, events: Watcher) -> None:
        async for event in events:
            await self._send({"type": "event", "event": event.name, "data": event.data})

    async def _read_request(self, nursery: trio.Nursery) -> None:
        try:  # Frames that came together share a commit only if nothing yields between them.
            self._room.acquire_nowait()
        except trio.WouldBlock:
            await self._room.acquire()
        frame = await self._socket.receive()
        if frame["type"] == "websocket.disconnect":
            self._gone.set()
            await trio.sleep_forever()
        id = None
        try:
            request = wire.decode(frame.get("text") or frame.get("bytes") or "", _REQUEST)
            id = clean_json(request.id)
            with trio.CancelScope(shield=True):
                nursery.start_soon(self._answer, id, await self._begin(request))
        except TarryError as error:
            await self._respond(id, {"success": False, **wire.describe_error(error)})

    async def _begin(self, request: _Request) -> Work:
        """Do the part that must keep the connection's order, and return the rest."""
        command, params = request.command, {} if request.params is None else request.params
        if request.type != "request" or not isinstance(command, str) or type(params) is not dict:
            raise InvalidInputError('a frame must be {"type": "request", id, command, params}')
        if command == "message.send":
            address = _take_address(params)
            body = wire.convert(params, _Send)
            draft = body.draft()
            (slot,) = await self._host.submit(address, [draft])
            return partial(self._acknowledge, slot, draft, body.wait)
        if command not in self._commands:
            known = ", ".join(["message.send", *self._commands])
            raise InvalidInputError(f"There is no command {command!r}. The commands are: {known}.")
        return partial(self._commands[command], params)

    async def _answer(self, id: object, work: Work) -> None:
        try:
            fields = {"success": True, "data": await work()}
        except (TarryError, OSError) as error:
            fields = {"success": False, **wire.describe_error(error)}
        await self._respond(id, fields)

    async def _respond(self, id: object, fields: dict[str, Any]) -> None:
        await self._send({"type": "response", "id": id, **fields})
        self._room.release()

    async def _send(self, frame: dict[str, Any]) -> None:
        await self._socket.send_text(wire.dumps(frame).decode())

    async def _acknowledge(self, slot: ReplyTo[Receipt], draft: Draft, wait: bool) -> Receipt:
        receipt = await slot.wait()
        if not receipt.durable:
            raise NotDurableError(receipt)
        if wait:
            async with until(self._closing.wait):
                return await actions.with_reply(self._host, receipt, draft)
        return receipt

    async def _receipt(self, params: dict[str, Any]) -> object:
        return await self._host.receipt(_take_address(params), wire.convert(params, _Write).id)

    async def _history(self, params: dict[str, Any]) -> object:
        address = _take_address(params)
        return await actions.history(self._host, address, wire.convert(params, wire.HistoryParams))

    async def _cancel(self, params: dict[str, Any]) -> object:
        return {"cancelled": await self._host.cancel(_take_address(params))}

    async def _quiesce(self, params: dict[str, Any]) -> object:
        return await actions.quiesce(
            self._host, wire.convert(params, wire.QuiesceParams), self._closing
        )

    async def _resume(self, params: dict[str, Any]) -> object:
        return await self._host.resume(wire.convert(params, wire.ResumeParams).force)

    async def _status(self, params: dict[str, Any]) -> object:
        status = to_plain(self._host.status(wire.convert(params, wire.StatusParams).addresses))
        return {**status["hostMode"], **status}
