"""The routes for approvals, schedules, replies that have not arrived and unrouted deliveries."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from tarry.api.host import Host
from tarry.http import deliveries
from tarry.http.wire import Params, json_response, read_params


class _Decision(Params):
    decision: str


def routes(host: Host) -> list[BaseRoute]:
    features = host.features

    async def pending(request: Request) -> Response:
        return json_response({"approvals": await features.approvals.pending()})

    async def approval(request: Request) -> Response:
        id = request.path_params["id"]
        if request.method != "POST":
            return json_response(await features.approvals.get(id))
        params = await read_params(request, _Decision)
        return json_response(await features.approvals.decide(id, params.decision))

    async def schedules(request: Request) -> Response:
        reports = [await schedule.report() for schedule in features.schedules.values()]
        return json_response({"schedules": reports})

    async def undelivered(request: Request) -> Response:
        return json_response({"replies": await features.outbox.undelivered()})

    async def resend(request: Request) -> Response:
        return json_response(
            {"resent": await features.outbox.resend(request.path_params.get("id"))}
        )

    async def discard(request: Request) -> Response:
        await features.outbox.discard(request.path_params["id"])
        return json_response({"discarded": True})

    return [
        Route("/approvals", pending),
        Route("/approvals/{id:name}", approval, methods=["GET", "POST"]),
        Route("/schedules", schedules),
        Route("/replies", undelivered),
        Route("/replies/resend", resend, methods=["POST"]),
        Route("/replies/{id:name}/resend", resend, methods=["POST"]),
        Route("/replies/{id:name}/discard", discard, methods=["POST"]),
        *deliveries.routes(host),
    ]
