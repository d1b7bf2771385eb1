"""`POST /hooks/NAME`. Each webhook checks its own secret. The host's token counts for nothing."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from tarry.api.host import Host
from tarry.http.wire import json_response, read_body
from tarry.messages.errors import NotFoundError
from tarry.webhooks.schemes import UnauthorizedError


def routes(host: Host) -> list[BaseRoute]:
    async def receive(request: Request) -> Response:
        name = request.path_params["name"]
        webhook = host.features.webhooks.get(name.removesuffix("/"))
        if webhook is None:
            raise NotFoundError(f"There is no webhook {name!r}.")
        headers = dict(request.headers.items())
        try:
            webhook.check_headers(headers)
            body = await read_body(request, webhook.config.max_body_bytes)
            receipt = await webhook.receive(headers, body)
        except UnauthorizedError as error:
            raise HTTPException(401, str(error)) from None
        return json_response(receipt, 202) if receipt else json_response({"filtered": True})

    return [Route("/hooks/{name:name}", receive, methods=["POST"])]
