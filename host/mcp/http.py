"""The HTTP client for one server, and what it can find out about a server that turns it away."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import attrs
import httpx2
import trio
from mcp.client._transport import TransportStreams
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import sse_within_origin

from tarry.mcp.rpc import ServerError
from tarry.messages import limits

_SESSION_GONE = re.compile(rb"session.?id|not initialized", re.IGNORECASE)
_OAUTH_CHALLENGE = re.compile("resource_metadata|oauth", re.IGNORECASE)
_LOGIN_STATUSES = (401, 403)
_PROBE_SECONDS = 3.0  # The host spends this long on finding out why a server refused it.
_METADATA_BYTES = 1 << 16


@attrs.frozen
class HttpEndpoint:
    """One server's URL, with the client that all sessions with that server share."""

    _client: httpx2.AsyncClient
    _url: str = attrs.field(repr=False)  # It may have a secret in it.

    def open_transport(self) -> AbstractAsyncContextManager[TransportStreams]:
        return streamable_http_client(
            self._url, http_client=self._client, max_sse_event_size=limits.REQUEST_BYTES
        )

    async def check_for_old_transport(self) -> None:
        """Raise `ServerError` if the URL is an event stream of the transport that MCP had in 2024.

        It is also raised if that stream needs a login. Call this once a POST has been refused.
        """
        with trio.move_on_after(_PROBE_SECONDS), suppress(httpx2.HTTPError):
            async with sse_within_origin(self._client, self._url) as events:
                if events.response.status_code == 401:
                    raise await self._login_error(events.response)
                first = await anext(aiter(events), None)
                if first and first.event == "endpoint":
                    raise ServerError(
                        "it speaks only the old HTTP+SSE transport at this url, which the host "
                        "does not support; give the url of its streamable HTTP endpoint, which "
                        "often ends in /mcp, or run a bridge to it as the command"
                    )

    async def check_status(self, response: httpx2.Response) -> None:
        """Raise for a refused login, and mend the status of an expired session."""
        request, status = response.request, response.status_code
        if request.method != "POST":
            return
        if status in _LOGIN_STATUSES:
            raise await self._login_error(response)
        # MCP has 404 for a session that is gone. The reference servers answer 400, in these words.
        if status == 400 and _SESSION_GONE.search(await response.aread()):
            response.status_code = 404 if "mcp-session-id" in request.headers else status

    async def _login_error(self, response: httpx2.Response) -> ServerError:
        """Say what login the server wants. Its challenge is not quoted, as it may hold the URL."""
        status, challenge = response.status_code, response.headers.get("www-authenticate", "")
        if _OAUTH_CHALLENGE.search(challenge) or (status == 401 and await self._declares_oauth()):
            return ServerError(
                f"it wants OAuth (HTTP {status}), and the host neither logs in nor renews tokens; "
                'put a valid access token in its headers, as Authorization = "Bearer ${TOKEN}"'
            )
        return ServerError(f"it refused the host with HTTP {status}; check its headers")

    async def _declares_oauth(self) -> bool:
        """Look at the well-known paths where MCP lets a server say that it uses OAuth."""
        # Only a refused login pays for this import.
        from mcp.client.auth.utils import build_protected_resource_metadata_discovery_urls

        with trio.move_on_after(_PROBE_SECONDS), suppress(httpx2.HTTPError):
            for url in build_protected_resource_metadata_discovery_urls(None, self._url):
                async with self._client.stream("GET", url) as response:
                    start = await anext(response.aiter_bytes(_METADATA_BYTES), b"")
                    if response.is_success and b'"authorization_servers"' in start:
                        return True
        return False


@asynccontextmanager
async def open_endpoint(url: str, headers: Mapping[str, str]) -> AsyncIterator[HttpEndpoint]:
    def new_client() -> httpx2.AsyncClient:
        unlimited = httpx2.Limits(max_connections=None)
        return httpx2.AsyncClient(headers=dict(headers), timeout=None, limits=unlimited)

    # Making a client loads the system's certificates, which would hold up the loop.
    async with await trio.to_thread.run_sync(new_client) as client:
        endpoint = HttpEndpoint(client, url)
        client.event_hooks["response"].append(endpoint.check_status)
        yield endpoint
