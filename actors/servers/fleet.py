"""All the configured servers, and how they join the host."""

from collections.abc import Mapping
from typing import Any

import trio

from tarry.actors.agent.kit import Kit
from tarry.actors.core import Core, Service
from tarry.actors.hostmode.controller import Controller
from tarry.actors.nurseries import until
from tarry.actors.posting import PostError
from tarry.actors.servers.mcpl.extension import Mcpl
from tarry.actors.servers.mcpl.peer import Peer
from tarry.actors.servers.mcpl.render import render
from tarry.actors.servers.mcpl.tools import channel_tools
from tarry.actors.servers.review import Finding, Review
from tarry.actors.servers.server import Server, import_sdk
from tarry.actors.servers.trial import try_server
from tarry.messages.history import Block, Channel
from tarry.store.subjects import Frozen

_FINISH_SECONDS = 12.0  # More than the steps by which a server is stopped take together.


class Fleet:
    """The servers in the config, and the service that keeps them running."""

    def __init__(self, core: Core, kits: Mapping[str, Kit], controller: Controller) -> None:
        self._core = core
        self.servers: dict[str, Server] = {}
        self.mcpl: dict[str, Mcpl] = {}  # For each server whose transport can carry it.
        for name, config in core.config.servers.items():
            agents = [agent for agent, kit in kits.items() if name in kit.config.servers]
            toolboxes = [kits[agent].toolbox for agent in agents]
            server = self.servers[name] = Server(core, name, toolboxes)
            if not config.over_http:
                self.mcpl[name] = Mcpl(Peer(core, server, agents, controller))
                for toolbox in toolboxes:
                    toolbox.set(f"channels:{name}", channel_tools(self.mcpl[name].outbound))
        core.coalescer.renderer = self._render
        self.services = [Service("servers", self._run)] if self.servers else []

    def report(self) -> list[dict[str, Any]]:
        """For each server: `name`, `state`, `tools`, `restarts`, and `error` if it has one."""
        return [server.report() for server in self.servers.values()]

    def has_listed(self, server: str) -> bool:
        """Whether the server has given its tools since the host started."""
        return self.servers[server].has_listed

    async def probe(self) -> dict[str, list[Finding]]:
        """Try each server, which lists its tools. Gives what is amiss with each one's config."""
        findings: dict[str, list[Finding]] = {name: [] for name in self.servers}
        listed = {name for agent in self._core.config.agents.values() for name in agent.servers}

        async def probe(server: Server) -> None:
            name, trial = server.name, await try_server(server)
            findings[name] = Review(name, server.config, trial, name in listed).findings()

        async with trio.open_nursery() as nursery:
            for server in self.servers.values():
                nursery.start_soon(probe, server)
        return findings

    async def publish(self, channel: Channel, text: str, key: str) -> None:
        """Make one attempt. Raises `PostError`, with a 4xx status if no retry can help."""
        if channel.server not in self.mcpl:
            raise PostError(f"the config has no MCPL server {channel.server}", 404)
        await self.mcpl[channel.server].outbound.publish(channel, text, key)

    async def _render(self, frozen: Frozen) -> tuple[Block, ...] | None:
        """A batch whose server has left the config gets its fallback."""
        context = frozen.batch.context or {}
        mcpl = self.mcpl.get(context.get("server", ""))
        if mcpl and mcpl.peer.identity.binding == context["binding"]:
            return await render(mcpl.peer, context["subject"], frozen)
        return None

    async def _run(self) -> None:
        with self._core.accept_stop_request("servers", _FINISH_SECONDS) as stopping:
            async with trio.open_nursery() as nursery:
                for mcpl in self.mcpl.values():
                    nursery.start_soon(mcpl.peer.channels.run)
                async with until(stopping.wait):
                    await import_sdk()
                if not stopping.is_set():
                    await self._run_servers(stopping)
                nursery.cancel_scope.cancel()
            for mcpl in self.mcpl.values():
                mcpl.peer.channels.save_nowait()

    async def _run_servers(self, stopping: trio.Event) -> None:
        async with trio.open_nursery() as nursery:
            for name, server in self.servers.items():
                if server.config.over_http and server.config.grant:
                    server.log.warn("its grant has no effect, as MCPL needs stdio or a WebSocket")
                nursery.start_soon(server.run, self.mcpl.get(name), stopping, name=f"server {name}")
