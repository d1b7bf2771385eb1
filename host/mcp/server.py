"""One configured server: kept connected for as long as the host runs, with its tools in place."""

import importlib
import logging
import math
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import tenacity
import trio

from tarry.mcp.content import failure_of, output_of
from tarry.mcp.log import ServerLog
from tarry.mcp.rpc import Json, NotSentError, RpcError, ServerError
from tarry.mcp.structured import with_structured_text
from tarry.messages.config.server import ServerConfig
from tarry.plugin import (
    Alerts,
    Invocation,
    Signal,
    Tool,
    ToolOutput,
    ToolSpec,
    backoff_seconds,
    retrying,
    until,
)

if TYPE_CHECKING:
    from tarry.mcp.connection import McpConnection
    from tarry.mcp.frames import FrameRouter

WAIT_SECONDS = 10.0  # A turn or a call waits this long for a server that is starting.
PING_SECONDS = 30.0
_FIRST_BACKOFF_SECONDS = 0.1
_MOST_BACKOFF_SECONDS = 30.0
_STEADY_SECONDS = 30.0  # A connection that lasts this long resets the backoff.
_FAILURES_TO_ALERT = 5
_RELIST_SECONDS = 1.0  # The host lists a server's changed tools no more often than this.
_MOST_TOOLS = 10_000
_LAST_START_SECONDS = 2.0  # A stop waits this long for a server to finish starting.
_LAST_EVENTS_SECONDS = 5.0  # A stop then waits this long for the server's last events.
_CONNECTION_MODULE = "tarry.mcp.connection"


async def import_sdk() -> None:
    """Import the MCP SDK on a thread, since that takes most of a second."""
    if _CONNECTION_MODULE not in sys.modules:
        # Even on a thread the import slows the host, so the host gets a moment to open first.
        await trio.sleep(0.1)
        await trio.to_thread.run_sync(
            importlib.import_module, _CONNECTION_MODULE, abandon_on_cancel=True
        )


def _specs_by_name(tools: Sequence[Tool]) -> dict[str, ToolSpec]:
    return {tool.spec.name: tool.spec for tool in tools}


class Extension(Protocol):
    """A protocol that shares a server's connection with MCP. MCPL is the only one."""

    def advertise(self) -> Json:
        """Give the `capabilities.experimental` that the host offers in the handshake."""

    def annotate(self, tool: str, invocation: Invocation, output: ToolOutput) -> ToolOutput:
        """Give the result of one of the server's tools, with whatever the protocol adds to it."""

    async def attach(self, connection: "McpConnection", nursery: trio.Nursery) -> None:
        """Start serving a new connection. The tasks in `nursery` end with that connection."""


class McpServer:
    """Owns the current connection to one server, the server's tools, and its count of failures.

    It is the `ToolServer` of the agents that list it. The tools stay while the server is down.
    """

    def __init__(self, name: str, config: ServerConfig, folder: Path, alerts: Alerts) -> None:
        self.name = name
        self.config = config
        self.log = ServerLog(name)
        self.connection: McpConnection | None = None  # It is set once the tools are listed.
        self.tools: Sequence[Tool] = []
        self.has_listed = False
        self.changed = Signal()  # It is notified whenever the server connects or lists its tools.
        self.is_starting = True  # Turns wait for the first start, until one has waited in vain.
        self._folder = folder
        self._alerts = alerts
        self._frames: FrameRouter | None = None  # It is set sooner, right after the handshake.
        self._extension: Extension | None = None  # It is the one that `run` was given.
        self._error: str | None = None
        self._failures_in_a_row = 0
        self._restarts = 0
        self._calls_in_flight = 0
        self._first_start_ended = trio.Event()  # It is set whether that start worked or failed.
        self._call_abandoned = Signal()

    @property
    def is_connected(self) -> bool:
        """Whether the server has listed its tools on a connection that is still open."""
        return self.connection is not None and not self.connection.has_expired

    def report(self) -> dict[str, Any]:
        state = "ready" if self.connection else "retrying" if self._error else "starting"
        counts = {"tools": len(self.tools), "restarts": self._restarts}
        error = {"error": self._error} if self._error else {}
        return {"name": self.name, "state": state, **counts, **error}

    async def wait_started(self) -> None:
        """Wait for the first start to work or fail, for at most `WAIT_SECONDS`."""
        with trio.move_on_after(WAIT_SECONDS):
            await self._first_start_ended.wait()
        self.is_starting = False

    async def run(self, extension: Extension | None, stopping: trio.Event) -> None:
        """Connect again and again, until `stopping` is set and the last events are stored."""

        def backoff(state: tenacity.RetryCallState) -> float:
            return backoff_seconds(
                self._failures_in_a_row, _FIRST_BACKOFF_SECONDS, _MOST_BACKOFF_SECONDS
            )

        async with until(partial(self._collect_last_events, stopping)):
            await retrying(ServerError, wait=backoff)(self._serve, extension, stopping)

    async def request(self, method: str, params: Json) -> Json:
        """Return the result, or raise `ServerError`. If the session has expired, use the next."""
        connection = await self.wait_for_connection()
        with suppress(NotSentError):
            return await connection.request(method, params)
        return await (await self.wait_for_connection()).request(method, params)

    async def wait_for_connection(self) -> "McpConnection":
        """Raises `NotSentError` if the server is not ready within `WAIT_SECONDS`."""
        with trio.move_on_after(WAIT_SECONDS):
            while not self.connection or self.connection.has_expired:
                await self.changed.wait()
            return self.connection
        raise NotSentError(f"it is not connected: {self._error or 'it is still starting'}")

    # The connection.

    @asynccontextmanager
    async def connect(
        self, experimental: Json | None
    ) -> AsyncIterator[tuple["McpConnection", trio.CancelScope]]:
        """Open a connection, and shake hands. Every failure is raised as a `ServerError`.

        The block runs in a cancel scope that expires after `start_seconds`. It is given that
        scope, and should lift the deadline once the server has started.
        """
        from tarry.mcp.connection import open_connection

        seconds = self.config.start_seconds
        with trio.move_on_after(seconds) as start_scope:
            async with open_connection(self.config, self._folder, self.log) as connection:
                await connection.handshake(experimental)
                yield connection, start_scope
                start_scope.deadline = math.inf
            return
        raise ServerError(f"it did not start within start_seconds, which is {seconds:g}")

    async def _serve(self, extension: Extension | None, stopping: trio.Event) -> None:
        """Run one connection, and raise why it ended. At a stop, return instead."""
        ready_at = math.inf
        self._extension = extension
        offer = extension.advertise() if extension else None
        try:
            async with (
                self.connect(offer) as (connection, start_scope),
                trio.open_nursery() as nursery,
            ):
                self._frames = connection.frames
                if extension:
                    await extension.attach(connection, nursery)
                await self.list_tools(connection)
                start_scope.deadline = math.inf
                ready_at = trio.current_time()
                nursery.start_soon(self._follow_tools, connection)
                nursery.start_soon(connection.watch_tools)
                self._note_ready(connection)
                try:
                    await self._ping_after_abandoned_calls(connection)
                finally:
                    self.connection = None
        except ServerError as error:
            if stopping.is_set():
                return
            self._note_failure(str(error), steady=trio.current_time() - ready_at > _STEADY_SECONDS)
            raise
        finally:
            self._frames = None

    async def _collect_last_events(self, stopping: trio.Event) -> None:
        """Wait for a stop, and let the server send its last events. `run` then disconnects."""
        await stopping.wait()
        frames = self._frames
        if frames and self.config.granted:
            # The events of a server that is starting are held until its policy is settled.
            with trio.move_on_after(_LAST_START_SECONDS):
                while not self.connection:
                    await self.changed.wait()
            await frames.close()
            await trio.sleep(_LAST_EVENTS_SECONDS)  # The end of the connection cuts this short.

    def _note_ready(self, connection: "McpConnection") -> None:
        self.connection, self._error = connection, None
        self.log.always(f"ready, with {len(self.tools)} tools")
        self.changed.notify()
        self._first_start_ended.set()
        self.is_starting = False

    def _note_failure(self, error: str, *, steady: bool) -> None:
        self._failures_in_a_row = 1 if steady else self._failures_in_a_row + 1
        self._restarts += 1
        if error != self._error:
            self.log.always(f"{error}. It will be tried again.", logging.WARNING)
        if self._failures_in_a_row == _FAILURES_TO_ALERT:
            reason = f"Server {self.name} keeps failing: {error}. The host goes on trying."
            self._alerts.alert("server-failing", reason, data={"server": self.name})
        self._error = error
        self._first_start_ended.set()
        self.is_starting = False

    async def _ping_after_abandoned_calls(self, connection: "McpConnection") -> None:
        """Raise if the server hangs. A cancelled call hints at that, and any answer refutes it."""
        while True:
            await self._call_abandoned.wait()
            while True:
                with trio.move_on_after(PING_SECONDS):
                    with suppress(RpcError):
                        await connection.request("ping")
                    break
                if not self._calls_in_flight:  # A server with calls to work on may only be busy.
                    raise ServerError(f"it answered no ping within {PING_SECONDS:g} s")

    # Tools.

    async def _follow_tools(self, connection: "McpConnection") -> None:
        """List the tools again whenever they may have changed."""
        while True:
            await connection.tool_changes.wait()
            with trio.move_on_after(self.config.start_seconds), suppress(RpcError):
                await self.list_tools(connection)
            await trio.sleep(_RELIST_SECONDS)

    async def list_tools(self, connection: "McpConnection") -> list[str]:
        """Replace `tools` with those that the server lists now, and return their names."""
        listed: list[Any] = []
        page: Json = {}
        while len(listed) <= _MOST_TOOLS:
            cursor = page.get("nextCursor")
            try:
                page = await connection.request(
                    "tools/list", {"cursor": cursor} if cursor else None
                )
            except RpcError:
                if "tools" in connection.capabilities or connection is self.connection:
                    raise
                page = {}  # A server that offers no tools need not know the method.
            listed += page["tools"] if isinstance(page.get("tools"), list) else []
            if not page.get("nextCursor"):
                break
        else:
            raise ServerError(f"it lists more than {_MOST_TOOLS} tools")
        self.has_listed = True
        tools = [tool for each in listed if (tool := self._make_tool(each))]
        # The same tools in another order would spoil the provider's cache of the prompt.
        if _specs_by_name(tools) != _specs_by_name(self.tools):
            self.tools = tools
        self.changed.notify()
        return [tool.spec.name for tool in self.tools]

    def _make_tool(self, listed: Any) -> Tool | None:
        match listed:
            case {"name": str(name)} if name:
                given = listed.get("inputSchema")
                # Providers refuse every request if one tool's schema is not that of an object.
                schema = {"properties": {}, **(given if isinstance(given, dict) else {})}
                description = str(listed.get("description") or "")
                spec = ToolSpec(name, description, schema | {"type": "object"})
                return Tool(spec, partial(self._call, name), server=self.name)
        self.log.warn("skipped a tool that has no name")
        return None

    async def _call(self, name: str, invocation: Invocation) -> ToolOutput:
        params = {"name": name, "arguments": invocation.call.arguments}
        self._calls_in_flight += 1
        try:
            output = output_of(with_structured_text(await self.request("tools/call", params)))
            return self._extension.annotate(name, invocation, output) if self._extension else output
        except ServerError as error:
            return failure_of(self.name, error)
        except trio.Cancelled:
            self._call_abandoned.notify()
            raise
        finally:
            self._calls_in_flight -= 1
