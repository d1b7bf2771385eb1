"""One connection to a server, through the official SDK. Importing this takes most of a second."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx2
import mcp_types as types
import trio
import trio_websocket
from mcp import ClientSession
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from tarry.mcp import wires
from tarry.mcp.frames import FrameRouter
from tarry.mcp.http import HttpEndpoint, open_endpoint
from tarry.mcp.log import ServerLog, logger, shorten
from tarry.mcp.rpc import Json, NotSentError, RpcError, ServerError
from tarry.mcp.tool_changes import ToolChanges
from tarry.messages.config import ServerConfig
from tarry.messages.network_errors import name_failure
from tarry.messages.secret_urls import urls_unlogged
from tarry.messages.text import clean_json
from tarry.plugin import root_cause

_CLIENT = types.Implementation(name="tarry", version=version("tarry"))


class McpConnection:
    """Owns one MCP session with a server, from its handshake until the transport ends."""

    def __init__(
        self, dispatcher: JSONRPCDispatcher[Any], peer: FrameRouter | HttpEndpoint, log: ServerLog
    ) -> None:
        # A connection over HTTP has no frames, and so cannot carry MCPL.
        self.frames = peer if isinstance(peer, FrameRouter) else None
        self.capabilities: Json = {}  # The server gives these in the handshake.
        self.tool_changes = ToolChanges(log)
        # This is the server's answer to `initialize`, until discovery shows why it was an error.
        self.refusal: RpcError | None = None
        self._endpoint = peer if isinstance(peer, HttpEndpoint) else None
        self._version = ""
        self._expired = trio.Event()
        self.session = ClientSession(
            dispatcher=dispatcher,
            client_info=_CLIENT,
            message_handler=self._on_notification,
            validate_tool_results=False,  # The tool has run, so the model gets what it gave.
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

    async def watch_tools(self) -> None:
        """Keep `tool_changes` informed, if the server may not announce changes unasked."""
        is_stateless = self.session.discover_result is not None
        if not is_stateless and self._version != LATEST_HANDSHAKE_VERSION:
            return  # The server is too old to know of subscriptions.
        tools = self.capabilities.get("tools")
        announces = isinstance(tools, dict) and tools.get("listChanged") is True
        changes = self.tool_changes
        async with trio.open_nursery() as nursery:
            if is_stateless or not announces:
                nursery.start_soon(changes.suspect_calls)
            if is_stateless and not announces:
                return  # The nursery still waits for its task.
            if self._endpoint:
                await changes.keep_subscribed(self._open_second_session, can_listen=is_stateless)
            elif is_stateless:
                await changes.keep_subscribed(lambda: nullcontext(self.session), can_listen=True)

    async def handshake(self, experimental: Json | None) -> None:
        """Agree on a version of MCP, offer `experimental`, and learn the server's capabilities.

        `initialize` goes first, though MCP suggests `server/discover`. MCPL needs it, and an older
        server may ignore any other first request, or exit.
        """
        offer = {
            "protocolVersion": LATEST_HANDSHAKE_VERSION,
            "capabilities": {"experimental": experimental} if experimental else {},
            "clientInfo": _CLIENT.model_dump(exclude_none=True),
        }
        try:
            result = await self.request("initialize", offer)
        except RpcError as error:
            await self._discover(error)
            return
        if isinstance(result.get("capabilities"), dict):
            self.capabilities = result["capabilities"]
        self._version = str(result.get("protocolVersion", LATEST_HANDSHAKE_VERSION))
        self._options = {"headers": {MCP_PROTOCOL_VERSION_HEADER: self._version}}
        await self._dispatcher.notify("notifications/initialized", None, self._options)

    async def _discover(self, refusal: RpcError) -> None:
        """Start without a handshake. A stateless server may refuse `initialize` with any code."""
        self.refusal = refusal
        try:
            found = await self.session.discover()
        except (MCPError, ValueError, RuntimeError) as error:
            # The SDK raises `RuntimeError` if the server lists no version that the SDK has.
            if isinstance(error, RuntimeError) or (
                isinstance(error, MCPError) and error.code == types.UNSUPPORTED_PROTOCOL_VERSION
            ):
                self.refusal = None
                raise ServerError(
                    f"it speaks neither MCP {LATEST_HANDSHAKE_VERSION} nor "
                    f"{LATEST_MODERN_VERSION}, and answers initialize with: {refusal}"
                ) from None
            if self._endpoint:
                await self._endpoint.check_for_old_transport()
            raise refusal from None
        self.refusal = None
        self.capabilities = found.capabilities.model_dump(by_alias=True, exclude_none=True)

    @asynccontextmanager
    async def _open_second_session(self) -> AsyncIterator[ClientSession]:
        """Open a session over HTTP that has its own version of MCP, and that fails on its own."""
        assert self._endpoint
        async with (
            self._endpoint.open_transport() as (reads, writes),
            ClientSession(reads, writes, client_info=_CLIENT) as session,
        ):
            yield session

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
        if method == "tools/call":
            self.tool_changes.note_call()
        return result

    async def _send(self, method: str, params: Json | None) -> Json:
        """Results stay raw where they can, as the SDK's types reject MCPL's content blocks."""
        session = self.session
        answer: types.Result
        if session.discover_result and params and method == "tools/call":
            name, arguments = params["name"], params["arguments"]
            answer = await session.call_tool(name, arguments, allow_input_required=True)
            if isinstance(answer, types.InputRequiredResult):
                reason = "the tool needs a further round of input, which the host does not support"
                raise RpcError(types.INVALID_REQUEST, reason)
        elif session.discover_result and method == "tools/list":
            answer = await session.list_tools(params=types.PaginatedRequestParams(**params or {}))
        else:
            return await self._dispatcher.send_raw_request(method, params, self._options)
        return answer.model_dump(by_alias=True, mode="json", exclude_none=True)

    async def _on_notification(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tool_changes.note_change()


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
            return f"it cannot be reached ({name_failure(error)})"
        case LookupError() | TypeError() | AttributeError() | AssertionError():
            logger.error("A fault in the host ended a server's connection", exc_info=error)
    return f"the connection failed ({name_failure(error)})"


@asynccontextmanager
async def open_connection(
    config: ServerConfig, folder: Path, log: ServerLog
) -> AsyncIterator[McpConnection]:
    """If the connection ends, the block is cancelled. Every failure becomes a `ServerError`.

    A failure that comes together with a cancellation from outside is dropped.
    """
    connection = None
    peer: FrameRouter | HttpEndpoint
    try:
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            if config.url and config.over_http:
                stack.enter_context(urls_unlogged())
                peer = await enter(open_endpoint(config.url, config.headers))
                reads, writes = await enter(peer.open_transport())
            else:
                peer = FrameRouter(await enter(wires.open_wire(config, folder, log)), log)
                reads, writes = peer.sdk_reads, peer.sdk_writes
            connection = McpConnection(JSONRPCDispatcher(reads, writes), peer, log)
            nursery = await enter(trio.open_nursery())
            stack.callback(nursery.cancel_scope.cancel)
            nursery.start_soon(connection.fail_on_expiry)
            if connection.frames:
                nursery.start_soon(connection.frames.run)
            await enter(connection.session)
            yield connection
    except Exception as error:
        # A server that refuses `initialize` and then exits has given its reason in the refusal.
        refusal = connection.refusal if connection and connection.frames else None
        raise ServerError(_describe(refusal or error)) from error
    except BaseExceptionGroup as group:
        # The connection failed just as it was cancelled, and trio put both in one group, which is
        # no `Exception`. Only the cancellation goes on. Otherwise its scope would take it out of
        # the group, and leave the failure to escape from a place that has no handler for it.
        _, cancellation = group.split(Exception)
        assert cancellation
        raise cancellation from None
