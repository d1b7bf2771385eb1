"""HTTP's routes: one for each command, and the few whose answers are not one JSON value."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl

import attrs
import msgspec
import trio

from tarry.api import write_ids
from tarry.api.bodies import MessageBody
from tarry.api.commands import add_replies
from tarry.api.host import Host
from tarry.commands.command import Caller, Command, Params, convert
from tarry.commands.table import CommandTable
from tarry.http import openai, sse, wire
from tarry.http.app import WEBSOCKET, Route
from tarry.http.capacity import Capacity
from tarry.http.exports import send_export
from tarry.http.health import HealthCheck
from tarry.http.openapi import document
from tarry.http.request import Request
from tarry.http.responses import Response
from tarry.http.websocket import serve_websocket
from tarry.messages import limits
from tarry.messages.errors import InvalidInputError, NotDurableError
from tarry.messages.text import parse_json
from tarry.messages.transfer import Export

_MESSAGES = msgspec.json.Decoder(MessageBody | list[MessageBody])


class _SendQuery(Params):
    """The query of `POST /agents/{address}/messages`."""

    wait: bool = False
    stream: bool = False


@lru_cache(maxsize=16)
def _send_query(query_string: str) -> _SendQuery:
    return convert(dict(parse_qsl(query_string, keep_blank_values=True)), _SendQuery)


async def _read_fields(request: Request, command: Command | None = None) -> dict[str, Any]:
    """Read a command's parameters from the query, and from a JSON body if there is one."""
    is_large = command is not None and command.name == "agent.import"
    body = (await request.body(limits.REQUEST_BYTES if is_large else limits.MIB)).strip()
    fields = parse_json(body) if body else {}
    if not isinstance(fields, dict):
        raise InvalidInputError("the body must be a JSON object")
    return dict(request.query) | fields


class Routes:
    """Serves a host's commands, and the `extra` ones of its process, over HTTP.

    `closing` is set when the process is about to stop or to be replaced.
    """

    def __init__(
        self, host: Host, closing: trio.Event, capacity: Capacity, extra: Sequence[Command] = ()
    ) -> None:
        self._host = host
        self._closing = closing
        self._capacity = capacity
        health = HealthCheck(host, capacity).command()
        own = [health if each.name == health.name else each for each in host.commands]
        self._commands = CommandTable([*own, *extra], host.action_log)
        self._send = self._commands.find("message.send")

    def table(self) -> list[Route]:
        by_path: dict[str, dict[str, Command]] = {}
        for command in self._commands:
            if command.route:
                by_path.setdefault(command.path, {})[command.method] = command
        send = "/agents/{address}/messages"
        del by_path[send]  # `self.send` serves this route, since it also takes a list.
        websocket = partial(serve_websocket, self._host, self._commands, self._closing)
        return [  # Routes are tried in order, so the busiest come first.
            Route(send, self.send, ["POST"]),
            *openai.routes(self._host, self._closing),
            Route(f"{send}/{{id}}/stream", self.stream, ["GET"]),
            *[
                Route(path, partial(self.by_route, by_method), list(by_method))
                for path, by_method in by_path.items()
            ],
            Route("/commands/{name}", self.by_name, ["POST"]),
            Route("/openapi.json", self.openapi, ["GET"]),
            Route("/metrics", self.metrics, ["GET"]),
            Route("/events", self.events, ["GET"]),
            Route("/ws", websocket, [WEBSOCKET]),
        ]

    async def by_route(self, by_method: Mapping[str, Command], request: Request) -> Response | None:
        """A command with no options ignores the query, to which a monitor may add anything."""
        command = by_method.get(request.head.method) or by_method["GET"]  # HEAD is taken as GET.
        in_path = request.path_params
        command.admit(request.grant, in_path.get("address"))
        fields = await _read_fields(request, command) if len(command.fields) > len(in_path) else {}
        for name in in_path:
            if fields.get(name) is not None:
                raise InvalidInputError(f"Object contains unknown field `{name}`")
        for name in command.lists:
            if values := [value for key, value in request.query if key == name]:
                fields[name] = values
        if command.name == "agent.export":
            return await self._export(command, {**fields, **in_path}, request)
        return await self._answer(command, {**fields, **in_path}, request)

    async def _export(
        self, command: Command, fields: dict[str, Any], request: Request
    ) -> Response | None:
        async def read_after(after: object) -> Export:
            work = await command.begin({**fields, "after": after}, self._caller(request))
            page: Export = await work()
            return page

        return await send_export(request, await read_after(fields.get("after")), read_after)

    async def by_name(self, request: Request) -> Response:
        command = self._commands.find(request.path_params["name"])
        command.admit(request.grant)
        return await self._answer(command, await _read_fields(request, command), request)

    async def _answer(self, command: Command, fields: dict[str, Any], request: Request) -> Response:
        result, status = await command.finish(await command.begin(fields, self._caller(request)))
        return wire.plain_response(command.to_json(result), status)

    def _caller(self, request: Request) -> Caller:
        return Caller(self._closing.wait, request.link.wait_while_there_is_room, request.grant)

    async def send(self, request: Request) -> Response | None:
        """`message.send` at its own route, where the body is a message or a list of them."""
        address, grant = request.path_params["address"], request.grant
        self._send.admit(grant, address)
        body = wire.decode(await request.body(), _MESSAGES)
        query = _send_query(request.query_string)
        if query.stream or request.head.headers.get(b"accept") == b"text/event-stream":
            await self._send_and_stream(request, body)
            return None
        wait = query.wait
        is_list = isinstance(body, list)
        if isinstance(body, list):  # One past the limit is enough for the host to refuse the list.
            drafts = [each.draft() for each in body[: limits.WRITES_PER_REQUEST + 1]]
        else:
            drafts = [body.draft()]
        del body
        receipts, status = [], 202
        submitted = await self._host.submit(address, drafts, grant)
        if not wait:
            drafts.clear()  # As strings, the texts can take four times the bytes of the request.
        for pending in submitted:
            receipts.append(receipt := await pending.wait())
            if not receipt.durable:
                if not is_list:
                    raise NotDurableError(receipt)
                status = 503
        if repeats := [receipt for receipt in receipts if receipt.duplicate]:
            await write_ids.check_own(self._host.wiring.reader, repeats, grant)
        if wait and status == 202:
            status = await add_replies(self._host, receipts, drafts, self._caller(request))
        return wire.json_response(receipts if is_list else receipts[0], status)

    async def _send_and_stream(
        self, request: Request, body: MessageBody | list[MessageBody]
    ) -> None:
        if isinstance(body, list):
            raise InvalidInputError("a stream follows one message, and not a list")
        position, draft = sse.position_of(request), body.draft()
        draft = attrs.evolve(draft, wake=True) if draft.wake is None else draft
        [pending] = await self._host.submit(request.path_params["address"], [draft], request.grant)
        receipt = await pending.wait()
        if receipt.duplicate:
            await write_ids.check_own(self._host.wiring.reader, [receipt], request.grant)
        reply_to = partial(self._host.reply_to, grant=request.grant)
        events = self._host.wiring.streams.follow_sent(receipt, draft, reply_to, position)
        await sse.send_turn(request, self._closing, receipt, events)

    async def stream(self, request: Request) -> Response | None:
        """`GET /agents/{address}/messages/{id}/stream`: the turn of an earlier write."""
        position = sse.position_of(request)
        command = self._commands.find("message.receipt")
        receipt = await command.run(request.path_params, self._caller(request))
        if request.head.method == "HEAD":
            return Response(200, b"", sse.HEADERS)
        events = self._host.wiring.streams.follow(receipt.agent, receipt.id, position)
        await sse.send_turn(request, self._closing, receipt, events)
        return None

    async def openapi(self, request: Request) -> Response:
        request.grant.require("read")
        return wire.plain_response(document(self._commands), 200)

    async def metrics(self, request: Request) -> Response:
        request.grant.require("metrics")
        metrics = await trio.to_thread.run_sync(import_module, "tarry.http.metrics")
        response: Response = await metrics.scrape(
            self._host, self._capacity.statistics(), request.grant
        )
        return response

    async def events(self, request: Request) -> Response | None:
        """`GET /events`: the host's events, until the client leaves or the host closes."""
        request.grant.require("read")
        params = convert(await _read_fields(request), wire.EventParams)
        if request.head.method == "HEAD":
            return Response(200, b"", sse.HEADERS)

        watch = self._host.wiring.events.watch
        with watch(*params.patterns, address=params.address, grant=request.grant) as events:
            async with sse.event_stream(request, self._closing) as write:
                async for batch in events.batches():
                    pairs = ((each.event.name.encode(), each.data_json) for each in batch)
                    await write(b"".join(b"event: %b\ndata: %b\n\n" % pair for pair in pairs))
        return None
