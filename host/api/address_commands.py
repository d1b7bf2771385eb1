"""The commands that manage a conversation."""

from tarry.api.host import Host
from tarry.commands.command import Command


def address_commands(host: Host) -> list[Command]:
    return []
