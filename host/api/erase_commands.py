"""The command that erases an address."""

from tarry.api.bodies import Address
from tarry.api.host import Host
from tarry.commands.command import Caller, Command
from tarry.messages.erasure import Erased
from tarry.messages.errors import ConflictError


def erase_commands(host: Host) -> list[Command]:
    async def erase(address: Address, caller: Caller, forks: bool = False) -> Erased:
        """Erase the address for good, with its delegated tasks. `forks` erases its forks too."""
        raise ConflictError("This host cannot erase yet.")

    return [Command("agent.erase", erase, "manage", "DELETE /agents/{address}")]
