"""What every route has in common: the token, paths that may hold anything, and errors as JSON."""

import hmac
from collections.abc import Sequence
from urllib.parse import quote, unquote

from starlette.convertors import Convertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import BaseRoute, Router
from starlette.types import Receive, Scope, Send

from tarry.http.wire import error_response, json_response


class _Name(Convertor[str]):
    """`{address:name}` in a route takes any text, slashes too, and undoes its percent signs."""

    regex = "(?s:.+?)"

    def convert(self, value: str) -> str:
        return unquote(value)

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor("name", _Name())


def _routable(raw_path: bytes) -> str:
    """The decoded path, but for the escapes that tell a name's slash from the path's own."""
    parts = (unquote(part) for part in raw_path.split(b"/"))
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)


class App:
    """The routes of one port, behind the check of the token."""

    def __init__(self, routes: Sequence[BaseRoute], token: str) -> None:
        self._router = Router(routes, redirect_slashes=False)
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # With this, the router raises its refusals.
        if b"%" in scope["raw_path"]:
            scope["path"] = _routable(scope["raw_path"])
        response: Response
        try:
            if not self._is_allowed(scope):
                problem = "Send the host's token as `Authorization: Bearer` or `x-admin-token`."
                raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})
            return await self._router(scope, receive, send)
        except ClientDisconnect:
            return None
        except HTTPException as error:
            code = HTTPException(error.status_code).detail.lower().replace(" ", "_")
            response = json_response({"error": error.detail, "code": code}, error.status_code)
            response.headers.update(error.headers or {})
        except Exception as error:
            response = error_response(error)
        return await response(scope, receive, send)

    def _is_allowed(self, scope: Scope) -> bool:
        """Where a request comes from counts for nothing: behind a proxy, all come from loopback."""
        for name, value in scope["headers"]:
            if name == b"authorization" and value[:7].lower() == b"bearer ":
                value = value[7:].strip()
            elif name != b"x-admin-token":
                continue
            if hmac.compare_digest(value, self._token):
                return True
        path: str = scope["path"]
        return path == "/health" or path.startswith("/hooks/")
