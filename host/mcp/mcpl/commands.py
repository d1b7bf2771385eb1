"""`host/command`: quiesce, resume and status, for a server that the operator has allowed them."""

from typing import Any

from tarry.commands.command import Caller
from tarry.commands.mode import mode_commands
from tarry.commands.table import CommandTable
from tarry.mcp.rpc import Json
from tarry.messages.codec import to_plain
from tarry.messages.errors import InvalidInputError, ModeChangeError, TarryError
from tarry.plugin import ModeControl

_NAMES = {"quiesce": "host.quiesce", "resume": "host.resume", "host-status": "host.mode"}


async def run_command(control: ModeControl, params: Any) -> Json:
    """A server is given a table of its own, so that it cannot reach any other command."""
    try:
        mode = await _run(CommandTable(mode_commands(control)), params)
        return {"ok": True, "hostMode": to_plain(mode)}
    except (TarryError, OSError) as error:
        mode = error.host_mode if isinstance(error, ModeChangeError) else control.current()
        return {"ok": False, "error": str(error), "hostMode": to_plain(mode)}


async def _run(table: CommandTable, params: Any) -> object:
    """MCPL passes over unknown fields and takes no text for a flag, so nothing is converted."""
    given = {k: v for k, v in params.items() if v is not None} if isinstance(params, dict) else {}
    if not (name := _NAMES.get(str(given.get("command")))):
        raise InvalidInputError('command must be "quiesce", "resume" or "host-status"')
    command = table.find(name)
    arguments = {field.name: given[key] for key, field in command.fields.items() if key in given}
    if type(arguments.get("timeout_ms", 0)) not in (int, float):
        raise InvalidInputError("timeoutMs must be a number")
    return await command.bind(arguments, Caller())()
