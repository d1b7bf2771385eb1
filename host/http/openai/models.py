"""`GET /v1/models`: the agents that a token reaches."""

from tarry.api.host import Host
from tarry.http import wire
from tarry.http.request import Request
from tarry.http.responses import Response
from tarry.messages.access import Grant
from tarry.messages.errors import UnknownAgentError


def check_model(host: Host, grant: Grant, name: str) -> None:
    """An agent that the token does not reach looks like one that does not exist."""
    if name not in host.config.agents or not grant.reaches_agent(name):
        known = ", ".join(filter(grant.reaches_agent, host.config.agents)) or "none"
        hint = " Give the part of an address after the colon as `user`." if ":" in name else ""
        raise UnknownAgentError(f"There is no agent {name[:100]!r}. The models are: {known}.{hint}")


async def list_models(host: Host, request: Request) -> Response:
    request.grant.require("send")
    names = filter(request.grant.reaches_agent, host.config.agents)
    return wire.plain_response({"object": "list", "data": list(map(_model, names))}, 200)


async def show_model(host: Host, request: Request) -> Response:
    request.grant.require("send")
    name = request.path_params["name"]
    check_model(host, request.grant, name)
    return wire.plain_response(_model(name), 200)


def _model(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "tarry"}
