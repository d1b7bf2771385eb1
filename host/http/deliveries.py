"""The routes for unrouted webhook deliveries. Unlike `/hooks/`, they need the host's token."""

from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from tarry.api.host import Host
from tarry.http.wire import json_response
from tarry.messages.codec import to_plain
from tarry.messages.deliveries import Redelivery, Unrouted
from tarry.messages.errors import NotFoundError
from tarry.webhooks.unrouted import UnroutedDeliveries


def routes(host: Host) -> list[BaseRoute]:
    deliveries = UnroutedDeliveries(host.wiring.intake, host.wiring.writer, host.wiring.reader)

    async def through_its_webhook(delivery: Unrouted) -> Redelivery:
        if webhook := host.features.webhooks.get(delivery.webhook):
            return await webhook.redeliver(delivery.id)
        problem = f"webhooks.{delivery.webhook} is not in this host's config"
        return Redelivery(delivery.id, "failed", problem=problem)

    async def listed(request: Request) -> Response:
        return json_response({"deliveries": await deliveries.listed()})

    async def show(request: Request) -> Response:
        delivery = await deliveries.find(request.path_params["id"])
        stored = await deliveries.request_of(delivery)
        body = stored.decode_body().decode(errors="replace")
        return json_response({**to_plain(delivery), "headers": stored.headers, "body": body})

    async def redeliver(request: Request) -> Response:
        delivery = await deliveries.find(request.path_params["id"])
        return json_response(await through_its_webhook(delivery))

    async def redeliver_all(request: Request) -> Response:
        results = []
        for delivery in await deliveries.listed():
            with suppress(NotFoundError):  # Someone else has dealt with it meanwhile.
                results.append(await through_its_webhook(delivery))
        return json_response({"deliveries": results})

    async def discard(request: Request) -> Response:
        await deliveries.discard(request.path_params["id"])
        return json_response({"discarded": True})

    return [
        Route("/deliveries", listed),
        Route("/deliveries/redeliver", redeliver_all, methods=["POST"]),
        Route("/deliveries/{id:name}/redeliver", redeliver, methods=["POST"]),
        Route("/deliveries/{id:name}/discard", discard, methods=["POST"]),
        Route("/deliveries/{id:name}", show),
    ]
