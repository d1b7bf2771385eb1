"""`host/command`: the host's commands, for a server that the operator has given rights."""

import logging
from collections.abc import Callable
from typing import Any

import attrs
import trio

from tarry.commands.command import Caller, Later
from tarry.commands.table import CommandTable
from tarry.mcp.mcpl import chat_commands
from tarry.mcp.rpc import Json
from tarry.messages import json
from tarry.messages.access import Grant
from tarry.messages.codec import to_plain
from tarry.messages.config import ServerConfig
from tarry.messages.errors import InvalidInputError, ModeChangeError, TarryError
from tarry.messages.status import HostMode

logger = logging.getLogger("tarry.mcp")

_MODE_COMMANDS = {"quiesce": "host.quiesce", "resume": "host.resume", "host-status": "host.mode"}


@attrs.frozen
class ServerCommands:
    """Runs the commands of one server, under that server's grant."""

    _name: str
    _config: ServerConfig
    _table: CommandTable
    _mode: Callable[[], HostMode]
    _chat: chat_commands.ChatCommands

    async def run(self, params: Any, begun: trio.Event) -> Json:
        """Sets `begun` once the part that must keep the order of requests is done."""
        fields = params if isinstance(params, dict) else {}
        given = {key: value for key, value in fields.items() if value is not None}
        name = str(given.pop("command", None))
        given.pop("_meta", None)
        try:
            if name in chat_commands.NAMES:
                return {"ok": True, **await self._chat.run(name, given, self._grant())}
            if name in _MODE_COMMANDS or not self._config.may:
                begun.set()
                return await self._run_mode_command(name, given)
            command = self._table.find(name)
            work = await command.begin(given, Caller(grant=self._grant()))
            begun.set()
            result, _ = await command.finish(work)
            # A plugin's result may hold values that a frame cannot.
            text = json.lenient_dumps(command.to_json(result), default=str, allow_nan=False)
            return {"ok": True, "result": json.loads(text)}
        except (TarryError, OSError) as error:
            return {"ok": False, "error": str(error), "code": getattr(error, "code", "io_error")}
        except Exception:
            logger.exception("A command of the server %s failed", self._name)
            problem = "The host failed. Its log has the cause."
            return {"ok": False, "error": problem, "code": "internal"}
        finally:
            begun.set()

    def _grant(self) -> Grant:
        source = f"server:{self._name}"
        return Grant.of(source, source, self._config.may, self._config.agents)

    async def _run_mode_command(self, name: str, given: Json) -> Json:
        """`allow_host_commands` gives these three commands, and no other, whatever `may` says."""
        grant = self._grant()
        if self._config.allow_host_commands:
            grant = Grant.of(grant.name, grant.source, ["read", "operate"], ["*"])
        try:
            work = self._bind_mode_command(name, given, grant)
            return {"ok": True, "hostMode": to_plain(await work())}
        except (TarryError, OSError) as error:
            if not self._config.allow_host_commands and not isinstance(error, ModeChangeError):
                raise
            mode = error.host_mode if isinstance(error, ModeChangeError) else self._mode()
            return {"ok": False, "error": str(error), "hostMode": to_plain(mode)}

    def _bind_mode_command(self, name: str, given: Json, grant: Grant) -> Later[Any]:
        """They pass over unknown fields and take no text for a flag, so nothing is converted."""
        if name not in _MODE_COMMANDS:
            raise InvalidInputError('command must be "quiesce", "resume" or "host-status"')
        command = self._table.find(_MODE_COMMANDS[name])
        arguments = {it.name: given[key] for key, it in command.fields.items() if key in given}
        if type(arguments.get("timeout_ms", 0)) not in (int, float):
            raise InvalidInputError("timeoutMs must be a number")
        return command.bind(arguments, Caller(grant=grant))
