"""`POST /hooks/NAME`. Each hook checks its own secret. The host's token counts for nothing."""

from contextlib import nullcontext

from tarry.api.host import Host
from tarry.commands.command import WithStatus
from tarry.http.app import Route
from tarry.http.request import Request
from tarry.http.responses import Response
from tarry.http.wire import json_response
from tarry.messages.errors import NotFoundError


def routes(host: Host) -> list[Route]:
    async def receive(request: Request) -> Response:
        name = request.path_params["name"]
        hook = host.wiring.hooks.get(name.removesuffix("/"))
        if hook is None:
            raise NotFoundError(f"There is no webhook {name!r}.")
        headers = {
            key.decode("latin-1"): value.decode("latin-1")
            for key, value in request.head.headers.items()
        }
        tracer = host.wiring.tracer
        with tracer.webhook(name.removesuffix("/")) if tracer else nullcontext():
            answer = await hook(headers, request.body)
        if isinstance(answer, WithStatus):
            return json_response(answer.value, answer.status)
        return json_response(answer)

    return [Route("/hooks/{name}", receive, ["POST"])]
