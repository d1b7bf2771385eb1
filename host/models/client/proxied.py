"""A link through the proxy that the environment names. httpx2 does the work."""

import ssl
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx2
import trio

from tarry.messages.secret_urls import urls_unlogged
from tarry.models.client.link import (
    CONNECT_SECONDS,
    LinkError,
    NotConnectedError,
    ResponseHead,
    Target,
)

_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


def new_client(tls: ssl.SSLContext) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(verify=tls, timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS))


class ProxiedLink:
    """Owns a client for one call at a time, as httpx2's pool costs the square of its callers.

    It never pauses, since httpx2 does not say whether it has more data at hand.
    """

    def __init__(self, client: httpx2.AsyncClient) -> None:
        self._client = client
        self._body: AsyncIterator[bytes] | None = None  # It is set until the body has been read.

    def is_reusable(self) -> bool:
        return self._body is None  # The client replaces a connection that the server has closed.

    async def post(self, target: Target, body: bytes) -> ResponseHead:
        request = self._client.build_request(
            "POST", target.url, content=body, headers=target.headers
        )
        try:
            with urls_unlogged():
                response = await self._client.send(request, stream=True)
        except httpx2.HTTPError as error:
            raise _translate(error) from None
        self._body = response.aiter_bytes()
        return ResponseHead(response.status_code, response.headers)

    async def receive(self, pause_seconds: float = 0.0) -> bytes:
        try:
            data = await anext(self._body, b"") if self._body else b""
        except httpx2.HTTPError as error:
            raise _translate(error) from None
        if not data:
            self._body = None
        return data

    async def aclose(self) -> None:
        with trio.CancelScope() as scope, suppress(LinkError):
            scope.cancel()  # Only a cancelled read closes all the generators under the body.
            while await self.receive():
                pass
        with trio.CancelScope(shield=True):
            await self._client.aclose()


def _translate(error: httpx2.HTTPError) -> LinkError:
    words = f"{type(error).__name__} {error}"
    if "[SSL" in words:
        words = f"TLS failed: {words}"
    return NotConnectedError(words) if isinstance(error, _NOT_CONNECTED) else LinkError(words)
