"""MCP and MCPL servers as a plugin."""

from functools import partial

from tarry.mcp.mcpl.admission import Admission
from tarry.mcp.mcpl.channels import Channels
from tarry.mcp.mcpl.chat_commands import ChatCommands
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
from tarry.plugin import ChannelSink, Parts, PluginContext, Presence, Service, Tool, TurnListener

_TYPING_SECONDS = 7.0  # Discord shows typing for 10 s after each notification.


def servers(context: PluginContext) -> Parts:
    config = context.config
    by_name = {
        name: McpServer(name, server, config.folder, context.alerts)
        for name, server in config.servers.items()
    }
    # Only stdio and the WebSocket can carry MCPL.
    mcpl = {name: _mcpl(context, it) for name, it in by_name.items() if not it.config.over_http}
    tools: dict[str, list[Tool]] = {}
    listeners: list[TurnListener] = []
    for name, extension in mcpl.items():
        if "inferenceLifecycle" in config.servers[name].granted:
            listeners.append(extension.lifecycle.on_turn)
        if "channels.typing" in config.servers[name].granted:
            listeners.append(extension.presence.on_turn)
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
        turn_listeners=listeners,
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
    chat = ChatCommands(context, server.name, agents, server.log)
    commands = ServerCommands(
        server.name, server.config, context.commands, context.mode.current, chat
    )
    session = McplSession(server, admission, context.writer, commands)
    outbound = ChannelClient(session)
    presence = Presence(
        server=server.name,
        turns=context.turns,
        show_typing=outbound.show_typing,
        every_seconds=_TYPING_SECONDS,
    )
    reporter = TurnReporter(session, context.intake.new_id)
    return McplExtension(session, outbound, reporter, presence, chat)
