"""`POST /hooks/NAME`. Each hook checks its own secret. The host's token counts for nothing."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from tarry.api.host import Host
from tarry.commands.command import WithStatus
from tarry.http.wire import json_response, read_body
from tarry.messages.errors import NotFoundError


def routes(host: Host) -> list[BaseRoute]:
    async def receive(request: Request) -> Response:
        name = request.path_params["name"]
        hook = host.wiring.hooks.get(name.removesuffix("/"))
        if hook is None:
            raise NotFoundError(f"There is no webhook {name!r}.")
        answer = await hook(dict(request.headers.items()), partial(read_body, request))
        if isinstance(answer, WithStatus):
            return json_response(answer.value, answer.status)
        return json_response(answer)

    return [Route("/hooks/{name:name}", receive, methods=["POST"])]
