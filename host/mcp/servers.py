"""All the configured servers together: starting them, stopping them and reporting on them."""

from collections.abc import Mapping
from typing import Any

import trio

from tarry.mcp.mcpl.extension import McplExtension
from tarry.mcp.review import Review
from tarry.mcp.server import McpServer, import_sdk
from tarry.mcp.trial import try_server
from tarry.messages.config import AgentConfig
from tarry.plugin import Finding, StopRequest, until

_FINISH_SECONDS = 12.0  # All the steps of stopping one server take less than this together.


class McpServers:
    """Owns the task of each server in the config. Its `run` is the service named `servers`."""

    def __init__(
        self,
        servers: Mapping[str, McpServer],
        mcpl: Mapping[str, McplExtension],
        agents: Mapping[str, AgentConfig],
    ) -> None:
        self.servers = servers
        self.mcpl = mcpl
        self.stop = StopRequest(_FINISH_SECONDS)
        self._used_by_agents = {name for agent in agents.values() for name in agent.servers}

    def report(self) -> list[dict[str, Any]]:
        """Give each server's `name`, `state`, `tools` and `restarts`, and its `error` if any."""
        return [server.report() for server in self.servers.values()]

    async def check(self) -> list[Finding]:
        """Connect to each server once, load its tools, and say what is wrong with its config."""
        findings: dict[str, list[Finding]] = {name: [] for name in self.servers}

        async def check_one(server: McpServer) -> None:
            name, trial = server.name, await try_server(server)
            review = Review(name, server.config, trial, has_agents=name in self._used_by_agents)
            findings[name] = review.findings()

        async with trio.open_nursery() as nursery:
            for server in self.servers.values():
                nursery.start_soon(check_one, server)
        return [finding for each in findings.values() for finding in each]

    async def run(self) -> None:
        """Keep every server connected until a stop is asked for, and then save their channels."""
        stopping = self.stop.asked
        async with trio.open_nursery() as nursery:
            for mcpl in self.mcpl.values():
                nursery.start_soon(mcpl.session.channels.run)
                nursery.start_soon(mcpl.presence.run)
            async with until(stopping.wait):
                await import_sdk()
            if not stopping.is_set():
                await self._run_servers(stopping)
            nursery.cancel_scope.cancel()
        for mcpl in self.mcpl.values():
            mcpl.session.channels.save_nowait()

    async def _run_servers(self, stopping: trio.Event) -> None:
        async with trio.open_nursery() as nursery:
            for name, server in self.servers.items():
                if server.config.over_http and server.config.grant:
                    server.log.warn("its grant has no effect, as MCPL needs stdio or a WebSocket")
                nursery.start_soon(server.run, self.mcpl.get(name), stopping, name=f"server {name}")
