"""One configured server: kept connected for as long as the host runs, with its tools in place."""

import importlib
import logging
import math
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import tenacity
import trio

from tarry.actors.core import Core
from tarry.actors.nurseries import until
from tarry.actors.retry import retrying
from tarry.actors.servers.content import failure_of, output_of
from tarry.actors.servers.log import ServerLog
from tarry.actors.servers.rpc import Json, NotSentError, RpcError, ServerError
from tarry.actors.slot import Bell
from tarry.actors.tools.base import Invocation, Tool, ToolOutput, ToolSpec
from tarry.actors.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from tarry.actors.servers.frames import Frames
    from tarry.actors.servers.link import Link

WAIT_SECONDS = 10.0  # How long a turn or a call waits for a server that is starting.
PING_SECONDS = 30.0
_MOST_BACKOFF_SECONDS = 30.0
_STEADY_SECONDS = 30.0  # A connection that lasts this long resets the backoff.
_FAILURES_TO_ALERT = 5
_RELIST_SECONDS = 1.0
_MOST_TOOLS = 10_000
_LAST_START_SECONDS, _LAST_EVENTS_SECONDS = 2.0, 5.0  # At a stop.
_LINK_MODULE = "tarry.actors.servers.link"


async def import_sdk() -> None:
    if _LINK_MODULE not in sys.modules:
        await trio.sleep(0.1)  # Even on a thread it slows the loop, so intake opens first.
        await trio.to_thread.run_sync(importlib.import_module, _LINK_MODULE, abandon_on_cancel=True)


class Extension(Protocol):
    """A protocol that shares a server's connection."""

    def advertise(self) -> Json:
        """The host's `capabilities.experimental`."""

    async def attach(self, link: "Link", nursery: trio.Nursery) -> None:
        """Start on a new connection. Its tasks end with that connection."""


class Server:
    """Connects, lists the tools, passes on their calls, and reconnects whenever it has to."""

    def __init__(self, core: Core, name: str, toolboxes: Sequence[Toolbox]) -> None:
        self.name = name
        self.config = core.config.servers[name]
        self.log = ServerLog(name)
        self.link: Link | None = None  # Once it has started.
        self.has_listed = False
        self.changed = Bell()  # Rings whenever it connects or lists its tools.
        self._core = core
        self._frames: Frames | None = None  # From the handshake to the end of the connection.
        self._toolboxes = toolboxes
        self._tools: list[Tool] = []
        self._error: str | None = None
        self._failures = 0  # In a row.
        self._restarts = 0
        self._calls = 0  # In flight.
        self._tried = trio.Event()  # Its first start has ended, one way or the other.
        self._abandoned = Bell()
        for toolbox in toolboxes:
            toolbox.starting.append(self.wait_started)

    @property
    def is_connected(self) -> bool:
        """Whether it has listed its tools on a connection that is still open."""
        return self.link is not None and not self.link.ended.answered

    def report(self) -> dict[str, Any]:
        state = "ready" if self.link else "retrying" if self._error else "starting"
        counts = {"tools": len(self._tools), "restarts": self._restarts}
        error = {"error": self._error} if self._error else {}
        return {"name": self.name, "state": state, **counts, **error}

    async def wait_started(self) -> None:
        with trio.move_on_after(WAIT_SECONDS):
            await self._tried.wait()
        self._stop_holding_turns()

    async def run(self, extension: Extension | None, stopping: trio.Event) -> None:
        """Returns once `stopping` is set, and what the server had to say is stored."""

        def backoff(state: tenacity.RetryCallState) -> float:
            return min(0.1 * 2.0 ** min(self._failures - 1, 16), _MOST_BACKOFF_SECONDS)

        async with until(partial(self._leave, stopping)):
            await retrying(ServerError, wait=backoff)(self._serve, extension, stopping)

    async def request(self, method: str, params: Json) -> Json:
        """Raises `ServerError`. If its session has expired, the request goes to the next one."""
        link = await self.wait_for_link()
        with suppress(NotSentError):
            return await link.request(method, params)
        return await (await self.wait_for_link()).request(method, params)

    async def wait_for_link(self) -> "Link":
        with trio.move_on_after(WAIT_SECONDS):
            while not self.link or self.link.ended.answered:
                await self.changed.wait()
            return self.link
        raise NotSentError(f"it is not connected: {self._error or 'it is still starting'}")

    # The connection.

    @asynccontextmanager
    async def connect(
        self, experimental: Json | None
    ) -> AsyncIterator[tuple["Link", trio.CancelScope]]:
        """Gives the link after its handshake, and the deadline of its start, to be lifted."""
        from tarry.actors.servers.link import open_link

        seconds = self.config.start_seconds
        with trio.move_on_after(seconds) as starting:
            async with open_link(self.config, self._core.config.folder, self.log) as link:
                await link.handshake(experimental)
                yield link, starting
                starting.deadline = math.inf
            return
        raise ServerError(f"it did not start within start_seconds, which is {seconds:g}")

    async def _serve(self, extension: Extension | None, stopping: trio.Event) -> None:
        ready_at, offer = math.inf, extension.advertise() if extension else None
        try:
            async with self.connect(offer) as (link, starting), trio.open_nursery() as nursery:
                self._frames = link.frames
                if extension:
                    await extension.attach(link, nursery)
                await self.list_tools(link)
                starting.deadline = math.inf
                ready_at = trio.current_time()
                nursery.start_soon(self._follow_tools, link)
                self._note_ready(link)
                try:
                    await self._check_after_abandoned_calls(link)
                finally:
                    self.link = None
        except ServerError as error:
            if stopping.is_set():
                return
            self._note_failure(str(error), steady=trio.current_time() - ready_at > _STEADY_SECONDS)
            raise
        finally:
            self._frames = None

    async def _leave(self, stopping: trio.Event) -> None:
        """At a stop, hear out a server that may have events. Returning cuts the connection."""
        await stopping.wait()
        frames = self._frames
        if frames and self.config.granted:
            # The events of a server that is starting are held until its policy is settled.
            with trio.move_on_after(_LAST_START_SECONDS):
                while not self.link:
                    await self.changed.wait()
            await frames.close()
            await trio.sleep(_LAST_EVENTS_SECONDS)  # The end of the connection cuts this short.

    def _note_ready(self, link: "Link") -> None:
        self.link, self._error = link, None
        self.log.state(f"ready, with {len(self._tools)} tools")
        self.changed.ring()
        self._tried.set()
        self._stop_holding_turns()

    def _note_failure(self, error: str, *, steady: bool) -> None:
        self._failures = 1 if steady else self._failures + 1
        self._restarts += 1
        if error != self._error:
            self.log.state(f"{error}. It will be tried again.", logging.WARNING)
        if self._failures == _FAILURES_TO_ALERT:
            reason = f"Server {self.name} keeps failing: {error}. The host goes on trying."
            self._core.alerts.alert("server-failing", reason, data={"server": self.name})
        self._error = error
        self._tried.set()
        self._stop_holding_turns()

    def _stop_holding_turns(self) -> None:
        for toolbox in self._toolboxes:
            with suppress(ValueError):
                toolbox.starting.remove(self.wait_started)

    async def _check_after_abandoned_calls(self, link: "Link") -> None:
        """A call that ran out of time may mean a hung server. Any answer shows that it is not."""
        while True:
            await self._abandoned.wait()
            while True:
                with trio.move_on_after(PING_SECONDS):
                    with suppress(RpcError):
                        await link.request("ping")
                    break
                if not self._calls:  # Otherwise it may only be busy.
                    raise ServerError(f"it answered no ping within {PING_SECONDS:g} s")

    # Tools.

    async def _follow_tools(self, link: "Link") -> None:
        while True:
            await link.tools_changed.wait()
            link.tools_changed = trio.Event()
            with trio.move_on_after(self.config.start_seconds), suppress(RpcError):
                await self.list_tools(link)
            await trio.sleep(_RELIST_SECONDS)

    async def list_tools(self, link: "Link") -> list[str]:
        """Put the server's tools in its agents' toolboxes. Returns their names."""
        listed: list[Any] = []
        page: Json = {}
        while len(listed) <= _MOST_TOOLS:
            cursor = page.get("nextCursor")
            try:
                page = await link.request("tools/list", {"cursor": cursor} if cursor else None)
            except RpcError:
                if "tools" in link.capabilities:
                    raise
                page = {}
            listed += page["tools"] if isinstance(page.get("tools"), list) else []
            if not page.get("nextCursor"):
                break
        else:
            raise ServerError(f"it lists more than {_MOST_TOOLS} tools")
        self.has_listed = True
        self._tools = [tool for each in listed if (tool := self._tool(each))]
        for toolbox in self._toolboxes:
            toolbox.set(f"server:{self.name}", self._tools)
        self.changed.ring()
        return [tool.spec.name for tool in self._tools]

    def _tool(self, listed: Any) -> Tool | None:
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
        self._calls += 1
        try:
            return output_of(await self.request("tools/call", params))
        except ServerError as error:
            return failure_of(self.name, error)
        except trio.Cancelled:
            self._abandoned.ring()
            raise
        finally:
            self._calls -= 1
