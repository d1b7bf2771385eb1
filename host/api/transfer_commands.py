"""The commands that list addresses, and move a history out or in."""

from tarry.api.host import Host
from tarry.commands.command import Command


def transfer_commands(host: Host) -> list[Command]:
    return []
