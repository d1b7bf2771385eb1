"""HTTP's routes: one for each command, and the few whose answers are not one JSON value."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import attrs
import msgspec
import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from tarry.actors.runtime.nurseries import until
from tarry.api.bodies import MessageBody
from tarry.api.commands import add_replies
from tarry.api.host import Host
from tarry.commands.command import PATH_PARAMETER, Caller, Command, Params, convert
from tarry.commands.table import CommandTable
from tarry.http import wire
from tarry.http.openapi import document
from tarry.http.websocket import WebSocketSession
from tarry.messages.codec import to_plain
from tarry.messages.errors import InvalidInputError, NotDurableError

_MESSAGES = msgspec.json.Decoder(MessageBody | list[MessageBody])
_HEARTBEAT_SECONDS = 15.0


class _SendQuery(Params):
    """The query of `POST /agents/{address}/messages`."""

    wait: bool = False


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class Routes:
    """Serves a host's commands, and the `extra` ones of its process, over HTTP.

    `closing` is set when the process is about to stop or to be replaced.
    """

    def __init__(self, host: Host, closing: trio.Event, extra: Sequence[Command] = ()) -> None:
        self._host = host
        self._closing = closing
        self._commands = CommandTable([*host.commands, *extra])

    def table(self) -> list[BaseRoute]:
        by_path: dict[str, dict[str, Command]] = {}
        for command in self._commands:
            if command.route:
                path = PATH_PARAMETER.sub(r"{\1:name}", command.path)
                by_path.setdefault(path, {})[command.method] = command
        send = "/agents/{address:name}/messages"
        del by_path[send]  # `self.send` serves this route, since it also takes a list.
        return [
            Route(send, self.send, methods=["POST"]),
            *[
                Route(path, partial(self.by_route, by_method), methods=list(by_method))
                for path, by_method in by_path.items()
            ],
            Route("/commands/{name:name}", self.by_name, methods=["POST"]),
            Route("/openapi.json", self.openapi),
            Route("/metrics", self.metrics),
            Route("/events", EventStream(self._host, self._closing), methods=["GET"]),
            WebSocketRoute("/ws", self.websocket),
        ]

    async def by_route(self, by_method: Mapping[str, Command], request: Request) -> Response:
        """A command with no options ignores the query, to which a monitor may add anything."""
        command = by_method.get(request.method) or by_method["GET"]  # HEAD is answered as GET is.
        in_path = request.path_params
        fields = await wire.read_fields(request) if len(command.fields) > len(in_path) else {}
        for name in in_path:
            if fields.get(name) is not None:
                raise InvalidInputError(f"Object contains unknown field `{name}`")
        for name in command.lists:
            if name in request.query_params:
                fields[name] = request.query_params.getlist(name)
        return await self._answer(command, {**fields, **in_path}, request)

    async def by_name(self, request: Request) -> Response:
        command = self._commands.find(request.path_params["name"])
        return await self._answer(command, await wire.read_fields(request), request)

    async def _answer(self, command: Command, fields: dict[str, Any], request: Request) -> Response:
        result, status = await command.finish(await command.begin(fields, self._caller(request)))
        return wire.plain_response(command.to_json(result), status)

    def _caller(self, request: Request) -> Caller:
        return Caller(self._closing.wait, partial(_hang_up, request.receive))

    async def send(self, request: Request) -> Response:
        """`message.send` at its own route, where the body is a message or a list of them."""
        body = wire.decode(await wire.read_body(request), _MESSAGES)
        wait = request.scope["query_string"] and convert(request.query_params, _SendQuery).wait
        is_list = isinstance(body, list)
        drafts = [each.draft() for each in (body if isinstance(body, list) else [body])]
        receipts = await self._host.send_many(request.path_params["address"], drafts)
        status = 202
        if not all(receipt.durable for receipt in receipts):
            if not is_list:
                raise NotDurableError(receipts[0])
            status = 503
        elif wait:
            status = await add_replies(self._host, receipts, drafts, self._caller(request))
        return wire.json_response(receipts if is_list else receipts[0], status)

    async def websocket(self, socket: WebSocket) -> None:
        await WebSocketSession(self._host, self._commands, socket, self._closing).run()

    async def openapi(self, request: Request) -> Response:
        return wire.plain_response(document(self._commands), 200)

    async def metrics(self, request: Request) -> Response:
        metrics = await trio.to_thread.run_sync(import_module, "tarry.http.metrics")
        response: Response = metrics.scrape(self._host)
        return response


@attrs.frozen
class EventStream:
    """`GET /events`: the host's events, until the client leaves or the host closes."""

    host: Host
    closing: trio.Event

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        params = convert(await wire.read_fields(Request(scope, receive)), wire.EventParams)
        headers = [
            (b"content-type", b"text/event-stream; charset=utf-8"),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),
        ]

        async def write(data: bytes) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": bool(data)})

        async def beat() -> None:
            """Proxies close a silent stream. Returns when the host is closing."""
            while not self.closing.is_set():
                await write(b": tarry\n\n")
                with trio.move_on_after(_HEARTBEAT_SECONDS):
                    await self.closing.wait()

        with self.host.events(*params.patterns, address=params.address) as events:
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            async with until(beat, partial(_hang_up, receive)):
                async for event in events:
                    name, data = event.name.encode(), wire.dumps(to_plain(event.data))
                    await write(b"event: %s\ndata: %s\n\n" % (name, data))
        await write(b"")
