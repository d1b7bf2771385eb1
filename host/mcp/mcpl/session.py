"""MCPL with one server: what outlasts its connections, and the policy exchange on each."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import trio

from tarry.mcp.mcpl.admission import Admission
from tarry.mcp.mcpl.policy import LEGACY, Policy, RefusalError, log_refusal
from tarry.mcp.mcpl.requests import RequestHandler
from tarry.mcp.rpc import Json, RpcError, ServerError
from tarry.mcp.server import McpServer
from tarry.plugin import ModeControl, Writer

if TYPE_CHECKING:
    from tarry.mcp.connection import McpConnection

RECEIPT_SECONDS = 10.0
_REFETCH_SECONDS = 5.0  # The least time between two fetches of a changed manifest.


class McplSession:
    """Owns the policy that is in force for one server, across its connections."""

    def __init__(
        self, server: McpServer, admission: Admission, writer: Writer, mode: ModeControl
    ) -> None:
        self.server = server
        self.admission = admission
        self.agents, self.channels = admission.agents, admission.channels
        self._writer = writer
        self._mode = mode
        # A lost connection revokes nothing, but the next admits nothing until it has its own.
        self.policy = Policy.presumed(server.config)
        self.manifest_changed = trio.Event()
        self.renders = 0  # In flight.

    async def serve(
        self,
        connection: "McpConnection",
        *,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Has started once the policy is settled. Requests that come before that are held."""
        assert connection.frames
        config = self.server.config
        await self.channels.wait_loaded()
        self.channels.confirmed.clear()
        async with trio.open_nursery() as nursery:
            handler = RequestHandler(self, connection.frames, nursery, self._writer, self._mode)
            match connection.capabilities:
                case {"experimental": {"mcpl": dict(manifest)}}:
                    await self._open_policy(connection, manifest, handler, nursery)
                case _:
                    self.policy = Policy.offered(config, {})
                    if config.grant and not config.legacy:
                        self.server.log.warn("it does not speak MCPL, so it has tools only")
            task_status.started()
            await handler.run()

    def log_refusal(self, error: RpcError) -> None:
        log_refusal(self.server.log, error)

    async def _open_policy(
        self,
        connection: "McpConnection",
        manifest: Json,
        handler: RequestHandler,
        nursery: trio.Nursery,
    ) -> None:
        config = self.server.config
        offered = Policy.offered(config, manifest)
        answered = trio.Event()

        async def negotiate() -> None:
            await self._exchange(connection, offered)
            answered.set()
            await self._follow_manifest(connection, manifest)

        nursery.start_soon(negotiate)
        if config.legacy or not config.grant:  # No receipt could change what is admitted.
            self.policy = offered
            return
        with trio.move_on_after(min(RECEIPT_SECONDS, config.start_seconds / 2)):
            async with trio.open_nursery() as early:
                early.start_soon(handler.register_early, offered)
                await answered.wait()
                early.cancel_scope.cancel()
        if not answered.is_set():  # A late receipt still counts.
            self.policy = Policy(config, withheld=True)
            self.server.log.advise("it does not answer featureSets/update", LEGACY)

    async def _exchange(self, connection: "McpConnection", offered: Policy) -> None:
        """Tell the server its policy. Only its receipt puts that in force."""
        config, log = offered.config, self.server.log
        try:
            receipt = await connection.request("featureSets/update", offered.update())
        except RpcError as error:
            self.policy = offered if config.legacy else Policy(config, withheld=True)
            if config.legacy and connection.frames:
                connection.frames.send({"method": "featureSets/update", "params": offered.update()})
            elif config.grant:
                log.advise(f"it answers featureSets/update with an error ({error})", LEGACY)
            return
        if receipt.get("accepted") is False:
            self.policy = Policy(config, withheld=True)
            problem = f"it refused its policy: {receipt.get('reason', 'no reason given')}"
            if receipt.get("fallback") == "close":
                raise ServerError(problem)
            log.warn(f"{problem}. It has tools only.")
            return
        self.policy = offered
        self.channels.changed.notify()
        for fault in offered.faults():
            if config.grant and isinstance(fault, RefusalError):
                self.log_refusal(fault)

    async def _follow_manifest(self, connection: "McpConnection", manifest: Any) -> None:
        while True:
            await self.manifest_changed.wait()
            self.manifest_changed = trio.Event()
            with trio.move_on_after(RECEIPT_SECONDS), suppress(RpcError):
                fetched = await connection.request("mcpl/manifest")
                manifest = fetched if "version" in fetched else manifest
            offered = Policy.offered(self.server.config, manifest)
            self.policy = self.policy.narrowed(offered)
            with trio.move_on_after(RECEIPT_SECONDS):
                await self._exchange(connection, offered)
            await trio.sleep(_REFETCH_SECONDS)
