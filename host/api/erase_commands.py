"""The command that erases an address."""

from tarry.api.host import Host
from tarry.commands.command import Command


def erase_commands(host: Host) -> list[Command]:
    return []
