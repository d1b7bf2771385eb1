"""The command that gives an address its own context and model."""

from tarry.api.host import Host
from tarry.commands.command import Command


def settings_commands(host: Host) -> list[Command]:
    return []
