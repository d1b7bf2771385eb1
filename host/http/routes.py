"""The routes for messages, the host's mode and its state."""

from collections.abc import Sequence
from importlib import import_module

import attrs
import msgspec
import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from tarry.actors.runtime.nurseries import until
from tarry.api.host import Host
from tarry.http import actions, wire
from tarry.http.waits import hang_up
from tarry.http.websocket import Session
from tarry.messages.errors import NotDurableError
from tarry.messages.writes import Draft, Receipt

_MESSAGES = msgspec.json.Decoder(wire.MessageBody | list[wire.MessageBody])
_HEARTBEAT_SECONDS = 15.0


class _Wait(wire.Params):
    wait: bool = False


def _wants_to_wait(request: Request) -> bool:
    query = request.scope["query_string"]
    return bool(query) and wire.convert(dict(request.query_params), _Wait).wait


class Routes:
    """`closing` is set when the process is about to stop or to be replaced."""

    def __init__(self, host: Host, closing: trio.Event) -> None:
        self._host = host
        self._closing = closing

    def table(self) -> list[BaseRoute]:
        agent = "/agents/{address:name}"
        return [
            Route(f"{agent}/messages", self.send, methods=["POST"]),
            Route("/health", self.health),
            Route(f"{agent}/messages/{{id:name}}", self.receipt),
            Route(f"{agent}/history", self.history),
            Route(f"{agent}/cancel", self.cancel, methods=["POST"]),
            Route("/hostmode", self.host_mode),
            Route("/quiesce", self.quiesce, methods=["POST"]),
            Route("/resume", self.resume, methods=["POST"]),
            Route("/status", self.status),
            Route("/metrics", self.metrics),
            Route("/events", EventStream(self._host, self._closing), methods=["GET"]),
            WebSocketRoute("/ws", self.websocket),
        ]

    async def send(self, request: Request) -> Response:
        body = wire.decode(await wire.read_body(request), _MESSAGES)
        wait, is_list = _wants_to_wait(request), isinstance(body, list)
        drafts = [each.draft() for each in (body if isinstance(body, list) else [body])]
        receipts = await self._host.send_many(request.path_params["address"], drafts)
        status = 202
        if not all(receipt.durable for receipt in receipts):
            if not is_list:
                raise NotDurableError(receipts[0])
            status = 503
        elif wait:
            status = await self._add_replies(request, receipts, drafts)
        return wire.json_response(receipts if is_list else receipts[0], status)

    async def receipt(self, request: Request) -> Response:
        receipts = [await self._host.receipt(**request.path_params)]
        status = (
            await self._add_replies(request, receipts, [None]) if _wants_to_wait(request) else 200
        )
        return wire.json_response(receipts[0], status)

    async def _add_replies(
        self, request: Request, receipts: list[Receipt], drafts: Sequence[Draft | None]
    ) -> int:
        async with until(self._closing.wait, hang_up(request.receive)):
            for index, receipt in enumerate(receipts):
                receipts[index] = await actions.with_reply(self._host, receipt, drafts[index])
            return 200
        return 202

    async def history(self, request: Request) -> Response:
        page = await wire.read_params(request, wire.HistoryParams)
        address = request.path_params["address"]
        return wire.json_response(await actions.history(self._host, address, page))

    async def cancel(self, request: Request) -> Response:
        return wire.json_response({"cancelled": await self._host.cancel(**request.path_params)})

    async def host_mode(self, request: Request) -> Response:
        return wire.json_response(self._host.host_mode())

    async def quiesce(self, request: Request) -> Response:
        params = await wire.read_params(request, wire.QuiesceParams)
        return wire.json_response(await actions.quiesce(self._host, params, self._closing))

    async def resume(self, request: Request) -> Response:
        params = await wire.read_params(request, wire.ResumeParams)
        return wire.json_response(await self._host.resume(params.force))

    async def status(self, request: Request) -> Response:
        params = await wire.read_params(request, wire.StatusParams)
        return wire.json_response(self._host.status(params.addresses))

    async def websocket(self, socket: WebSocket) -> None:
        await Session(self._host, socket, self._closing).run()

    async def health(self, request: Request) -> Response:
        problems = self._host.problems()
        health = {
            "ok": not problems,
            "problems": problems,
            "quiesced": self._host.wiring.gate.quiesced,
            "oldestWaitSeconds": self._host.oldest_wait_seconds(),
        }
        return wire.json_response(health, 503 if problems else 200)

    async def metrics(self, request: Request) -> Response:
        metrics = await trio.to_thread.run_sync(import_module, "tarry.http.metrics")
        response: Response = metrics.scrape(self._host)
        return response


@attrs.frozen
class EventStream:
    host: Host
    closing: trio.Event

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        params = await wire.read_params(Request(scope, receive), wire.EventParams)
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
            async with until(beat, hang_up(receive)):
                async for event in events:
                    name, data = event.name.encode(), wire.dumps(event.data)
                    await write(b"event: %s\ndata: %s\n\n" % (name, data))
        await write(b"")
