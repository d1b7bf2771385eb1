"""What every route has in common: the token, and paths that may hold anything."""

import re
from collections.abc import Awaitable, Sequence
from urllib.parse import unquote

from tarry.commands.command import PATH_PARAMETER
from tarry.http.connection import Handler
from tarry.http.parsing import HttpError
from tarry.http.request import Request
from tarry.http.responses import Response
from tarry.http.tokens import Tokens

WEBSOCKET = "WEBSOCKET"  # A route takes a WebSocket's handshake as if it had this method.


class Route:
    """A path and its methods. A `{name}` in the path takes any text, slashes too.

    An address that ends the path must have its slashes escaped. Otherwise a mistaken
    `DELETE /agents/a:1/history` would be taken for the erasure of some other address.
    """

    def __init__(self, path: str, handler: Handler, methods: Sequence[str]) -> None:
        pattern = PATH_PARAMETER.sub(r"(?P<\1>.+?)", path.replace(".", r"\."))
        if path.endswith("/{address}"):
            pattern = pattern.removesuffix(".+?)") + "[^/]+)"
        self.match = re.compile(pattern, re.DOTALL).fullmatch
        self.handler = handler
        self.methods = [*methods, "HEAD"] if "GET" in methods else methods


def _routable(raw_path: str) -> str:
    """The decoded path, but for the escapes that tell a name's slash from the path's own."""
    parts = (unquote(part) for part in raw_path.split("/"))
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)


class App:
    """The routes of one port, behind the check of the token. The first that fits is taken."""

    def __init__(self, routes: Sequence[Route], tokens: Tokens) -> None:
        self._routes = routes
        self._tokens = tokens

    def answer(self, request: Request) -> Awaitable[Response | None]:
        path, method, headers = request.path, request.head.method, request.head.headers
        if is_escaped := "%" in path:
            path = _routable(path)
        if grant := self._tokens.find(headers):
            request.grant = grant
        elif path != "/health" and not path.startswith("/hooks/"):
            problem = "Send a token as `Authorization: Bearer` or `x-admin-token`."
            if b"authorization" in headers or b"x-admin-token" in headers:
                problem = f"The host does not know this token. {problem}"
            raise HttpError(401, problem, b"www-authenticate: Bearer\r\n")
        if b"upgrade" in headers and request.wants_websocket:
            method = WEBSOCKET
        for route in self._routes:
            if method in route.methods and (found := route.match(path)):
                names = found.groupdict()
                if is_escaped:
                    names = {key: unquote(value) for key, value in names.items()}
                request.path_params = names
                return route.handler(request)
        if method == WEBSOCKET:
            raise HttpError(403, "The WebSocket is at /ws.")
        for route in self._routes:
            if WEBSOCKET not in route.methods and route.match(path):
                raise HttpError(405, headers=f"allow: {', '.join(route.methods)}\r\n".encode())
        if path.startswith("/v1/") or path.endswith(("/chat/completions", "/models")):
            served = "`POST /v1/chat/completions` and `GET /v1/models`"
            raise HttpError(404, f"Of OpenAI's API, the host serves only {served}.")
        raise HttpError(404)
