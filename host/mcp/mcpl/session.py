"""Agreeing on a policy with one MCPL server, at each connection and when its manifest changes.

The server's *manifest* says what it can do. The host sends it a policy in `featureSets/update`,
and the server's answer is its *receipt*. A policy gives nothing until its receipt has come.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import trio

from tarry.mcp.mcpl.admission import Admission
from tarry.mcp.mcpl.commands import ServerCommands
from tarry.mcp.mcpl.policy import LEGACY_LINE, Policy, log_refusal
from tarry.mcp.mcpl.requests import RequestHandler
from tarry.mcp.rpc import Json, RpcError, ServerError
from tarry.mcp.server import McpServer
from tarry.plugin import Writer, until

if TYPE_CHECKING:
    from tarry.mcp.connection import McpConnection

RECEIPT_SECONDS = 10.0
_REFETCH_SECONDS = 5.0  # The host fetches a changed manifest no more often than this.


class McplSession:
    """Owns the policy that is in force for one server, across its connections."""

    def __init__(
        self, server: McpServer, admission: Admission, writer: Writer, commands: ServerCommands
    ) -> None:
        self.server = server
        self.admission = admission
        self.agents, self.channels = admission.agents, admission.channels
        self._writer = writer
        self._commands = commands
        # The policy outlasts a lost connection. The next one agrees on its own before it admits
        # any event.
        self.policy = Policy.presumed(server.config)
        self.renders_in_flight = 0
        self._manifest_changed = trio.Event()

    def note_manifest_changed(self) -> None:
        self._manifest_changed.set()

    async def serve(
        self,
        connection: "McpConnection",
        *,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Agree on a policy, report that the task has started, and then answer the requests."""
        assert connection.frames
        config = self.server.config
        await self.channels.wait_loaded()
        self.channels.confirmed.clear()
        async with trio.open_nursery() as nursery:
            handler = RequestHandler(
                self, self.admission, connection.frames, nursery, self._writer, self._commands
            )
            match connection.capabilities:
                case {"experimental": {"mcpl": dict(manifest)}}:
                    await self._agree_on_policy(connection, manifest, handler, nursery)
                case _:
                    self.policy = Policy.offered(config, {})
                    if config.grant and not config.legacy:
                        self.server.log.warn("it does not speak MCPL, so it has tools only")
            task_status.started()
            await handler.run()

    async def _agree_on_policy(
        self,
        connection: "McpConnection",
        manifest: Json,
        handler: RequestHandler,
        nursery: trio.Nursery,
    ) -> None:
        """Set a connection's first policy. A task in `nursery` then keeps it up to date."""
        config = self.server.config
        offered = Policy.offered(config, manifest)
        answered = trio.Event()

        async def negotiate() -> None:
            await self._offer(connection, offered)
            answered.set()
            await self._follow_manifest(connection, manifest)

        nursery.start_soon(negotiate)
        if config.legacy or not config.grant:  # No receipt could change what is admitted.
            self.policy = offered
            return
        with trio.move_on_after(min(RECEIPT_SECONDS, config.start_seconds / 2)):
            async with until(answered.wait):
                await handler.register_channels_early(offered)
        if not answered.is_set():  # A late receipt still counts.
            self.policy = Policy(config, withheld=True)
            self.server.log.advise("it does not answer featureSets/update", LEGACY_LINE)

    async def _offer(self, connection: "McpConnection", offered: Policy) -> None:
        """Tell the server its policy. Only its receipt puts that in force."""
        config, log = offered.config, self.server.log
        try:
            receipt = await connection.request("featureSets/update", offered.update_params())
        except RpcError as error:
            self.policy = offered if config.legacy else Policy(config, withheld=True)
            if config.legacy and connection.frames:
                connection.frames.send(
                    {"method": "featureSets/update", "params": offered.update_params()}
                )
            elif config.grant:
                log.advise(f"it answers featureSets/update with an error ({error})", LEGACY_LINE)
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
        if config.grant:
            for refusal in offered.refusals():
                log_refusal(log, refusal)

    async def _follow_manifest(self, connection: "McpConnection", manifest: Any) -> None:
        """Offer a new policy whenever the server says that its manifest has changed."""
        while True:
            await self._manifest_changed.wait()
            self._manifest_changed = trio.Event()
            with trio.move_on_after(RECEIPT_SECONDS), suppress(RpcError):
                fetched = await connection.request("mcpl/manifest")
                manifest = fetched if "version" in fetched else manifest
            offered = Policy.offered(self.server.config, manifest)
            self.policy = self.policy.narrowed(offered)
            with trio.move_on_after(RECEIPT_SECONDS):
                await self._offer(connection, offered)
            await trio.sleep(_REFETCH_SECONDS)
