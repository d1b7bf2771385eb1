"""One connection to a server, through the official SDK. Importing this takes most of a second."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx2
import mcp_types as types
import trio
import trio_websocket
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp_types.version import LATEST_HANDSHAKE_VERSION

from tarry.mcp import wires
from tarry.mcp.frames import FrameRouter
from tarry.mcp.log import ServerLog, logger, shorten
from tarry.mcp.rpc import Json, NotSentError, RpcError, ServerError
from tarry.messages import limits
from tarry.messages.config import ServerConfig
from tarry.messages.secret_urls import urls_unlogged
from tarry.messages.text import clean_json
from tarry.plugin import root_cause

_CLIENT = types.Implementation(name="tarry", version=version("tarry"))
_SESSION_GONE = re.compile(rb"session.?id|not initialized", re.IGNORECASE)


class McpConnection:
    """Owns one MCP session with a server, from its handshake until the transport ends."""

    def __init__(self, dispatcher: JSONRPCDispatcher[Any], frames: FrameRouter | None) -> None:
        self.frames = frames  # A connection over HTTP has none, and so cannot carry MCPL.
        self.capabilities: Json = {}  # The server gives these in the handshake.
        self._expired = trio.Event()
        self._tools_changed = trio.Event()
        self.session = ClientSession(
            dispatcher=dispatcher, client_info=_CLIENT, message_handler=self._on_notification
        )
        self._dispatcher = dispatcher
        # MCP forbids cancelling `initialize`. The handshake then replaces these options.
        self._options: CallOptions = {"cancel_on_abandon": False}

    @property
    def has_expired(self) -> bool:
        """Whether the server has forgotten this session. The connection is then about to end."""
        return self._expired.is_set()

    async def fail_on_expiry(self) -> None:
        await self._expired.wait()
        raise ServerError("its session has expired")

    async def wait_for_tool_change(self) -> None:
        """Wait until the server has said that its tools changed, since this last returned."""
        await self._tools_changed.wait()
        self._tools_changed = trio.Event()

    async def handshake(self, experimental: Json | None) -> None:
        """Agree on a version of MCP, offer `experimental`, and learn the server's capabilities."""
        offer = {
            "protocolVersion": LATEST_HANDSHAKE_VERSION,
            "capabilities": {"experimental": experimental} if experimental else {},
            "clientInfo": _CLIENT.model_dump(exclude_none=True),
        }
        try:
            result = await self.request("initialize", offer)
        except RpcError as error:
            if error.number != types.UNSUPPORTED_PROTOCOL_VERSION:
                raise
            # The server speaks only the newer MCP, which has discovery in place of a handshake.
            found = await self.session.discover()
            self.capabilities = found.capabilities.model_dump(by_alias=True, exclude_none=True)
            return
        if isinstance(result.get("capabilities"), dict):
            self.capabilities = result["capabilities"]
        agreed = str(result.get("protocolVersion", LATEST_HANDSHAKE_VERSION))
        self._options = {"headers": {MCP_PROTOCOL_VERSION_HEADER: agreed}}
        await self._dispatcher.notify("notifications/initialized", None, self._options)

    async def request(self, method: str, params: Json | None = None) -> Json:
        """Return the result, or raise `ServerError`. Cancelling tells the server to cancel too."""
        try:
            with urls_unlogged():  # The SDK makes each HTTP request in its caller's context.
                result: Json = clean_json(await self._send(method, params))
        except SessionNotFoundError:
            self._expired.set()
            raise NotSentError("its session has expired") from None
        except ConnectionClosedError:
            raise ServerError("the connection to it was lost") from None
        except MCPError as error:
            raise RpcError(error.code, shorten(error.message, most_chars=2_000)) from None
        except ValueError as error:
            raise ServerError(f"its answer cannot be read: {shorten(error)}") from None
        return result

    async def _send(self, method: str, params: Json | None) -> Json:
        """Results stay raw where they can, as the SDK's types reject MCPL's content blocks."""
        session = self.session
        answer: types.Result
        if session.discover_result and params and method == "tools/call":
            answer = await session.call_tool(params["name"], params["arguments"])
        elif session.discover_result and method == "tools/list":
            answer = await session.list_tools(params=types.PaginatedRequestParams(**params or {}))
        else:
            return await self._dispatcher.send_raw_request(method, params, self._options)
        return answer.model_dump(by_alias=True, mode="json", exclude_none=True)

    async def _on_notification(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._tools_changed.set()


def _describe(error: BaseException) -> str:
    """Say why a connection ended. A library's error is only named, as it may quote a secret URL."""
    error = root_cause(error)
    match error:
        case ServerError() | MCPError():
            return shorten(error)
        case trio_websocket.ConnectionClosed():
            return "it closed the WebSocket"
        case trio_websocket.ConnectionRejected():
            return f"it refused the WebSocket with HTTP {error.status_code}"
        case OSError() | httpx2.ConnectError():
            return f"it cannot be reached ({type(error).__name__})"
        case LookupError() | TypeError() | AttributeError() | AssertionError():
            logger.error("A fault in the host ended a server's connection", exc_info=error)
    return f"the connection failed ({type(error).__name__})"


async def _check_status(response: httpx2.Response) -> None:
    request, status = response.request, response.status_code
    if request.method == "POST" and status in (401, 403):
        raise ServerError(f"it refused the host with HTTP {status}; check its headers")
    # MCP has 404 for a session that is gone. The reference servers answer 400, in these words.
    if status == 400 and _SESSION_GONE.search(await response.aread()):
        response.status_code = 404 if "mcp-session-id" in request.headers else status


def _http_client(config: ServerConfig) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        headers=dict(config.headers),
        timeout=None,
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"response": [_check_status]},
    )


@asynccontextmanager
async def open_connection(
    config: ServerConfig, folder: Path, log: ServerLog
) -> AsyncIterator[McpConnection]:
    """If the connection ends, the block is cancelled. Every failure becomes a `ServerError`.

    A failure that comes together with a cancellation from outside is dropped.
    """
    try:
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            if config.url and config.over_http:
                stack.enter_context(urls_unlogged())
                client = await enter(await trio.to_thread.run_sync(_http_client, config))
                transport = streamable_http_client(
                    config.url, http_client=client, max_sse_event_size=limits.REQUEST_BYTES
                )
                frames, (reads, writes) = None, await enter(transport)
            else:
                frames = FrameRouter(await enter(wires.open_wire(config, folder, log)), log)
                reads, writes = frames.sdk_reads, frames.sdk_writes
            connection = McpConnection(JSONRPCDispatcher(reads, writes), frames)
            nursery = await enter(trio.open_nursery())
            stack.callback(nursery.cancel_scope.cancel)
            nursery.start_soon(connection.fail_on_expiry)
            if frames:
                nursery.start_soon(frames.run)
            await enter(connection.session)
            yield connection
    except Exception as error:
        raise ServerError(_describe(error)) from error
    except BaseExceptionGroup as group:
        # The connection failed just as it was cancelled, and trio put both in one group, which is
        # no `Exception`. Only the cancellation goes on. Otherwise its scope would take it out of
        # the group, and leave the failure to escape from a place that has no handler for it.
        _, cancellation = group.split(Exception)
        assert cancellation
        raise cancellation from None
