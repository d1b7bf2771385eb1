"""The commands that say what happened, and what it cost."""

from tarry.api.host import Host
from tarry.commands.command import Command


def record_commands(host: Host) -> list[Command]:
    return []
