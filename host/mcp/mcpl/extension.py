"""All of MCPL for one server, and how it joins that server's connections."""

from typing import TYPE_CHECKING

import attrs
import trio

from tarry.mcp.mcpl.chat_commands import ChatCommands
from tarry.mcp.mcpl.lifecycle import TurnReporter
from tarry.mcp.mcpl.outbound import ChannelClient
from tarry.mcp.mcpl.policy import advertisement
from tarry.mcp.mcpl.sends import posts_to
from tarry.mcp.mcpl.session import McplSession
from tarry.mcp.rpc import Json
from tarry.messages import posted
from tarry.plugin import Invocation, Presence, ToolOutput

if TYPE_CHECKING:
    from tarry.mcp.connection import McpConnection


@attrs.frozen
class McplExtension:
    """The parts of MCPL for one server. It is the `Extension` of that server's connections."""

    session: McplSession
    outbound: ChannelClient
    lifecycle: TurnReporter
    presence: Presence
    chat_commands: ChatCommands

    def advertise(self) -> Json:
        return {"mcpl": advertisement(self.session.server.config)}

    def annotate(self, tool: str, invocation: Invocation, output: ToolOutput) -> ToolOutput:
        """Mark the result of a send tool that has posted where the turn's reply would go."""
        channel, server = invocation.channel, self.session.server.name
        if (
            tool in posted.SEND_TOOLS
            and not output.is_error
            and channel
            and channel.server == server
        ):
            descriptor = self.session.channels.registered.get(channel.id, {})
            if posts_to(channel, descriptor, tool, invocation.call.arguments):
                return attrs.evolve(output, content=(*output.content, posted.NOTE))
        return output

    async def attach(self, connection: "McpConnection", nursery: trio.Nursery) -> None:
        """Return once the connection's policy is agreed, with MCPL's tasks running."""
        assert connection.frames
        await nursery.start(self.session.serve, connection)
        nursery.start_soon(self.outbound.run)
        nursery.start_soon(self.chat_commands.serve_unsticks, self.outbound.publish)
        nursery.start_soon(self.lifecycle.run, connection.frames)
