"""MCP and MCPL servers as a plugin."""

from functools import partial

from tarry.mcp.mcpl.admission import Admission
from tarry.mcp.mcpl.channels import Channels
from tarry.mcp.mcpl.commands import ServerCommands
from tarry.mcp.mcpl.extension import McplExtension
from tarry.mcp.mcpl.identity import EventIds
from tarry.mcp.mcpl.lifecycle import TurnReporter
from tarry.mcp.mcpl.outbound import ChannelClient
from tarry.mcp.mcpl.render import render
from tarry.mcp.mcpl.session import McplSession
from tarry.mcp.mcpl.tools import channel_tools
from tarry.mcp.server import McpServer
from tarry.mcp.servers import McpServers
from tarry.plugin import ChannelSink, Parts, PluginContext, Service, Tool


def servers(context: PluginContext) -> Parts:
    config = context.config
    by_name = {
        name: McpServer(name, server, config.folder, context.alerts)
        for name, server in config.servers.items()
    }
    # Only stdio and the WebSocket can carry MCPL.
    mcpl = {name: _mcpl(context, it) for name, it in by_name.items() if not it.config.over_http}
    tools: dict[str, list[Tool]] = {}
    for extension in mcpl.values():
        for agent in extension.session.agents:
            tools.setdefault(agent, []).extend(channel_tools(extension.outbound, context.now))
    group = McpServers(by_name, mcpl, config.agents)
    return Parts(
        services=[Service("servers", group.run, stop=group.stop)] if by_name else [],
        tools=tools,
        tool_servers={
            name: [by_name[server] for server in sorted(set(agent.servers))]
            for name, agent in config.agents.items()
        },
        sinks={
            name: ChannelSink(each.outbound.publish, each.outbound.wait_ready)
            for name, each in mcpl.items()
        },
        renderers={name: partial(render, each.session) for name, each in mcpl.items()},
        turn_listeners=[
            each.lifecycle.on_turn
            for name, each in mcpl.items()
            if "inferenceLifecycle" in config.servers[name].granted
        ],
        check=group.check,
        api=group,
    )


def _mcpl(context: PluginContext, server: McpServer) -> McplExtension:
    agents = [name for name, agent in context.config.agents.items() if server.name in agent.servers]
    identity = EventIds(server.name, server.config)
    channels = Channels(identity.binding, server.log, context.writer, context.reader)
    admission = Admission(
        context.intake, context.run_id, server.name, agents, identity, channels, server.log
    )
    commands = ServerCommands(server.name, server.config, context.commands, context.mode.current)
    session = McplSession(server, admission, context.writer, commands)
    return McplExtension(
        session, ChannelClient(session), TurnReporter(session, context.intake.new_id)
    )
