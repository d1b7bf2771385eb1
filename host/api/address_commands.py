"""The commands that manage a conversation."""

from tarry.api.bodies import Address
from tarry.api.conversations import Conversations
from tarry.api.host import Host
from tarry.commands.command import Command


def address_commands(host: Host) -> list[Command]:
    wiring = host.wiring
    conversations = Conversations(wiring.intake, wiring.writer, wiring.reader)

    async def reset(address: Address) -> int:
        """Start the address afresh: its model can no longer reach the entries up to `through`."""
        return await conversations.reset(address)

    return [Command("agent.reset", reset, "manage", "POST /agents/{address}/reset", key="through")]
